"""Builds the patch that lifts a pod's scheduling gate and pins the pod to its seat's node."""

from dataclasses import replace

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import DELETION_COST, SEAT, TRACEPARENT
from sublet.adapters.cluster.kubernetes.read import constraints
from sublet.adapters.cluster.kubernetes.read.objects import other_gates
from sublet.controllers.framework.cluster import Admit, CreateJob
from sublet.controllers.framework.constraints import NODE_NAME

_HIGHEST_COST = 2**31 - 1
_HIGHEST_WEIGHT = 100


def admission_patch(call: Admit, pod: Json) -> Json:
    spec: Json = {"schedulingGates": other_gates(pod["spec"]) or None}
    affinity: Json = {}
    if call.prefers_node and call.node:
        seats_node = {
            "weight": _HIGHEST_WEIGHT,
            "preference": {"matchFields": [_one_of(NODE_NAME, call.node)]},
        }
        affinity[constraints.PREFERRED] = [*constraints.node_preferences(pod["spec"]), seats_node]
    if terms := narrowed_terms(replace(call, node=None) if call.prefers_node else call, pod["spec"]):
        affinity[constraints.REQUIRED] = {"nodeSelectorTerms": terms}
    if affinity:
        spec["affinity"] = {"nodeAffinity": affinity}
    if call.tolerations:
        spec["tolerations"] = widened_tolerations(call, pod["spec"])
    # Until the pod is bound, only its deletion cost makes a shrinking ReplicaSet prefer the gated pods.
    siblings_cost = int(pod["metadata"].get("annotations", {}).get(DELETION_COST, 0))
    cost = min(max(siblings_cost, 0) + 1, _HIGHEST_COST)
    annotations = {SEAT: call.seat, TRACEPARENT: call.traceparent, DELETION_COST: str(cost)}
    return {"metadata": {"annotations": annotations}, "spec": spec}


def narrowed_terms(call: Admit | CreateJob, spec: Json) -> list[Json]:
    """Add the pin and the labels to the node affinity. In `nodeSelector`, a clashing label is an error."""
    labels = [_one_of(label, value) for label, value in call.node_selector]
    pinned = call.nowhere_else or not constraints.place_depends_on_others(spec)
    fields = [_one_of(NODE_NAME, call.node)] if call.node and pinned else []
    if not labels and not fields:
        return []

    def narrowed(term: Json) -> Json:
        parts = {"matchExpressions": labels, "matchFields": fields}
        # Karpenter boots no node for a pod with `matchFields`, so only a pinned one gets any.
        return term | {name: [*term.get(name, ()), *added] for name, added in parts.items() if added}

    # An empty term matches no node, so adding to it would widen it.
    return [term and narrowed(term) for term in constraints.node_terms(spec)] or [narrowed({})]


def widened_tolerations(call: Admit | CreateJob, spec: Json) -> list[Json]:
    """Append the call's tolerations. Kubernetes allows only additions to a pod's tolerations."""
    return [*spec.get("tolerations", ()), *map(constraints.written_toleration, call.tolerations)]


def _one_of(key: str, value: str) -> Json:
    return {"key": key, "operator": "In", "values": [value]}
