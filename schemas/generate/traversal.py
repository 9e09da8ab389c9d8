"""Helpers for walking a JSON Schema: they inline its references and flatten its unions."""

from typing import Any

Schema = dict[str, Any]


def inlined(schema: Schema) -> Schema:
    """The same schema with no `$ref`. This ends because no model refers to itself."""

    def follow(part: Any) -> Any:
        if isinstance(part, list):
            return [follow(each) for each in part]
        if not isinstance(part, dict):
            return part
        target = schema["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else {}
        return {key: follow(value) for key, value in (target | part).items() if key not in ("$ref", "$defs")}

    result: Schema = follow(schema)
    return result


def alternatives(schema: Schema) -> list[Schema]:
    """One schema for each branch of a union, with the keywords that the branches share."""
    if "anyOf" not in schema:
        return [schema]
    shared = {keyword: value for keyword, value in schema.items() if keyword != "anyOf"}
    return [each | shared for branch in schema["anyOf"] for each in alternatives(branch)]


def choices(schema: Schema) -> list[Any] | None:
    """The values of the schema's `enum` or `const`, if it has one."""
    return [schema["const"]] if "const" in schema else schema.get("enum")
