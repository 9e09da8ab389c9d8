"""Builds the JSON patches that the webhook applies to pods, Deployments, Scales and heartbeat Leases."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sublet.adapters.cluster.kubernetes import names
from sublet.adapters.cluster.kubernetes.deployments.gate import gate_patch
from sublet.adapters.cluster.kubernetes.deployments.strategy import safe_strategy
from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.http.patches import MetadataField, setting_metadata
from sublet.adapters.cluster.kubernetes.read.objects import gates_with_own, has_gate, owning_deployment


@dataclass
class Mutation:
    patch: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """kubectl shows these to whoever made the request."""


def deployment_of_new_pod(pod: Json) -> str | None:
    """Return the name of the Deployment that owns a new pod, unless the pod cannot be given the gate."""
    return owning_deployment(pod["metadata"]) or None if can_be_gated(pod) else None


def can_be_gated(pod: Json) -> bool:
    """The API server would refuse a pod that has both a node and a gate, or the same gate twice."""
    return not (pod["spec"].get("nodeName") or has_gate(pod["spec"]))


def is_gated_by_webhook(deployment: Json) -> bool:
    labels = deployment["metadata"].get("labels", {})
    return labels.get(names.GATED_BY) == "webhook" and names.RELEASED not in labels


def add_gate(pod: Json) -> Mutation:
    return Mutation([{"op": "add", "path": "/spec/schedulingGates", "value": gates_with_own(pod["spec"])}])


def guard_deployment(old: Json, new: Json) -> Mutation:
    """Keep an update of a Deployment from deleting busy workers, and from dropping Sublet's labels."""
    labels = new["metadata"].get("labels", {})
    if (
        not is_gated_by_webhook(old)
        or names.RELEASED in labels
        or labels.get(names.GATED_BY, "webhook") != "webhook"
    ):
        return Mutation()
    patch = _restore_dropped(old, new, "labels", names.OWNERS_LABELS)
    warnings = []
    if strategy := safe_strategy(new):
        warnings.append("Sublet keeps maxUnavailable at 0, so that a rollout ends no busy worker.")
    patch += strategy or _restore_dropped(old, new, "annotations", [names.ORIGINAL_STRATEGY])
    replicas = keep_replicas(old, new)
    patch += replicas.patch
    warnings += replicas.warnings
    # A manifest that still has the gate would start a rollout. Sublet adds the gate only during a pause.
    before, after = (each["spec"]["template"]["spec"] for each in (old, new))
    if has_gate(after) and not (has_gate(before) or old["spec"].get("paused")):
        patch += gate_patch(new, gated=False)
        warnings.append(f"Sublet's webhook adds the gate {names.GATE} to pods. Take it out of the template.")
    return Mutation(patch, warnings)


def keep_replicas(old: Json, new: Json) -> Mutation:
    """Undo a scale-down of a Deployment or its Scale: a ReplicaSet cannot tell which pods are busy."""
    if new["spec"].get("replicas", 0) >= (replicas := old["spec"].get("replicas", 0)):
        return Mutation()
    warning = (
        f"Sublet keeps replicas at {replicas} for busy workers. Set maxReplicas, or use `sublet release`."
    )
    return Mutation([{"op": "add", "path": "/spec/replicas", "value": replicas}], [warning])


def stamp_lease(lease: Json) -> Mutation:
    return Mutation(
        setting_metadata(lease, "annotations", {names.SEEN_BY_WEBHOOK: lease["spec"]["renewTime"]})
    )


def _restore_dropped(old: Json, new: Json, part: MetadataField, keys: Iterable[str]) -> list[Json]:
    before, after = old["metadata"].get(part, {}), new["metadata"].get(part, {})
    return setting_metadata(new, part, {key: before[key] for key in keys if key in before.keys() - after})
