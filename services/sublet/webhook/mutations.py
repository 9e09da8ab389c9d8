"""What the webhook changes in an object that is being admitted, as JSON patches."""

from sublet.cluster.kubernetes.connection import Json
from sublet.cluster.kubernetes.names import (
    GATE,
    GATED_BY,
    ORIGINAL_STRATEGY,
    OWNERS_LABELS,
    RELEASED,
    SEEN_BY_WEBHOOK,
)
from sublet.cluster.kubernetes.patches import setting_metadata
from sublet.cluster.kubernetes.reading import TEMPLATE_HASH, controller_of, has_gate, other_gates
from sublet.cluster.kubernetes.strategy import safe_strategy


def deployment_to_ask(pod: Json) -> str | None:
    """The name of the Deployment that says whether a new pod gets the gate, if it could have one."""
    owner, template_hash = (
        controller_of(pod["metadata"]),
        pod["metadata"].get("labels", {}).get(TEMPLATE_HASH),
    )
    # The API server would refuse a pod that has both a node and a gate, or the same gate twice.
    if owner.get("kind") != "ReplicaSet" or pod["spec"].get("nodeName") or has_gate(pod["spec"]):
        return None
    name, _, suffix = owner["name"].rpartition("-")
    return name if name and suffix == template_hash else None


def is_webhooks(deployment: Json) -> bool:
    labels = deployment["metadata"].get("labels", {})
    return labels.get(GATED_BY) == "webhook" and RELEASED not in labels


def gating(pod: Json) -> list[Json]:
    gates = [*other_gates(pod["spec"]), {"name": GATE}]
    return [{"op": "add", "path": "/spec/schedulingGates", "value": gates}]


def guarding(old: Json, new: Json) -> list[Json]:
    """Keeps Sublet's hold on a Deployment through an update, which may itself start a rollout."""
    labels = new["metadata"].get("labels", {})
    if not is_webhooks(old) or RELEASED in labels or labels.get(GATED_BY, "webhook") != "webhook":
        return []
    template = new["spec"]["template"]["spec"]
    # A manifest that still has the gate would start a rollout. Sublet adds it only behind a pause.
    is_regated = has_gate(template) and not (
        has_gate(old["spec"]["template"]["spec"]) or old["spec"].get("paused")
    )
    ungating = {"op": "add", "path": "/spec/template/spec/schedulingGates", "value": other_gates(template)}
    return [
        *setting_metadata(new, "labels", _dropped(old, new, "labels", OWNERS_LABELS)),
        *(
            safe_strategy(new)
            or setting_metadata(new, "annotations", _dropped(old, new, "annotations", (ORIGINAL_STRATEGY,)))
        ),
        *([ungating] if is_regated else []),
    ]


def stamping(lease: Json) -> list[Json]:
    return setting_metadata(lease, "annotations", {SEEN_BY_WEBHOOK: lease["spec"]["renewTime"]})


def _dropped(old: Json, new: Json, field: str, keys: tuple[str, ...]) -> dict[str, str]:
    before, after = old["metadata"].get(field, {}), new["metadata"].get(field, {})
    return {key: before[key] for key in keys if key in before and key not in after}
