"""A model's JSON Schema in the dialect that Kubernetes calls structural: no references, and no unions."""

import json
from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]

_KEPT = {
    *("type", "description", "format", "enum", "pattern", "required"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
}
_UNSAID = {"title", "examples", "propertyNames"}
"""What these check is left to Sublet, which reports it in the object's status."""
_EXCLUSIVE_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def structural(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema()
    return _convert(schema, schema.pop("$defs", {}))


def _convert(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    schema = _flattened(schema, definitions)
    result: Schema = {}
    for keyword, value in schema.items():
        if keyword == "properties":
            result[keyword] = {name: _convert(each, definitions) for name, each in value.items()}
        elif keyword in ("items", "additionalProperties"):
            # `false` may not be said. Kubernetes itself refuses or drops the fields that it does not know.
            result |= {keyword: _convert(value, definitions)} if value else {}
        elif keyword not in ("default", *_UNSAID):
            result |= _translated(keyword, value)
    # Only described: Kubernetes would store it, and a stored default no longer follows a new release's.
    if isinstance(default := schema.get("default"), str | int | float):
        said = f"The default is {json.dumps(default)}."
        result["description"] = f"{result.get('description', '')} {said}".lstrip()
    return result


def _flattened(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    rest = {keyword: value for keyword, value in schema.items() if keyword not in ("$ref", "anyOf")}
    if "$ref" in schema:
        return definitions[schema["$ref"].rpartition("/")[2]] | rest
    # Kubernetes drops a null before it validates.
    match [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]:
        case []:
            return schema
        case [only]:
            return _flattened(only, definitions) | rest
        case [{"type": "integer"}, {"type": "number"}]:
            return {"type": "number"} | rest
        case [{"type": "number"}, {"type": "string", "pattern": pattern}]:
            return {"numberOr": pattern} | rest
    raise ValueError(f"A structural schema cannot say {schema}")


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
    """The usual int-or-string would refuse `0.5`, so the field has no type at all.

    A keyword lets pass every type but its own. So a value that passes both of those under `not` is negative,
    empty, or neither a number nor a string.
    """
    return {
        "x-kubernetes-preserve-unknown-fields": True,
        "pattern": pattern,
        "minimum": 0,
        "not": {"maximum": 0, "exclusiveMaximum": True, "maxLength": 0},
    }
