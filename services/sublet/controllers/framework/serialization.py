"""Keeps what is stored independent of the names in the code, so that a rename cannot lose state.

A renamed field keeps its key through `stored_as`. A member of a union is written as `[tag, value]`, since a
`task-started` would otherwise parse as a `task-submitted`. `tests/stored` holds the format.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, Field, TypeAdapter
from pydantic_core import CoreSchema, core_schema

TAGS: dict[Any, Mapping[str, type]] = {}
"""By union, the class that each tag stands for. `runtime/wire.py` declares them."""


def stored_as(key: str) -> Any:
    """For use as `name: Annotated[T, stored_as("key")]` in a message or a row."""
    return Field(alias=key)


_BY_POSITION = json.JSONEncoder(
    sort_keys=True, default=lambda row: [getattr(row, f.name) for f in fields(row)]
)


def checksum(value: object) -> int:
    """Hash plain data and dataclasses for storing. Unlike a `repr`, this ignores class and field names."""
    return zlib.crc32(_BY_POSITION.encode(value).encode())


def declare_tags(union: Any, members: Mapping[str, type]) -> None:
    """Give each member of a union its tag. Tags are stored in Kafka, so they outlive the classes' names."""
    for member in {*get_args(union), *members.values()}:
        if member not in get_args(union) or [*members.values()].count(member) != 1:
            raise TypeError(f"{member.__name__} must be in its union, and have one tag in runtime/wire.py.")
    TAGS[union] = members


class Tagged:
    """For use as `Annotated[A | B, Tagged]`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, union: Any, handler: object) -> CoreSchema:
        if union not in TAGS:
            raise TypeError(f"The union {union} needs a table of tags in runtime/wire.py.")
        members = TAGS[union]
        tags = {member: tag for tag, member in members.items()}

        def load(pair: tuple[str, object], info: core_schema.ValidationInfo) -> object:
            if (member := members.get(pair[0])) is None:
                raise ValueError(f"the kind {pair[0]!r} is unknown")
            return _adapter(member).validator.validate_python(pair[1], context=info.context)

        def dump(value: Any, info: core_schema.SerializationInfo) -> tuple[str, object]:
            kind = value.__class__
            if isinstance(value, BaseModel):
                # A model carries its own serialiser, and so needs no copy on the way.
                return tags[kind], value
            return tags[kind], _adapter(kind).serializer.to_python(
                value,
                mode="json",
                by_alias=True,
                exclude_defaults=info.exclude_defaults,
                context=info.context,
            )

        serialization = core_schema.plain_serializer_function_ser_schema(dump, info_arg=True)
        return core_schema.with_info_plain_validator_function(load, serialization=serialization)


@cache
def _adapter(member: Any) -> TypeAdapter[Any]:
    return TypeAdapter(member)
