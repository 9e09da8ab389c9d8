"""The JSON Schemas of events and policy objects, which go in schemas/events and schemas/policy."""

import json
from typing import Any

from pydantic import BaseModel

from sublet.api.envelope import type_of
from sublet.api.events import EVENTS
from sublet.api.policy.status import STATUS_MODELS
from sublet.servers.gateway.openapi import UntitledSchema


def schema_files() -> dict[str, str]:
    """The text of every generated file, by its path below `schemas/`."""
    schemas = {f"events/{name}.v1.json": _schema(event, type_of(event)) for name, event in EVENTS.items()}
    schemas |= {
        f"policy/{kind.__name__.lower()}.json": _schema(kind, kind.__name__) for kind in STATUS_MODELS
    }
    return {path: json.dumps(schema, indent=2) + "\n" for path, schema in schemas.items()}


def _schema(model: type[BaseModel], title: str) -> dict[str, Any]:
    body = model.model_json_schema(schema_generator=UntitledSchema)
    return {"$schema": UntitledSchema.schema_dialect, "title": title} | body | {"title": title}
