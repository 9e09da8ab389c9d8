"""Checks what Sublet needs of Kubernetes itself: its version, the CRDs and the optional APIs."""

import re
from collections.abc import Iterator

import yaml

from sublet.adapters.cluster.kubernetes.connection import Json
from sublet.adapters.cluster.kubernetes.names import PLACEHOLDER_CLASS
from sublet.api.crds import crd_files
from sublet.cli.doctor.findings import Finding, sentence, some_of
from sublet.cli.doctor.snapshot import Snapshot

OLDEST_KUBERNETES = (1, 30)
_APPLY_CRDS = "Run `kubectl apply -f k8s/chart/crds`. Helm installs CRDs once, and never upgrades them."


def check_version(snapshot: Snapshot) -> Iterator[Finding]:
    # Providers add to both forms of the version, as in `v1.29.8-eks-a737599` and the minor `29+`.
    version = str(snapshot.version.get("gitVersion"))
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_KUBERNETES:
        oldest = ".".join(map(str, OLDEST_KUBERNETES))
        message = f"It is version {version}, and scheduling gates are stable only from {oldest} on."
        yield Finding("error", "KubernetesTooOld", "Kubernetes", message, f"Upgrade it to {oldest} or later.")


def check_crds(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.policy_is_file or "CustomResourceDefinition" not in snapshot.lists:
        return
    installed = {each["metadata"]["name"]: each for each in snapshot.all("CustomResourceDefinition")}
    wanted = {each["metadata"]["name"]: each for each in map(yaml.safe_load, crd_files().values())}
    if missing := wanted.keys() - installed.keys():
        message = f"These CRDs are not installed: {', '.join(sorted(missing))}."
        yield Finding("error", "CrdMissing", "Kubernetes", message, _APPLY_CRDS)
    for name in sorted(wanted.keys() & installed.keys()):
        if lacking := _fields_of(wanted[name]) - _fields_of(installed[name]):
            message = f"It is older than this version of Sublet, and lacks {some_of(lacking)}."
            yield Finding("error", "CrdOutdated", f"CRD {name}", message, _APPLY_CRDS)


def check_add_ons(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.metrics_fault:
        message = f"A Grid has `balance`, which needs readings of nodes. {sentence(snapshot.metrics_fault)}"
        fix = "Install or mend metrics-server, unless another producer writes node-metric events."
        yield Finding("warning", "NoMetrics", "Kubernetes", message, fix)
    classes = {each["metadata"]["name"] for each in snapshot.all("PriorityClass")}
    if snapshot.policy.headrooms and "PriorityClass" in snapshot.lists and PLACEHOLDER_CLASS not in classes:
        message = f"There is no PriorityClass {PLACEHOLDER_CLASS}, so no Headroom can have placeholders."
        fix = "Install the chart without dryRun, which creates it."
        yield Finding("error", "PriorityClassMissing", "Kubernetes", message, fix)


def _fields_of(crd: Json) -> set[str]:
    served = (each for each in crd["spec"]["versions"] if each["served"])
    return {field for each in served for field in _fields_in(each["schema"]["openAPIV3Schema"], "")}


def _fields_in(schema: Json, path: str) -> Iterator[str]:
    """Each field's dotted path, and each value of an enum. The API server drops or refuses all others."""
    yield from (f"{path}={value}" for value in schema.get("enum", ()))
    if "items" in schema:
        yield from _fields_in(schema["items"], path)
    for name, inner in schema.get("properties", {}).items():
        yield (field := f"{path}.{name}".lstrip("."))
        yield from _fields_in(inner, field)
