"""CEL rules for windows, flavors and parents. A rule sees one object, so Sublet checks the rest itself."""

from schemas.generate.traversal import Schema
from sublet.api.policy.windows import RECURRING_OR_DATED

_COMPARABLE_AS_TEXT = "^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}:[0-9]{2}Z)?$"


def add_rules(schema: Schema, rules: dict[str, str]) -> None:
    """`rules` has each rule under its message."""
    added = [{"rule": rule, "message": message} for message, rule in rules.items()]
    schema.setdefault("x-kubernetes-validations", []).extend(added)


def with_window_rules(spec: Schema) -> Schema:
    window = spec["properties"]["schedule"]["items"]
    # CEL cannot see `duration`, which is a number or a string.
    window["oneOf"] = [{"required": ["duration"]}, {"required": ["from"]}]
    comparable = " && ".join(f"self.{name}.matches('{_COMPARABLE_AS_TEXT}')" for name in ("from", "until"))
    rules = {
        RECURRING_OR_DATED: "has(self.cron) != has(self.from) && has(self.from) == has(self.until)",
        "until is not after from": (
            "!has(self.from) || !has(self.until) || self.from < self.until"
            f" || !(size(self.from) == size(self.until) && {comparable})"
        ),
    }
    add_rules(window, rules)
    return spec


def with_unique_flavors(spec: Schema, name: str = "") -> Schema:
    """`name` is the path from an item of `flavors` to its name."""
    rule = f"self.all(a, self.exists_one(b, a{name} == b{name}))"
    add_rules(spec["properties"]["flavors"], {"names a flavor twice": rule})
    return spec


NOT_ITS_OWN_PARENT = {
    "a Tenant cannot be its own parent": (
        "!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name"
    )
}
