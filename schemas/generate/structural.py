"""Converts a model's JSON Schema to the structural schema that a CRD needs, with no references or unions."""

import json
from typing import Any

from pydantic import BaseModel

from schemas.generate.traversal import Schema, inlined

_KEPT = {
    *("type", "description", "format", "enum", "pattern", "required"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "maxProperties"),
}
_DROPPED = {"title", "examples", "propertyNames"}
"""These keywords are dropped. Sublet makes their checks itself, and reports in the object's status."""
_EXCLUSIVE_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def structural(model: type[BaseModel]) -> Schema:
    return _convert(inlined(model.model_json_schema()))


def _convert(schema: Schema) -> Schema:
    schema = _flattened(schema)
    result: Schema = {}
    for keyword, value in schema.items():
        if keyword == "properties":
            result[keyword] = {name: _convert(each) for name, each in value.items()}
        elif keyword in ("items", "additionalProperties"):
            # A CRD may not say `false` here. Kubernetes itself rejects or prunes unknown fields.
            result |= {keyword: _convert(value)} if value else {}
        elif keyword not in ("default", *_DROPPED):
            result |= _translated(keyword, value)
    # A default is only described. Kubernetes would store a real one, and a later release could not change it.
    if isinstance(default := schema.get("default"), str | int | float):
        sentence = f"The default is {json.dumps(default)}."
        result["description"] = f"{result.get('description', '')} {sentence}".lstrip()
    return result


def _flattened(schema: Schema) -> Schema:
    rest = {keyword: value for keyword, value in schema.items() if keyword != "anyOf"}
    # Kubernetes drops a null before it validates.
    match [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]:
        case []:
            return schema
        case [only]:
            return _flattened(only) | rest
        case [{"type": "integer"}, {"type": "number"}]:
            return {"type": "number"} | rest
        case [{"type": "number"}, {"type": "string", "pattern": pattern}]:
            return {"numberOr": pattern} | rest
    raise ValueError(f"A structural schema cannot express {schema}")


def _translated(keyword: str, value: Any) -> Schema:
    if keyword == "minimum" and 0 < value < 1:
        # Kubernetes rounds a bound down before it compares a whole number with it.
        return {keyword: value, "not": {"maximum": 0}}
    if keyword in _KEPT:
        return {keyword: value}
    if keyword == "const":
        return {"enum": [value]}
    if bound := _EXCLUSIVE_BOUNDS.get(keyword):
        return {bound: value, f"exclusive{bound.title()}": True}
    if keyword == "numberOr":
        return _number_or_string(value)
    raise ValueError(f"A structural schema has no {keyword}")


def _number_or_string(pattern: str) -> Schema:
    """Kubernetes' int-or-string would reject `0.5`, so the field gets no type at all.

    A keyword ignores values of other types than its own. So a value that passes both keywords under `not` is
    negative, empty, or neither a number nor a string.
    """
    return {
        "x-kubernetes-preserve-unknown-fields": True,
        "pattern": pattern,
        "minimum": 0,
        "not": {"maximum": 0, "exclusiveMaximum": True, "maxLength": 0},
    }
