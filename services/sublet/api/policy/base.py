"""What all parts of a policy are made of."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from sublet.api.units import Name

Count = Annotated[int, Field(ge=0, lt=2**31, strict=True)]
ObjectName = Annotated[Name, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]


class Spec(BaseModel):
    """A part of a file that people write. A misspelt field is an error, never a silent default."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )
