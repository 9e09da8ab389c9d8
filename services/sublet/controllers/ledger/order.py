"""A task of Sublet's own queue as it was submitted."""

from dataclasses import dataclass
from typing import Self

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema, from_json

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.api.exact_json import INTERNAL


@dataclass(frozen=True, slots=True)
class _Stored:
    event: TaskSubmitted
    cause: Cause
    number: int


@dataclass(frozen=True, slots=True)
class Order:
    """It is apart from `Ticket` so that a payload is journalled only once.

    The event is kept as JSON, since a model takes a kilobyte and most orders only wait.
    """

    text: bytes
    cause: Cause
    number: int
    job: str | None
    timeout: float | None

    @classmethod
    def of(cls, event: TaskSubmitted, cause: Cause, number: int) -> Self:
        text = event.__pydantic_serializer__.to_json(event, exclude_defaults=True, context=INTERNAL)
        return cls(text, cause, number, event.job, event.timeout)

    @property
    def event(self) -> TaskSubmitted:
        return TaskSubmitted.model_validate_json(self.text, context=INTERNAL)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        def load(row: _Stored) -> Order:
            return cls.of(row.event, row.cause, row.number)

        def dump(order: Order) -> dict[str, object]:
            return {"event": from_json(order.text), "cause": list(order.cause), "number": order.number}

        serialization = core_schema.plain_serializer_function_ser_schema(dump)
        return core_schema.no_info_after_validator_function(
            load, handler.generate_schema(_Stored), serialization=serialization
        )
