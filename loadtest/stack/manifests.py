"""Kubernetes objects for tests and benchmarks, to give to `ControlPlane.create`."""

from collections.abc import Mapping, Sequence
from typing import Any

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import GATE, PLACEHOLDER_CLASS
from sublet.controllers.framework.cluster import PLACEHOLDER_PRIORITY

IGNORES_SIGTERM = "stack.sublet.dev/ignores-sigterm"
"""The stand-in kubelet lets a pod with this annotation use all its grace."""
RUNS = "stack.sublet.dev/runs"
"""The stand-in kubelet really runs the first container's command, for a pod with this annotation."""
DEAD = "stack.sublet.dev/dead"
"""The stand-in kubelet neither starts nor ends pods on a node with this annotation."""
HIDDEN_PODS = "stack.sublet.dev/hidden-pods"
"""A node annotation: how many extra pods the stand-in kubelet counts against the node's pod limit."""

MISSING_IMAGE = "localhost/no-such-image:1"
MISSING_SECRET = "no-such-secret"
ALWAYS_FAILS = ["false"]
FAULTS: dict[str, Json] = {
    "bad image": {"image": MISSING_IMAGE},
    "missing secret": {"envFrom": [{"secretRef": {"name": MISSING_SECRET}}]},
    "missing secret volume": {"volumeMounts": [{"name": "secret", "mountPath": "/secret"}]},
    "crash": {"command": ALWAYS_FAILS},
    "never ready": {"readinessProbe": {"exec": {"command": ALWAYS_FAILS}, "periodSeconds": 1}},
}
"""Container fields that keep a pod from becoming Ready, on the real kubelet and on the stand-in."""

ALLOCATABLE = {"cpu": "100", "memory": "400Gi", "pods": "110"}


def node(
    name: str, allocatable: Mapping[str, str], labels: Mapping[str, str], taints: Sequence[Mapping[str, str]]
) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}},
        "spec": {"taints": [dict(taint) for taint in taints]},
        "status": {
            "capacity": dict(allocatable),
            "allocatable": dict(allocatable),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def template(
    app: str,
    *,
    requests: Mapping[str, str] | None = None,
    gated: bool = False,
    ignores_sigterm: bool = False,
    command: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    fault: str | None = None,
    **spec: Any,
) -> Json:
    """A pod template with the label `app`, which requests one core by default.

    The stand-in kubelet really runs a `command`, with its memory request as the limit. A `fault` is a key of
    FAULTS. Other keywords are fields of the pod's spec.
    """
    requests = dict(requests or {"cpu": "1"})
    # Kubernetes wants a limit for an extended resource, such as a GPU.
    limits = {name: amount for name, amount in requests.items() if "/" in name}
    annotations = {IGNORES_SIGTERM: ""} if ignores_sigterm else {}
    container: Json = {"name": "worker", "image": "worker"}
    if command:
        annotations[RUNS] = ""
        limits |= {name: amount for name, amount in requests.items() if name == "memory"}
        container["command"] = list(command)
    if environment:
        container["env"] = [{"name": name, "value": value} for name, value in environment.items()]
    container["resources"] = {"requests": requests, "limits": limits}
    if fault:
        container |= FAULTS[fault]
    if fault == "missing secret volume":
        secret = {"name": "secret", "secret": {"secretName": MISSING_SECRET}}
        spec["volumes"] = [*spec.get("volumes", ()), secret]
    gates = [*spec.pop("schedulingGates", ()), *([{"name": GATE}] if gated else [])]
    return {
        "metadata": {"labels": {"app": app}, "annotations": annotations},
        "spec": {"containers": [container], "schedulingGates": gates, **spec},
    }


def pod(namespace: str, name: str, **options: Any) -> Json:
    """The options are those of `template`."""
    made = template(name, **options)
    metadata = {"namespace": namespace, "name": name, **made["metadata"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": made["spec"]}


def deployment(namespace: str, name: str, replicas: int = 0, *, gated: bool = True, **options: Any) -> Json:
    """The options are those of `template`."""
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template(name, gated=gated, **options),
        },
    }


def job(namespace: str, name: str, spec: Json | None = None, **options: Any) -> Json:
    """A Job that allows no retry. `spec` has more fields, and the options are those of `template`."""
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "backoffLimit": 0,
            "template": template(name, **{"restartPolicy": "Never", **options}),
            **(spec or {}),
        },
    }


def pod_template(namespace: str, name: str, **options: Any) -> Json:
    """The options are those of `template`."""
    return core_object("PodTemplate", namespace, name, template=template(name, **options))


def core_object(kind: str, namespace: str, name: str, **fields: Any) -> Json:
    """An object of the core API group, such as a ServiceAccount."""
    return {"apiVersion": "v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}, **fields}


def missing_secret(namespace: str) -> Json:
    """The Secret that the "missing secret" faults refer to. Creating it lets those pods start."""
    return core_object("Secret", namespace, MISSING_SECRET)


def placeholder_class() -> Json:
    """The PriorityClass of Sublet's placeholder pods, as the chart renders it."""
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": PLACEHOLDER_CLASS},
        "value": PLACEHOLDER_PRIORITY,
        "preemptionPolicy": "Never",
    }


def disruption_budget(
    namespace: str, name: str, app: str, max_unavailable: int = 0, *, label: str = "app"
) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"maxUnavailable": max_unavailable, "selector": {"matchLabels": {label: app}}},
    }
