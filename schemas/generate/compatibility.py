"""Finds the changes between two versions of a JSON Schema that would break existing programs.

The reader's schema must allow whatever the writer's allows. For policies and applications' events, the writer
has the old schema. For Sublet's events, the reader has. In both cases, fields and defaults must stay.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from schemas.generate.traversal import Schema, alternatives, choices, inlined

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_PARTS = {"items": "[]", "additionalProperties": ".*", "propertyNames": " (its keys)"}
_UNDERSTOOD = {
    *("$schema", "title", "description", "examples", "deprecated"),
    *("type", "default", "enum", "const", "properties", "required"),
    *(*_LOWER_BOUNDS, *_UPPER_BOUNDS, *_PARTS),
}
"""Any other keyword in the reader's schema, such as `pattern`, must be identical in the writer's."""


def breaks(old: Schema, new: Schema, *, sublet_writes: bool) -> list[str]:
    """One line for each breaking change, starting with the field's path."""
    found = _SchemaComparison(sublet_writes).of_values(inlined(old), inlined(new), "")
    return list(dict.fromkeys(line.removeprefix(".").removeprefix(": ") for line in found))


@dataclass(frozen=True)
class _SchemaComparison:
    sublet_writes: bool

    def of_values(self, old: Schema, new: Schema, path: str) -> Iterator[str]:
        if not _same_default(old, new):
            yield f"{path}: {_change('default', old, new)}"
        writer, reader = self._by_role(old, new)
        for written in alternatives(writer):
            outcomes = [
                list(self._of_one_type(*self._by_role(written, read), path))
                for read in alternatives(reader)
                if _takes_type(read, written)
            ]
            change = "may now be" if self.sublet_writes else "may no longer be"
            yield from min(outcomes, key=len, default=[f"{path}: {change} {written.get('type', 'anything')}"])

    def _of_one_type(self, old: Schema, new: Schema, path: str) -> Iterator[str]:
        writer, reader = self._by_role(old, new)
        for keyword in reader:
            if _refuses_more(keyword, reader, writer):
                yield f"{path}: {_change(keyword, old, new)}"
        for keyword, step in _PARTS.items():
            before, after = _part(keyword, old), _part(keyword, new)
            if before is not None and after is not None and before != after:
                yield from self.of_values(before, after, path + step)
        for name, field in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self.of_values(field, new["properties"][name], f"{path}.{name}")
            else:
                yield f"{path}.{name}: is gone"
        for name in reader.get("required", ()):
            if name not in writer.get("required", ()) and name in new.get("properties", {}):
                yield f"{path}.{name}: {'may now be left out' if self.sublet_writes else 'is now required'}"

    def _by_role(self, first: Schema, second: Schema) -> tuple[Schema, Schema]:
        """Maps (old, new) to (writer, reader), and the other way round."""
        return (second, first) if self.sublet_writes else (first, second)


def _part(keyword: str, schema: Schema) -> Schema | None:
    """An absent subschema allows anything, like `true`. `false` gives None, and is compared as a keyword."""
    part = schema.get(keyword, True)
    return part if isinstance(part, dict) else {} if part else None


def _takes_type(reader: Schema, writer: Schema) -> bool:
    types = (reader.get("type"), writer.get("type"))
    return types[0] in (None, types[1]) or types == ("number", "integer")


def _refuses_more(keyword: str, reader: Schema, writer: Schema) -> bool:
    required, offered = reader[keyword], writer.get(keyword)
    if keyword in _LOWER_BOUNDS:
        return offered is None or required > offered
    if keyword in _UPPER_BOUNDS:
        return offered is None or required < offered
    if keyword in ("enum", "const"):
        written = choices(writer)
        return written is None or any(each not in (choices(reader) or ()) for each in written)
    return (keyword not in _UNDERSTOOD or (keyword in _PARTS and required is False)) and required != offered


def _same_default(old: Schema, new: Schema) -> bool:
    if "default" not in old or "default" not in new:
        # A field that gains or loses its default is judged by whether it is required.
        return True
    before, after = old["default"], new["default"]
    if "properties" in old and isinstance(before, dict) and isinstance(after, dict):
        # A model's default spells out all its fields, so it grows with each new one.
        return before.items() <= after.items()
    return bool(before == after)


def _change(keyword: str, old: Schema, new: Schema) -> str:
    before, after = (json.dumps(each[keyword]) if keyword in each else "not set" for each in (old, new))
    return f"{keyword} was {before}, and is {after}"
