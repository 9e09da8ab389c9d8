"""Sends a union with the name of its member, since a `task-started` would pass for a `task-submitted`."""

from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter
from pydantic_core import CoreSchema, core_schema


class Tagged:
    """For use as `Annotated[A | B, Tagged]`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, union: Any, handler: object) -> CoreSchema:
        members = {member.__name__: member for member in get_args(union)}

        def load(pair: tuple[str, object]) -> object:
            return _adapter(members[pair[0]]).validator.validate_python(pair[1])

        def dump(value: Any) -> tuple[str, object]:
            kind = value.__class__
            if isinstance(value, BaseModel):
                # A model carries its own serialiser, and so needs no copy on the way.
                return kind.__name__, value
            return kind.__name__, _adapter(kind).serializer.to_python(
                value, mode="json", exclude_defaults=True
            )

        serialization = core_schema.plain_serializer_function_ser_schema(dump)
        return core_schema.no_info_plain_validator_function(load, serialization=serialization)


@cache
def _adapter(member: Any) -> TypeAdapter[Any]:
    return TypeAdapter(member)
