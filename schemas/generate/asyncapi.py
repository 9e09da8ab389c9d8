"""The AsyncAPI document that describes Sublet's public topics."""

from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from sublet.api.envelope import type_of
from sublet.api.events import (
    EVENTS,
    FROM_APPLICATIONS,
    FROM_SUBLET,
    Event,
    NodeMetric,
    TaskFinished,
    TaskStarted,
)
from sublet.servers.gateway.openapi import UntitledSchema

_SENT: tuple[type[Event], ...] = (*FROM_SUBLET, TaskStarted, TaskFinished, NodeMetric)
"""Sublet also writes some inbound events: its queue reports on tasks, and the observer on nodes."""

_DESCRIPTION = (
    "Sublet writes structured CloudEvents, as described here. "
    "It also reads CloudEvents in binary mode, and an event's bare `data`."
)
_ATTRIBUTES = {
    "specversion": {"type": "string", "const": "1.0"},
    "id": {"type": "string", "description": "A republished event keeps its id."},
    "source": {"type": "string"},
    "time": {"type": "string", "format": "date-time", "description": "Defaults to the record's time."},
    "datacontenttype": {"type": "string", "examples": ["application/json"]},
    "causationid": {"type": "string", "description": "The `id` of the event that led to this one."},
    "traceparent": {"type": "string", "description": "W3C trace context."},
    "subletepoch": {"type": "integer", "minimum": 0, "description": "The epoch of the writing leader."},
}


def document() -> dict[str, Any]:
    _, schemas = models_json_schema(
        [(event, "validation") for event in EVENTS.values()],
        ref_template="#/components/schemas/{model}",
        schema_generator=UntitledSchema,
    )
    models = schemas["$defs"]
    for event in EVENTS.values():
        models[_title(event)] = models.pop(event.__name__) | {"title": _title(event)}
    envelope = {"type": "object", "required": ["specversion", "id", "source"], "properties": _ATTRIBUTES}
    return {
        "asyncapi": "3.1.0",
        "info": {"title": "Sublet", "version": version("sublet"), "description": _DESCRIPTION},
        "defaultContentType": "application/cloudevents+json",
        "servers": {"kafka": {"host": "localhost:9092", "protocol": "kafka"}},
        "channels": {name: _channel(event) for name, event in EVENTS.items()},
        "operations": _operations("receive", FROM_APPLICATIONS) | _operations("send", _SENT),
        "components": {
            "parameters": {"prefix": {"description": "Set by `--topic-prefix`.", "default": "sublet"}},
            "schemas": {"CloudEvent": envelope, **dict(sorted(models.items()))},
        },
    }


def _title(event: type[Event]) -> str:
    """The event's public name in CamelCase. Generated clients use it, so it must not follow the class's."""
    return event.name.title().replace("-", "")


def _channel(event: type[Event]) -> dict[str, Any]:
    own = {"type": {"type": "string", "const": type_of(event)}, "data": _component("schemas", _title(event))}
    payload = [
        _component("schemas", "CloudEvent"),
        {"type": "object", "required": list(own), "properties": own},
    ]
    summary = str(event.__doc__).partition("\n")[0]
    return {
        "address": f"{{prefix}}.{event.name}",
        "parameters": {"prefix": _component("parameters", "prefix")},
        "messages": {event.name: {"name": type_of(event), "summary": summary, "payload": {"allOf": payload}}},
    }


def _operations(action: str, events: tuple[type[Event], ...]) -> dict[str, Any]:
    return {
        f"{action}{_title(event)}": {"action": action, "channel": {"$ref": f"#/channels/{event.name}"}}
        for event in events
    }


def _component(section: str, name: str) -> dict[str, str]:
    return {"$ref": f"#/components/{section}/{name}"}
