"""The two rows of an open task in Sublet's own queue. They are apart so that a payload is journalled once."""

from dataclasses import dataclass
from typing import Self

import msgspec
import orjson
from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.api.exact_json import INTERNAL


class SubmissionSummary(msgspec.Struct, gc=False):
    job: str | None = None
    timeout: float | None = None


class SpecSummary(msgspec.Struct, gc=False):
    """What the queue's indexes need from a stored `TaskSpec`."""

    event: SubmissionSummary
    number: int


class _StoredSpec(msgspec.Struct, gc=False):
    event: msgspec.Raw
    cause: Cause
    number: int


@dataclass(frozen=True, slots=True, weakref_slot=True)
class TaskSpec:
    """A task as it was submitted."""

    text: bytes
    """The submission as JSON. Most uses of a task need none of it, and least of all its payload."""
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

    def to_json(self) -> bytes:
        return msgspec.json.encode(_StoredSpec(msgspec.Raw(self.text), self.cause, self.number))

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        row = msgspec.json.decode(text, type=_StoredSpec)
        event = msgspec.json.decode(row.event, type=SubmissionSummary)
        return cls(bytes(row.event), row.cause, row.number, event.job, event.timeout)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        """Pydantic reads and writes a spec in the same way, and also checks the whole submission."""

        def load(row: object) -> TaskSpec:
            spec = cls.from_json(orjson.dumps(row))
            return cls.of(spec.event, spec.cause, spec.number)

        dump = core_schema.plain_serializer_function_ser_schema(lambda spec: orjson.loads(spec.to_json()))
        return core_schema.no_info_plain_validator_function(load, serialization=dump)


@dataclass(slots=True, weakref_slot=True)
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


class RetrySummary(msgspec.Struct, gc=False):
    """What the queue's indexes need from a stored `RetryState`."""

    interrupted: bool = False
    not_before: float = 0
    seat: str | None = None
