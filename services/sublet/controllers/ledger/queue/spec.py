"""The two rows of an open task in Sublet's own queue. They are apart so that a payload is journalled once."""

from dataclasses import dataclass
from typing import Self

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema, from_json

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.api.exact_json import INTERNAL


@dataclass(frozen=True, slots=True)
class _StoredSpec:
    event: TaskSubmitted
    cause: Cause
    number: int


@dataclass(frozen=True, slots=True)
class TaskSpec:
    """A task as it was submitted."""

    text: bytes
    """The submission as JSON, since a model takes a kilobyte and most tasks only wait."""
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
        def dump(spec: TaskSpec) -> dict[str, object]:
            return {"event": from_json(spec.text), "cause": list(spec.cause), "number": spec.number}

        return core_schema.no_info_after_validator_function(
            lambda row: cls.of(row.event, row.cause, row.number),
            handler.generate_schema(_StoredSpec),
            serialization=core_schema.plain_serializer_function_ser_schema(dump),
        )


@dataclass(slots=True)
class RetryState:
    """What has happened to a task since it was submitted."""

    failures: int = 0
    interrupted: bool = False
    """Whether the last attempt ended through no fault of the task."""
    not_before: float = 0
    least_memory: int = 0
    """Just above the memory of a slot in which the task was OOM-killed."""
    claim: str | None = None
    """The worker's id for the claim that began the attempt."""
    seat: str | None = None
    """The seat in which the task's Job is to run."""
