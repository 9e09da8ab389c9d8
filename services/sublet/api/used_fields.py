"""Parses only those fields of a JSON object that Sublet uses, so that the rest cost no more than a scan.

msgspec skips the fields that a `TypedDict` does not name. In a short text it parses the others at once. In a
long text it leaves them raw, until `resolve` has seen that each is worth parsing.
"""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple, TypedDict, get_args, get_origin

import msgspec
from msgspec import Raw
from pydantic import BaseModel

from sublet.api import exact_json
from sublet.api.events import FROM_SUBLET, LARGEST_PAYLOAD_BYTES

SHORT_BYTES = 1024
MOST_VALUES = 1000
"""The limit for a list or a mapping that an application writes, with all that is nested in it."""
MOST_POD_VALUES = 20_000
"""The same for the pods of a `node-metric`, each of which takes about ten, for the nodes of a hold, and for
the busy workers of a `queue-depth`."""

_OPAQUE = ("payload", "result")
_loads = msgspec.json.Decoder(float_hook=exact_json.read_decimal).decode


class FieldLimitError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class _FieldShape(NamedTuple):
    is_collection: bool
    model: type[BaseModel] | None
    """The model of a field that holds a single object."""


class FieldReader:
    """Reads the fields of some models. With `attributes`, it also reads a CloudEvent around them."""

    def __init__(self, models: Collection[type[BaseModel]], attributes: Collection[str] = ()) -> None:
        names = [name for model in models for name in _shapes_of(model)]
        self._short = _decoder(names, attributes, Any)
        self._long = _decoder(names, attributes, Raw)
        self._flat = _decoder([*names, *attributes, "data"], (), Raw)

    def read(self, text: bytes) -> Any:
        """A dictionary, or the raw text of any other value. Raises `ValueError` or `RecursionError`."""
        if not text.isascii():
            text.decode()  # msgspec does not check the encoding of what it skips.
        try:
            return (self._short if len(text) <= SHORT_BYTES else self._long).decode(text)
        except msgspec.ValidationError:
            # Either the text or its `data` is no object.
            is_object = text.lstrip().startswith(b"{")
            return self._flat.decode(text) if is_object else msgspec.json.decode(text, type=Raw)


@cache
def reader_of(model: type[BaseModel]) -> FieldReader:
    return FieldReader([model])


def resolve(model: type[BaseModel], fields: dict[str, Any]) -> dict[str, Any]:
    """Parse those of the model's fields that are still raw. Raises `FieldLimitError`."""
    shapes = _shapes_of(model)
    return {
        name: _value_of(model, name, value) if type(value) is Raw else value
        for name, value in fields.items()
        if name in shapes
    }


def scalar(value: object) -> Any:
    """Parse a value that should be no list or mapping. If it is one, an empty one gives the same error."""
    if not isinstance(value, Raw):
        return value
    text = bytes(value)
    if text.startswith((b"[", b"{")):
        return [] if text.startswith(b"[") else {}
    is_long_number = len(text) > SHORT_BYTES and not text.startswith(b'"')
    return exact_json.ExactNumber(text.decode()) if is_long_number else _loads(text)


def _value_of(model: type[BaseModel], name: str, raw: Raw) -> object:
    if name in _OPAQUE:
        return _opaque(name, bytes(raw))
    shape = _shapes_of(model)[name]
    if shape.model is not None and bytes(raw).startswith(b"{"):
        return resolve(shape.model, reader_of(shape.model).read(bytes(raw)))
    if not shape.is_collection or not (text := bytes(raw)).startswith((b"[", b"{")):
        return scalar(raw)
    most = MOST_POD_VALUES if name in ("pods", "nodes", "busy") else MOST_VALUES
    # Every value follows a comma or an opening bracket.
    if model not in FROM_SUBLET and text.count(b",") + text.count(b"[") + text.count(b"{") > most:
        raise FieldLimitError("EventTooLarge", f"{name} holds more than {most:,} values, which is the limit.")
    try:
        return _loads(text)
    except msgspec.ValidationError:
        raise FieldLimitError("InvalidData", f"{name} holds a number that is too long.") from None


def _opaque(name: str, text: bytes) -> exact_json.RawJson | None:
    """A value past the limit is never handed to anyone, so its depth does not matter."""
    if len(text) > LARGEST_PAYLOAD_BYTES:
        text = exact_json.without_whitespace(text)
        # The limit is for plain UTF-8, and many serialisers escape every character outside ASCII.
        most_saved = 5 * text.count(rb"\u") + text.count(rb"\/") if b"\\" in text else 0
        if 0 < len(text) - LARGEST_PAYLOAD_BYTES <= most_saved:
            text = _unescaped(text)
        if len(text) > LARGEST_PAYLOAD_BYTES:
            return exact_json.RawJson(text)
    try:
        return exact_json.opaque(text)
    except ValueError as error:
        raise FieldLimitError("TooDeep", f'"{name}" {error}.') from None


def _unescaped(text: bytes) -> bytes:
    """Write a JSON text's strings with the fewest escapes. What lies between them is read as a string too."""
    pieces = text.replace(rb"\\", rb"\u005c").replace(rb"\"", rb"\u0022").split(b'"')
    strings = msgspec.json.decode(b'["' + b'","'.join(pieces) + b'"]')
    return b'"'.join(msgspec.json.encode(each)[1:-1] for each in strings)


def _decoder(names: Collection[str], attributes: Collection[str], kind: object) -> msgspec.json.Decoder[Any]:
    fields: dict[str, object] = {name: Raw if name in _OPAQUE else kind for name in names}
    if attributes:
        fields |= {**dict.fromkeys(attributes, kind), "data": _typed_dict(fields)}
    return msgspec.json.Decoder(_typed_dict(fields), float_hook=exact_json.read_decimal)


def _typed_dict(fields: dict[str, object]) -> Any:
    return TypedDict("Fields", dict(fields), total=False)  # type: ignore[operator]


@cache
def _shapes_of(model: type[BaseModel]) -> dict[str, _FieldShape]:
    """By each name that a field may have in JSON."""
    shapes = {}
    for name, field in model.model_fields.items():
        types = list(_types_in(field.annotation))
        is_collection = any(each in (list, tuple, dict) for each in types)
        models = (each for each in types if isinstance(each, type) and issubclass(each, BaseModel))
        shape = _FieldShape(is_collection, None if is_collection else next(models, None))
        shapes[name] = shapes[field.alias or name] = shape
    return shapes


def _types_in(annotation: object) -> Iterator[object]:
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)
