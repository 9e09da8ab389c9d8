"""Keeps a renamed field under the key with which it is stored in Kafka."""

from typing import Any

from pydantic import Field


def stored_as(key: str) -> Any:
    """For use as `name: Annotated[T, stored_as("key")]` in a message or a row."""
    return Field(alias=key)
