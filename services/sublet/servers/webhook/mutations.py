"""Builds the JSON patches that the webhook applies to pods, Deployments, Scales and heartbeat Leases."""

from dataclasses import dataclass, field

from sublet.adapters.cluster.kubernetes import names
from sublet.adapters.cluster.kubernetes.deployments.strategy import safe_strategy
from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.http.patches import setting_metadata
from sublet.adapters.cluster.kubernetes.read.objects import (
    TEMPLATE_HASH,
    controller_of,
    has_gate,
    other_gates,
)


@dataclass
class Mutation:
    patch: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """kubectl shows these to whoever made the request."""

    def add(self, patch: list[Json], *warnings: str) -> None:
        self.patch += patch
        self.warnings += warnings

    def extend(self, other: "Mutation") -> None:
        self.add(other.patch, *other.warnings)


def deployment_of_new_pod(pod: Json) -> str | None:
    """Return the name of the Deployment that owns a new pod, unless the pod cannot be given the gate."""
    owner, template_hash = (
        controller_of(pod["metadata"]),
        pod["metadata"].get("labels", {}).get(TEMPLATE_HASH),
    )
    # The API server would refuse a pod that has both a node and a gate, or the same gate twice.
    if owner.get("kind") != "ReplicaSet" or pod["spec"].get("nodeName") or has_gate(pod["spec"]):
        return None
    name, _, suffix = owner["name"].rpartition("-")
    return name if name and suffix == template_hash else None


def is_gated_by_webhook(deployment: Json) -> bool:
    labels = deployment["metadata"].get("labels", {})
    return labels.get(names.GATED_BY) == "webhook" and names.RELEASED not in labels


def add_gate(pod: Json) -> Mutation:
    gates = [*other_gates(pod["spec"]), {"name": names.GATE}]
    return Mutation([{"op": "add", "path": "/spec/schedulingGates", "value": gates}])


def guard_deployment(old: Json, new: Json) -> Mutation:
    """Keep an update of a Deployment from deleting busy workers, and from dropping Sublet's labels."""
    labels = new["metadata"].get("labels", {})
    if (
        not is_gated_by_webhook(old)
        or names.RELEASED in labels
        or labels.get(names.GATED_BY, "webhook") != "webhook"
    ):
        return Mutation()
    mutation = Mutation(setting_metadata(new, "labels", _dropped(old, new, "labels", names.OWNERS_LABELS)))
    if strategy := safe_strategy(new):
        mutation.add(strategy, "Sublet keeps maxUnavailable at 0, so that a rollout ends no busy worker.")
    else:
        mutation.add(
            setting_metadata(
                new, "annotations", _dropped(old, new, "annotations", (names.ORIGINAL_STRATEGY,))
            )
        )
    mutation.extend(keep_replicas(old, new))
    # A manifest that still has the gate would start a rollout. Sublet adds the gate only during a pause.
    before, after = (each["spec"]["template"]["spec"] for each in (old, new))
    if has_gate(after) and not (has_gate(before) or old["spec"].get("paused")):
        ungating = {"op": "add", "path": "/spec/template/spec/schedulingGates", "value": other_gates(after)}
        mutation.add(
            [ungating], f"Sublet's webhook adds the gate {names.GATE} to pods. Take it out of the template."
        )
    return mutation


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


def _dropped(old: Json, new: Json, part: str, keys: tuple[str, ...]) -> dict[str, str]:
    before, after = old["metadata"].get(part, {}), new["metadata"].get(part, {})
    return {key: before[key] for key in keys if key in before and key not in after}
