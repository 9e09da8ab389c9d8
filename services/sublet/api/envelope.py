"""Encodes and decodes events as Kafka records.

Sublet writes structured CloudEvents. It also reads binary-mode CloudEvents and an event's bare data, with or
without a Schema Registry prefix.
"""

import base64
import codecs
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypeGuard, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from sublet.api import exact_json
from sublet.api.events import EVENTS, LARGEST_EVENT_BYTES, Event
from sublet.api.exact_json import DEEPEST_NESTING
from sublet.api.units import format_time, parse_time, quoted
from sublet.api.used_fields import SHORT_BYTES, FieldLimitError, FieldReader, reader_of, resolve, scalar
from sublet.api.validation import field_errors

AnyEvent = TypeVar("AnyEvent", bound=Event)
Expected = type[Event] | tuple[type[Event], ...] | None
"""The event that a topic takes, or several. A record must say its type unless there is only one."""

CONTENT_TYPE = ("content-type", b"application/cloudevents+json; charset=UTF-8")
LEDGER_SOURCE = "sublet/ledger"
"""The `source` of the task events that Sublet publishes itself, for its own queue and for its gateways."""
OBSERVER_SOURCE = "sublet/observer"
"""The `source` of the task events of a tenant's own pods."""
SUBLETS_SOURCES = (LEDGER_SOURCE, OBSERVER_SOURCE)
"""The ledger reads no task event from these. It has applied its own, and has no part in a tenant's pods."""
UNREADABLE_BATCH = "sublet-unreadable-batch"
"""A reader gives an empty record in place of those that it cannot unpack, and this header says why."""

# A Schema Registry serialiser puts a magic byte, and then a schema's number or GUID, before the JSON.
_PREFIX_BYTES = {b"\x00": 1 + 4, b"\x01": 1 + 16}
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_JSON_KEY = re.compile(r'"([\w./-]+)"\s*:')
_NEEDS_EXACT_NUMBERS = re.compile(
    rb'"(?:[Pp](?i:ayload)"|result"|(?:task|job|kind|key)"\s*:\s*[-0-9])'
).search
"""Finds what needs exact numbers: a payload (a task file may capitalise it), a result, or a numeric name."""
_EPOCH = re.compile(r"[0-9]{1,18}")
_ATTRIBUTES = frozenset(
    {
        "specversion",
        "type",
        "source",
        "id",
        "time",
        "causationid",
        "traceparent",
        "subletepoch",
        "data_base64",
    }
)
MOST_HEADERS = 1000
_LONGEST_ATTRIBUTE = 1024


class Cause(NamedTuple):
    """The event that led to another, and the trace that both belong to."""

    id: str
    traceparent: str | None = None


def is_traceparent(text: str) -> bool:
    return _TRACEPARENT.fullmatch(text) is not None


def is_sampled(traceparent: str | None) -> TypeGuard[str]:
    """Whether the producer records this trace, as the lowest bit of the trace flags says."""
    return traceparent is not None and traceparent[-1] in "13579bdf"


class Envelope(NamedTuple):
    id: str
    source: str
    time: float
    event: Event
    cause: str | None = None
    """The `id` of the event that led to this one."""
    traceparent: str | None = None
    epoch: int | None = None
    """The epoch of the leader that wrote the event."""


class UnreadableError(Exception):
    """A record holds no valid event. The message is one sentence, and `reason` is one CamelCase word."""

    def __init__(self, reason: str, message: str, *, without_data: str | None = None) -> None:
        """If `message` may quote part of a payload, `without_data` says the same without the quotation."""
        super().__init__(message)
        self.reason = reason
        self.without_data = without_data or message


@cache
def type_of(event: type[Event]) -> str:
    return f"dev.sublet.{event.name}.v1"


_EVENT_OF_TYPE = {type_of(event): event for event in EVENTS.values()}


def encode(envelope: Envelope) -> bytes:
    """A structured CloudEvent, on one line."""
    event = envelope.event
    document: dict[str, object] = {
        "specversion": "1.0",
        "type": type_of(type(event)),
        "source": envelope.source,
        "id": envelope.id,
        "time": format_time(envelope.time),
        "datacontenttype": "application/json",
    }
    if envelope.cause is not None:
        document["causationid"] = envelope.cause
    if envelope.traceparent is not None:
        document["traceparent"] = envelope.traceparent
    if envelope.epoch is not None:
        document["subletepoch"] = envelope.epoch
    document["data"] = orjson.Fragment(exact_json.dump_model(event, exclude_none=True))
    return orjson.dumps(document)


def decode(
    value: bytes,
    headers: Sequence[tuple[str, bytes]] = (),
    *,
    expected: Expected = None,
    id: str = "",  # noqa: A002
    time: float | None = None,
) -> Envelope:
    """Read a record in structured mode, in binary mode, or as bare data. Raises only `UnreadableError`.

    `id` and `time` are the record's, and fill in what the event lacks.
    """
    if len(value) > LARGEST_EVENT_BYTES:
        message = f"The event is {len(value):,} bytes, and the limit is {LARGEST_EVENT_BYTES:,}."
        raise UnreadableError("EventTooLarge", message)
    if not value and len(headers) == 1 and headers[0][0] == UNREADABLE_BATCH:
        raise UnreadableError("UnreadableBatch", headers[0][1][:_LONGEST_ATTRIBUTE].decode(errors="replace"))
    if len(headers) > MOST_HEADERS:
        message = f"The record has more headers than the limit of {MOST_HEADERS:,}."
        raise UnreadableError("EventTooLarge", message)
    document = _used_part(value, _reader_for(expected))
    is_long = len(value) > SHORT_BYTES
    if "specversion" not in document:
        attributes, data = _binary_attributes(headers), document
    elif is_long or type(document.get("data")) is not dict:
        attributes = {name: scalar(document[name]) for name in _ATTRIBUTES & document.keys()}
        data = _data_of(attributes, document.get("data"), expected)
    else:
        attributes, data = document, document["data"]
    if attributes.get("specversion", "1.0") != "1.0":
        version = quoted(attributes["specversion"])
        raise UnreadableError("InvalidEnvelope", f'specversion should be "1.0", not {version}.')
    model = _model(attributes.get("type"), expected)
    # The fields of a short record are parsed already, unless its `data` made the reader fall back.
    if is_long or "payload" in data or "data" in data:
        data = _resolved(model, data)
    return Envelope(
        _text(attributes, "id") or id,
        _text(attributes, "source") or "",
        _time(attributes.get("time"), time),
        validate(model, data),
        _text(attributes, "causationid"),
        _traceparent(attributes.get("traceparent"), headers),
        _epoch(attributes.get("subletepoch")),
    )


def validate(model: type[AnyEvent], data: dict[str, Any]) -> AnyEvent:
    """Build the event. A `null` counts as absent, since many serialisers write it for an omitted field."""
    try:
        event: AnyEvent = model.__pydantic_validator__.validate_python(data)
    except ValidationError as error:
        if None in data.values():
            return validate(model, {field: value for field, value in data.items() if value is not None})
        raise UnreadableError("InvalidData", field_errors(error, model, data)[0].message) from None
    return event


def parse_fields(value: bytes, model: type[BaseModel]) -> dict[str, Any]:
    """The model's fields in a JSON object, with a payload or a result as a `RawJson`."""
    return _resolved(model, _used_part(value, reader_of(model)))


def parse_object(value: bytes) -> dict[str, Any]:
    """The whole of a JSON object."""
    value = _without_prefix(value)
    try:
        # Exact parsing is slower, and most records do not need it.
        document = (exact_json.loads if _NEEDS_EXACT_NUMBERS(value) else orjson.loads)(value)
    except orjson.JSONDecodeError as error:
        raise _not_json(value, error) from None
    if not isinstance(document, dict):
        raise _not_an_object("NotAnObject", "The record", document)
    if value.count(b"{") + value.count(b"[") > DEEPEST_NESTING:
        for field, content in document.items():
            # `data` may be one level deeper, so that bare data stays readable once it is in an envelope.
            if _is_deeper(content, DEEPEST_NESTING + (field == "data")):
                message = f"{quoted(field)} is nested more than {DEEPEST_NESTING} levels deep."
                raise UnreadableError("TooDeep", message)
    return document


@cache
def _reader_for(expected: Expected) -> FieldReader:
    return FieldReader([expected] if isinstance(expected, type) else expected or EVENTS.values(), _ATTRIBUTES)


def _used_part(value: bytes, reader: FieldReader) -> dict[str, Any]:
    if not value.startswith(b"{"):
        value = _without_prefix(value)
    try:
        document = reader.read(value)
    except RecursionError:
        raise UnreadableError("NotJson", "The record is not JSON: it is nested too deeply.") from None
    except ValueError as refusal:
        # orjson describes a mistake better, and builds no object before it has found it.
        try:
            orjson.loads(value)
        except orjson.JSONDecodeError as error:
            raise _not_json(value, error) from None
        raise UnreadableError("NotJson", f"The record is not JSON: {refusal}.") from None
    if not isinstance(document, dict):
        raise _not_an_object("NotAnObject", "The record", scalar(document))
    return document


def _resolved(model: type[BaseModel], fields: dict[str, Any]) -> dict[str, Any]:
    try:
        return resolve(model, fields)
    except FieldLimitError as error:
        raise UnreadableError(error.reason, str(error)) from None
    except RecursionError:
        raise UnreadableError("NotJson", "The record is not JSON: it is nested too deeply.") from None


def _without_prefix(value: bytes) -> bytes:
    """Remove any Schema Registry prefix or byte-order mark."""
    return value[_PREFIX_BYTES.get(value[:1], 0) :].removeprefix(codecs.BOM_UTF8)


def _not_json(value: bytes, error: orjson.JSONDecodeError) -> UnreadableError:
    unquoted = f"The record is not JSON: {error.msg}." if error.doc else None
    return UnreadableError("NotJson", _why_not_json(value, error), without_data=unquoted)


def _not_an_object(reason: str, what: str, value: object) -> UnreadableError:
    demand = f"{what} should be a JSON object"
    return UnreadableError(reason, f"{demand}, not {quoted(value)}.", without_data=f"{demand}.")


def _why_not_json(value: bytes, error: orjson.JSONDecodeError) -> str:
    if not value.strip():
        return "The record is empty."
    if not error.doc:
        return "The record is not UTF-8. Encode it as UTF-8."
    before = error.doc[max(error.pos - 200, 0) : error.pos]
    after = error.doc[error.pos :][:20]
    field = f" after the field {quoted(fields[-1])}" if (fields := _JSON_KEY.findall(before)) else ""
    return f"The record is not JSON{field}: {error.msg}, at {quoted(after) if after else 'its end'}."


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, (dict, list)):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)


def _data_of(attributes: dict[str, Any], data: object, expected: Expected) -> dict[str, Any]:
    if isinstance(data, dict):
        return data
    if (data := scalar(data)) is not None:
        raise _not_an_object("InvalidEnvelope", "data", data)
    if (encoded := attributes.get("data_base64")) is None:
        raise UnreadableError("InvalidEnvelope", "data is missing.")
    try:
        return _used_part(base64.b64decode(encoded, validate=True), _reader_for(expected))
    except (TypeError, ValueError):
        raise UnreadableError("InvalidEnvelope", "data_base64 is not Base64.") from None


def _binary_attributes(headers: Sequence[tuple[str, bytes]]) -> dict[str, Any]:
    return {
        attribute: _header_text(name, value)
        for name, value in headers
        if value and name.startswith(("ce_", "CE_")) and (attribute := name[3:].lower()) in _ATTRIBUTES
    }


def _header_text(name: str, value: bytes) -> str:
    try:
        return value.decode("utf-8-sig")
    except UnicodeDecodeError:
        message = f"The header {quoted(name)} is not UTF-8. Encode it as UTF-8."
        raise UnreadableError("InvalidEnvelope", message) from None


def _model(written: object, expected: Expected) -> type[Event]:
    if isinstance(expected, type):
        if written is None or written == type_of(expected):
            return expected
        message = f"type should be {type_of(expected)} on this topic, not {quoted(written)}."
        raise UnreadableError("WrongType", message)
    if written is None:
        need = " This topic takes several events, so each must say its type." if expected else ""
        message = f"specversion or type is missing, so this is no CloudEvent.{need}"
        raise UnreadableError("InvalidEnvelope", message)
    if not isinstance(written, str) or written not in _EVENT_OF_TYPE:
        raise UnreadableError("UnknownType", f"type {quoted(written)} is not one of Sublet's events.")
    if expected and _EVENT_OF_TYPE[written] not in expected:
        names = ", ".join(each.name for each in expected)
        raise UnreadableError("WrongType", f"This topic takes {names}, and not {quoted(written)}.")
    return _EVENT_OF_TYPE[written]


def _text(attributes: dict[str, Any], name: str) -> str | None:
    value = attributes.get(name)
    if value is None or (isinstance(value, str) and len(value) <= _LONGEST_ATTRIBUTE):
        return value
    if type(value) is int and abs(value) < 2**64:
        return str(value)
    message = f"{name} should be a string of at most {_LONGEST_ATTRIBUTE} characters, not {quoted(value)}."
    raise UnreadableError("InvalidEnvelope", message)


def _time(written: object, record_time: float | None) -> float:
    if written is None:
        if record_time is None:
            raise UnreadableError("InvalidEnvelope", "time is missing.")
        return record_time
    try:
        return parse_time(written)
    except ValueError as error:
        raise UnreadableError("InvalidEnvelope", f"time: {error}.") from None


def _traceparent(written: object, headers: Sequence[tuple[str, bytes]]) -> str | None:
    """A malformed trace context is dropped, since it is no reason to lose a task."""
    if isinstance(written, str) and _TRACEPARENT.fullmatch(written):
        return written
    for name, value in headers:
        if name == "traceparent" and value and value.isascii() and is_traceparent(text := value.decode()):
            return text
    return None


def _epoch(written: object) -> int | None:
    if written is None or (type(written) is int and 0 <= written < 2**64):
        return written
    if isinstance(written, str) and _EPOCH.fullmatch(written):
        return int(written)
    raise UnreadableError("InvalidEnvelope", f"subletepoch should be a whole number, not {quoted(written)}.")
