"""The chart's CustomResourceDefinitions, with their printer columns and CEL rules."""

import json
from typing import Any

import yaml

from schemas.generate.pool_rules import pool_schema
from schemas.generate.rules import NOT_ITS_OWN_PARENT, add_rules, with_unique_flavors, with_window_rules
from schemas.generate.structural import structural
from schemas.generate.traversal import Schema
from sublet.api.policy import (
    API_VERSION,
    AnyObject,
    Grid,
    GridSpec,
    Headroom,
    HeadroomSpec,
    Pool,
    Tenant,
    TenantSpec,
)
from sublet.api.policy.status import STATUS_MODELS

_HEADER = "# Generated from the models by `make schemas`.\n"


def _column(name: str, kind: str, path: str, *, wide: bool = False) -> dict[str, Any]:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _cores(name: str) -> dict[str, Any]:
    return _column(name, "number", f".status.{name.lower()}.cpu") | {"description": "In cores."}


def _count(name: str, *, wide: bool = False) -> dict[str, Any]:
    return _column(name, "integer", f".status.{name.lower()}", wide=wide)


def _condition(name: str, condition: str, field: str, *, wide: bool = False) -> dict[str, Any]:
    return _column(name, "string", f'.status.conditions[?(@.type=="{condition}")].{field}', wide=wide)


_COLUMNS = {
    Grid: [_cores("Capacity"), _cores("Reserved"), _cores("Held"), _count("Waiting")],
    Tenant: [
        _column("Parent", "string", ".spec.parent"),
        _cores("Reserved"),
        _column("In force", "number", ".status.inForce.cpu") | {"description": "In cores."},
        *map(_cores, ("Held", "Borrowed")),
        _count("Waiting"),
        _condition("Promise", "PromiseKept", "reason"),
        _condition("Message", "PromiseKept", "message", wide=True),
    ],
    Pool: [
        _column("Tenant", "string", ".spec.tenant"),
        *map(_count, ("Workers", "Busy", "Wanted", "Waiting")),
        *(_count(name, wide=True) for name in ("Share", "Noticed")),
        _condition("Reason", "Satisfied", "reason"),
        _condition("Demand", "DemandKnown", "reason"),
        _condition("Message", "Satisfied", "message", wide=True),
    ],
    Headroom: [
        *map(_count, ("Wanted", "Warm", "Booting")),
        _cores("Size"),
        _condition("Reason", "Warm", "reason"),
        _condition("Message", "Warm", "message", wide=True),
    ],
}

# CEL cannot see a field that is a number or a string, so this check is an `anyOf` and not a rule.
_ELASTIC_WITHIN_A_CAPACITY = [
    {"required": ["capacity"], "properties": {"capacity": {"minProperties": 1}}},
    {"not": {"required": ["elastic"], "properties": {"elastic": {"enum": [True]}}}},
]


def crd_files() -> dict[str, str]:
    """The text of every definition, by the name of its file."""
    scale = {"specReplicasPath": ".spec.cores", "statusReplicasPath": ".status.cores"}
    definitions = (
        _definition(
            Grid, with_unique_flavors(structural(GridSpec), ".name") | {"anyOf": _ELASTIC_WITHIN_A_CAPACITY}
        ),
        _definition(Tenant, with_window_rules(structural(TenantSpec)), scale=scale),
        _definition(Pool, with_unique_flavors(with_window_rules(pool_schema()))),
        _definition(Headroom, with_window_rules(structural(HeadroomSpec))),
    )
    return {f"{each['spec']['names']['plural']}.yaml": _as_yaml(each) for each in definitions}


def _definition(model: type[AnyObject], spec: Schema, **subresources: object) -> dict[str, Any]:
    kind, plural = model.__name__, f"{model.__name__.lower()}s"
    group, version = API_VERSION.split("/")
    schema: Schema = {
        "type": "object",
        "description": model.__doc__,
        **({"required": ["spec"]} if model.model_fields["spec"].is_required() else {}),
        "properties": {"spec": spec, "status": structural(STATUS_MODELS[model])},
    }
    if model is Tenant:
        add_rules(schema, NOT_ITS_OWN_PARENT)
    columns = [
        *_COLUMNS[model],
        _condition("Accepted", "Accepted", "status"),
        _column("Age", "date", ".metadata.creationTimestamp"),
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "categories": ["sublet"]},
            "scope": "Namespaced" if model is Pool else "Cluster",
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}, **subresources},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _as_yaml(definition: dict[str, Any]) -> str:
    # The round trip through JSON keeps a part that is used twice from becoming a YAML alias.
    return _HEADER + yaml.safe_dump(json.loads(json.dumps(definition)), sort_keys=False, width=110)
