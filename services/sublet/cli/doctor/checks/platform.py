"""Checks what Sublet needs of Kubernetes itself: its version, the CRDs and the optional APIs."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter, create_model

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import PLACEHOLDER_CLASS
from sublet.api.policy.status import STATUS_MODELS
from sublet.cli.doctor.findings import Finding, sentence, some_of
from sublet.cli.doctor.snapshot import ClusterSnapshot

OLDEST_KUBERNETES = (1, 30)
_APPLY_CRDS = "Run `kubectl apply -f k8s/chart/crds`. Helm installs CRDs once, and never upgrades them."


def check_version(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    # Providers add to both forms of the version, as in `v1.29.8-eks-a737599` and the minor `29+`.
    version = str(snapshot.version.get("gitVersion"))
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_KUBERNETES:
        oldest = ".".join(map(str, OLDEST_KUBERNETES))
        message = f"It is version {version}, and scheduling gates are stable only from {oldest} on."
        yield Finding("error", "KubernetesTooOld", "Kubernetes", message, f"Upgrade it to {oldest} or later.")


def check_crds(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    if snapshot.policy_is_file or "CustomResourceDefinition" not in snapshot.lists:
        return
    installed = {each["metadata"]["name"]: each for each in snapshot.all("CustomResourceDefinition")}
    wanted = required_crd_fields()
    if missing := wanted.keys() - installed.keys():
        message = f"These CRDs are not installed: {', '.join(sorted(missing))}."
        yield Finding("error", "CrdMissing", "Kubernetes", message, _APPLY_CRDS)
    for name in sorted(wanted.keys() & installed.keys()):
        if lacking := wanted[name] - fields_of_crd(installed[name]):
            message = f"It is older than this version of Sublet, and lacks {some_of(lacking)}."
            yield Finding("error", "CrdOutdated", f"CRD {name}", message, _APPLY_CRDS)


def check_add_ons(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    if snapshot.metrics_fault:
        message = f"A Grid has `balance`, which needs readings of nodes. {sentence(snapshot.metrics_fault)}"
        fix = "Install or repair metrics-server, unless another producer writes node-metric events."
        yield Finding("warning", "NoMetrics", "Kubernetes", message, fix)
    classes = {each["metadata"]["name"] for each in snapshot.all("PriorityClass")}
    if snapshot.policy.headrooms and "PriorityClass" in snapshot.lists and PLACEHOLDER_CLASS not in classes:
        message = f"There is no PriorityClass {PLACEHOLDER_CLASS}, so no Headroom can have placeholders."
        fix = "Install the chart without dryRun, which creates it."
        yield Finding("error", "PriorityClassMissing", "Kubernetes", message, fix)


def fields_of_crd(crd: Json) -> set[str]:
    schemas = (each["schema"]["openAPIV3Schema"] for each in crd["spec"]["versions"] if each["served"])
    return {field for schema in schemas for field in _fields_in(schema, "", {})}


def required_crd_fields() -> dict[str, set[str]]:
    """The fields that this version's models have, by the name of the CRD that must have them too."""
    required = {}
    for kind, status in STATUS_MODELS.items():
        parts: dict[str, Any] = {"spec": kind.model_fields["spec"].annotation, "status": status}
        schema = TypeAdapter(create_model(kind.__name__, **parts)).json_schema()
        required[f"{kind.__name__.lower()}s.sublet.dev"] = set(_fields_in(schema, "", schema["$defs"]))
    return required


def _fields_in(schema: Json, path: str, definitions: Json) -> Iterator[str]:
    """Yield each field's dotted path and each enum value. The API server drops or refuses all others."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for value in [schema["const"]] if "const" in schema else schema.get("enum", ()):
        yield f"{path}={value}"
    for inner in [schema["items"]] if "items" in schema else schema.get("anyOf", ()):
        yield from _fields_in(inner, path, definitions)
    for name, inner in schema.get("properties", {}).items():
        yield (field := f"{path}.{name}".lstrip("."))
        yield from _fields_in(inner, field, definitions)
