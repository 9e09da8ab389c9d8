"""The manual's tables of events and policy objects, as Markdown, from the models."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel, TypeAdapter

from sublet.api.events import FROM_APPLICATIONS, FROM_SUBLET, Event
from sublet.api.schemas import KINDS
from sublet.api.shapes import alternatives, choices, inlined
from sublet.api.structural import Schema
from sublet.api.units import Duration, Quantity, format_duration

_UNITS = {
    TypeAdapter(unit).json_schema()["anyOf"][1]["pattern"]: word
    for unit, word in ((Duration, "duration"), (Quantity, "quantity"))
}


def events_page() -> Iterator[str]:
    """Its paragraphs."""
    yield "# Event reference"
    yield "The `data` of each event. [Events](../events.md) says how it is wrapped, and what follows from it."
    yield from _events("What applications write", FROM_APPLICATIONS)
    yield from _events("What Sublet writes", FROM_SUBLET)


def policy_page() -> Iterator[str]:
    """Its paragraphs."""
    yield "# Policy reference"
    yield "The `spec` of each kind. [Policy](../policy.md) has an example, and says when changes take effect."
    for kind in KINDS:
        schema = _schema(kind)
        yield from (f"## {kind.__name__}", _prose(schema), _table(schema["properties"]["spec"]))


def _events(heading: str, events: Iterable[type[Event]]) -> Iterator[str]:
    yield f"## {heading}"
    for event in events:
        schema = _schema(event)
        yield from (f"### {event.name}", _prose(schema), _table(schema))


def _schema(model: type[BaseModel]) -> Schema:
    return inlined(model.model_json_schema())


def _table(schema: Schema) -> str:
    return "\n".join(["| Field | Type | Default | Meaning |", "|---|---|---|---|", *_rows(schema, "")])


def _rows(schema: Schema, prefix: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        default = "required" if name in schema.get("required", ()) else _default(field)
        meaning = _prose(field) or " ".join(filter(None, map(_prose, alternatives(field))))
        yield f"| `{prefix}{name}` | {_type(field)} | {default} | {meaning} |"
        for each in alternatives(field):
            yield from _rows(each, f"{prefix}{name}.")
            yield from _rows(each.get("items", {}), f"{prefix}{name}[].")


def _type(schema: Schema) -> str:
    branches = [each for each in alternatives(schema) if each.get("type") != "null"]
    units = (_UNITS[each["pattern"]] for each in branches if each.get("pattern") in _UNITS)
    return next(units, None) or " or ".join(map(_one_type, branches))


def _one_type(schema: Schema) -> str:
    match schema:
        case _ if listed := choices(schema):
            return ", ".join(map(_code, listed))
        case {"format": "date-time"}:
            return "time"
        case {"items": items}:
            return f"list of {_type(items)}"
        case {"additionalProperties": dict(values)}:
            return f"map to {_type(values)}"
    return str(schema.get("type", "any JSON"))


def _default(schema: Schema) -> str:
    if not isinstance(default := schema.get("default"), str | int | float | list) or default == []:
        return ""
    return _code(format_duration(schema["default"]) if _type(schema) == "duration" else default)


def _code(value: Any) -> str:
    return f"`{value if value and isinstance(value, str) else json.dumps(value)}`"


def _prose(schema: Schema) -> str:
    return " ".join(schema.get("description", "").split())
