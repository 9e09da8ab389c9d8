"""Reads a pod's `PodProfile`, which says whether the pod may be moved, and to which nodes."""

import sys
from functools import lru_cache

import orjson

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import EVICT, PREEMPTIBLE, SEAT
from sublet.adapters.cluster.kubernetes.read import constraints
from sublet.adapters.cluster.kubernetes.read.own_pods import Wishes
from sublet.adapters.cluster.kubernetes.write.node_protection import KEEP_NODE, protection_removal
from sublet.controllers.framework.cluster import SYSTEM_CRITICAL, PodProfile
from sublet.controllers.framework.constraints import NODE_NAME, Constraints

MIRROR_POD = "kubernetes.io/config.mirror"

_OPT_OUTS = {EVICT: "false", PREEMPTIBLE: "false", **KEEP_NODE}
_PREFERS_TO_STAY = "descheduler.alpha.kubernetes.io/prefer-no-eviction"


def read_profile(pod: Json, workload: str | None, wishes: Wishes, *, in_system_namespace: bool) -> PodProfile:
    metadata, spec = pod["metadata"], pod["spec"]
    annotations = metadata.get("annotations", {})
    fixed = "is in a system namespace" if in_system_namespace else _why_fixed(workload, annotations, spec)
    # A DaemonSet pins each of its pods to one node, so with their constraints no two could share a profile.
    is_pinned = MIRROR_POD in annotations or (workload or "").startswith("DaemonSet/")
    own = {} if is_pinned else _own_constraints(pod)
    labels, dependencies = metadata.get("labels", {}), constraints.dependency_fields(pod)
    images = [each.get("image", "") for each in (*spec.get("initContainers", ()), *spec["containers"])]
    facts = [workload, spec.get("priority", 0), labels, own, fixed, dependencies, images]
    return _shared(orjson.dumps(facts), wishes)


def read_own_constraints(pod: Json) -> Constraints:
    return constraints.worker_constraints(_own_constraints(pod))


@lru_cache(16384)
def _shared(facts: bytes, wishes: Wishes) -> PodProfile:
    workload, priority, labels, own, fixed, dependencies, images = orjson.loads(facts)
    return PodProfile(
        workload,
        priority,
        labels,
        constraints.worker_constraints(own),
        fixed,
        constraints.read_dependencies(dependencies, labels),
        images=tuple(map(sys.intern, images)),
        **wishes._asdict(),
    )


def _why_fixed(workload: str | None, annotations: Json, spec: Json) -> str | None:
    containers = (*spec["containers"], *spec.get("initContainers", ()))
    opt_out = _opt_out(annotations)
    reasons = {
        "is a static pod": MIRROR_POD in annotations,
        "has no owner to replace it": workload is None,
        "belongs to a DaemonSet": (workload or "").startswith("DaemonSet/"),
        "is system-critical": spec.get("priority", 0) >= SYSTEM_CRITICAL,
        f"has the annotation {opt_out}": opt_out is not None,
        "has local storage": any(
            "hostPath" in volume or "emptyDir" in volume for volume in spec.get("volumes", ())
        ),
        "has a host port": any(port.get("hostPort") for each in containers for port in each.get("ports", ())),
        "has a place that depends on other pods or on claims": constraints.place_depends_on_others(spec),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _opt_out(annotations: Json) -> str | None:
    if _PREFERS_TO_STAY in annotations:
        return _PREFERS_TO_STAY
    sublets_own = protection_removal(annotations)
    opted_out = (name for name, value in _OPT_OUTS.items() if annotations.get(name) == value)
    return next((name for name in opted_out if name not in sublets_own), None)


def _own_constraints(pod: Json) -> Json:
    """Return the pod's scheduling constraints, without the node affinity by which Sublet pinned it."""
    spec, admitted = pod["spec"], SEAT in pod["metadata"].get("annotations", {})
    terms = [_unpinned(term) if admitted else term for term in constraints.node_terms(spec)]
    return {
        "nodeSelector": spec.get("nodeSelector", {}),
        "tolerations": spec.get("tolerations", ()),
        "affinity": {
            "nodeAffinity": {constraints.REQUIRED: {"nodeSelectorTerms": [] if None in terms else terms}}
        },
    }


def _unpinned(term: Json) -> Json | None:
    """Remove the pin, which admission writes last. Return `None` if the term held nothing else."""
    match term.get("matchFields"):
        case [*own, {"key": key, "operator": "In"}] if key == NODE_NAME:
            return term | {"matchFields": own} if own or term.get("matchExpressions") else None
    return term
