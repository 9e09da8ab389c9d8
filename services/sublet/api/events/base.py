"""The base classes, field types and size limits that all events share."""

from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from sublet.api.units import Name

LARGEST_EVENT_BYTES = 2**20
"""The limit for a record's value, which is about Kafka's default limit."""
LARGEST_DATA_BYTES = LARGEST_EVENT_BYTES // 2
"""The limit for the data that Sublet publishes for a tenant. The rest is left for the envelope."""
LARGEST_PAYLOAD_BYTES = 64 * 1024
"""The limit for a payload or a result as JSON. A payload must fit in an environment variable."""
LAST_ATTEMPT = 2**31 - 1
Attempt = Annotated[int, Field(ge=0, le=LAST_ATTEMPT)]
TenantName = Annotated[Name, Field(pattern=r"^[^/]+$")]


class Data(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class Event(Data):
    name: ClassVar[str]


class TaskEvent(Event):
    task: Name
    """The task's name, which is unique within its tenant."""
    tenant: TenantName
