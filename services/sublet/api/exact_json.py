"""JSON that keeps every number exactly as it was written, for payloads and results.

Inside Sublet such a value is a `RawJson`, which is passed on as text. Only an application needs its objects.
orjson reads a number into 64 bits, and neither orjson nor pydantic can write a decimal that a float cannot
hold. So a number that would change is read as an `ExactNumber`, which remembers its text. In the text that
pydantic writes and reads, both kinds of value are wrapped as a string, `{"sublet.dev/json": "[1.10]"}`, which
any JSON library leaves unchanged. What goes to Kafka has the value itself, as the stored format demands, with
its length before it so that a reader can wrap it again without parsing it.
"""

import json
import math
import re
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any, Self

import msgspec
import orjson
from pydantic import BaseModel, GetPydanticSchema, JsonValue
from pydantic_core import core_schema

INTERNAL = "internal"
"""The pydantic `context` for internal topics and journals, in which exact numbers are wrapped."""
DEEPEST_NESTING = 64
"""Applications parse what Sublet passes on, and parsers limit the depth."""

_WRAPPER = "sublet.dev/json"
_OMITTED = "omittedBytes"
_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_WRAPPED = re.compile(rb'("(?:payload|result)":)\{"sublet\.dev/json":("(?:[^"\\]++|\\.)*+")\}')
_LENGTH = b'"sublet.dev/json":{"bytes":%d},'
_MEASURED = re.compile(rb'"sublet\.dev/json":\{"bytes":(\d++)\},("(?:payload|result)":)')
# Matches any number but a short integer. It can also match inside a string, which only costs time.
_FRAGILE_NUMBER = re.compile(
    rb"(?<![^:,\[\s])(?!-?[1-9]\d{0,17}[,\]}]|0[,\]}])"
    rb"-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?(?=\s*+(?:[,\]}]|\Z))"
)
_PLAIN = frozenset({str, int, bool, type(None)})
_LONGEST_64_BITS = 20
"""The most characters that a 64-bit integer can have."""


class ExactNumber(float):
    """The float nearest to a JSON number. `str` gives the number as it was written."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        self = super().__new__(cls, text)
        self._text = text
        return self

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)


class RawJson(msgspec.Struct, eq=False, gc=False):
    """A JSON value other than null, as valid text on one line. It equals the value that it spells."""

    text: bytes

    def __eq__(self, other: object) -> bool:
        if other is None:  # pydantic compares each field with its default.
            return False
        return (isinstance(other, RawJson) and self.text == other.text) or parsed(self) == parsed(other)


class OmittedJson(msgspec.Struct, frozen=True):
    """Stands for a value that is too large to be used. A refusal needs only its size."""

    size: int


def opaque(text: bytes | msgspec.Raw) -> RawJson | None:
    """Keep valid JSON as it was written, but for its whitespace. Raises `ValueError` if it is too deep."""
    compact = without_whitespace(bytes(text))
    if is_deeper(compact, DEEPEST_NESTING):
        raise ValueError(f"is nested more than {DEEPEST_NESTING} levels deep")
    return None if compact == b"null" else RawJson(compact)


def without_whitespace(text: bytes) -> bytes:
    has_any = b" " in text or b"\n" in text or b"\t" in text or b"\r" in text
    return msgspec.json.format(text, indent=-1) if has_any else text


def is_deeper(text: bytes, levels: int) -> bool:
    """Whether valid JSON has more levels of nesting than these. This builds no object for any value."""
    if len(text) <= 2 * levels:
        return False
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in text else text
    structure = unescaped.translate(_SQUARE_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])
    # Joining two neighbours keeps the greatest depth. At the end, only the deepest chain is left.
    while b"][" in brackets and b"[" * (levels + 1) not in brackets:
        for run in (16, 4, 1):
            brackets = brackets.replace(b"]" * run + b"[" * run, b"")
    return len(brackets) > 2 * levels


def parsed(value: object) -> object:
    return loads(value.text) if isinstance(value, RawJson) else value


def size_of(value: object) -> int:
    """The bytes that a value takes as JSON."""
    return value.size if isinstance(value, OmittedJson) else len(dumps(value))


def loads(text: bytes) -> Any:
    """Raises `orjson.JSONDecodeError`."""
    # orjson checks the syntax, but has no hook for numbers, and refuses one beyond a float's range.
    without_numbers, count = _FRAGILE_NUMBER.subn(b"0", text)
    value = orjson.loads(without_numbers)
    if not count:
        return value
    try:
        return json.loads(text.decode(), parse_float=read_decimal, parse_int=_read_whole)
    except RecursionError:
        raise orjson.JSONDecodeError("it is nested too deeply", text.decode(), 0) from None


def dumps(value: object, option: int | None = None) -> bytes:
    """Raises `TypeError`, as orjson does. A `RawJson` is parsed only if its keys must be sorted."""
    if isinstance(value, RawJson) and not option:
        return value.text
    try:
        return orjson.dumps(value, option=option)
    except TypeError:
        try:
            return orjson.dumps(
                _with_fragments(value, bool((option or 0) & orjson.OPT_SORT_KEYS)), option=option
            )
        except (RecursionError, ValueError) as error:
            raise TypeError(str(error)) from None


def dump_model(model: BaseModel, *, exclude_none: bool = False, exclude_defaults: bool = False) -> bytes:
    """Serialise an event, a request or a response for a reader outside Sublet, with its numbers unwrapped."""
    text = model.__pydantic_serializer__.to_json(
        model, exclude_none=exclude_none, exclude_defaults=exclude_defaults, context=INTERNAL
    )
    if _WRAPPER.encode() not in text:
        return text
    return _WRAPPED.sub(lambda found: found[1] + orjson.loads(found[2]).encode(), text)


def to_stored(text: bytes) -> bytes:
    """Unwrap each payload and result in a message or a journal entry, and put its length before it."""

    def measured(found: re.Match[bytes]) -> bytes:
        value: bytes = orjson.loads(found[2]).encode()
        return _LENGTH % len(value) + found[1] + value

    return _WRAPPED.sub(measured, text) if _WRAPPER.encode() in text else text


def from_stored(text: bytes) -> bytes:
    """Undo `to_stored`. A value without a length is left to be parsed."""
    pieces: list[bytes] = []
    start = 0
    while found := _MEASURED.search(text, start):
        end = found.end() + int(found[1])
        value = orjson.dumps({_WRAPPER: text[found.end() : end].decode()})
        pieces += text[start : found.start()], found[2], value
        start = end
    return b"".join([*pieces, text[start:]]) if pieces else text


def read_decimal(text: str) -> float:
    # orjson and pydantic spell exponents and very small numbers in other ways than Python does.
    is_kept = "e" not in text and repr(number := float(text)) == text
    return number if is_kept else ExactNumber(text)


def _read_whole(text: str) -> float:
    """An integer beyond 64 bits becomes an `int` only in an `ExactJson` field. Other fields see a float."""
    fits = len(text) <= _LONGEST_64_BITS and -(2**63) <= int(text) < 2**64 and text != "-0"
    return int(text) if fits else ExactNumber(text)


def _with_fragments(value: object, sorts_keys: bool) -> object:
    match value:
        case RawJson():
            return _with_fragments(parsed(value), sorts_keys) if sorts_keys else orjson.Fragment(value.text)
        case OmittedJson():
            return {_OMITTED: value.size}
        case dict():
            return {key: _with_fragments(each, sorts_keys) for key, each in value.items()}
        case list() | tuple():
            return [_with_fragments(each, sorts_keys) for each in value]
        case ExactNumber():
            return orjson.Fragment(str(value))
        case Decimal() if value.is_finite():
            return orjson.Fragment(str(value))
        case int() if type(value) is int:
            return orjson.Fragment(str(value))
    return value


def _checked(value: object) -> object:
    """A copy of the value that holds only JSON types. Common scalars skip the recursive call, for speed."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise ValueError("the keys of a JSON object must be strings")
        return {key: each if type(each) in _PLAIN else _checked(each) for key, each in value.items()}
    if isinstance(value, list):
        return [each if type(each) in _PLAIN else _checked(each) for each in value]
    if isinstance(value, ExactNumber):
        if value:  # As an int, -0 would lose its sign.
            with suppress(ValueError):
                return int(str(value))
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Decimal) and value.is_finite():
        return _checked(ExactNumber(str(value)))
    what = value if isinstance(value, float | Decimal) else f"a value of type {type(value).__name__}"
    raise ValueError(f"{what} cannot be written as JSON")


def _read(value: object, info: core_schema.ValidationInfo) -> object:
    if isinstance(value, RawJson | OmittedJson):
        return value
    if info.context == INTERNAL and isinstance(value, dict) and _WRAPPER in value:
        return OmittedJson(value[_OMITTED]) if _OMITTED in value else RawJson(value[_WRAPPER].encode())
    try:
        return _checked(value)
    except RecursionError:
        raise ValueError("it is nested too deeply, or contains itself") from None


def _write(value: object, info: core_schema.SerializationInfo) -> object:
    if isinstance(value, OmittedJson):
        # Empty text is no JSON, so a version that knows no omitted values stops and does not run the task.
        return {_WRAPPER: "", _OMITTED: value.size}
    if isinstance(value, RawJson):
        return {_WRAPPER: value.text.decode()} if info.context == INTERNAL else parsed(value)
    if info.context != INTERNAL or not isinstance(value, dict | list | int | float):
        return value
    with suppress(TypeError):
        # A user's value that happens to contain the wrapper's key is wrapped too, to avoid ambiguity.
        if _WRAPPER.encode() not in orjson.dumps(value):
            return value
    return {_WRAPPER: dumps(value).decode()}


ExactJson = Annotated[
    JsonValue,
    GetPydanticSchema(
        lambda source, handler: core_schema.with_info_plain_validator_function(
            _read,
            json_schema_input_schema=handler(source),
            serialization=core_schema.plain_serializer_function_ser_schema(
                _write, info_arg=True, when_used="json"
            ),
        ),
    ),
]
"""Any JSON value. It may be a `RawJson`. A whole number is an `int`, and a `Decimal` is taken as a number."""
