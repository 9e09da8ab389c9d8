"""Reads a pod spec's node selector, node affinity and tolerations."""

from collections.abc import Iterable

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.controllers.framework.constraints import Constraints, NodeTerms, Requirement, Toleration

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CONDITION_TAINTS = {f"node.kubernetes.io/{name}" for name in ("unschedulable", "not-ready", "unreachable")}
"""Taints that only repeat, a moment later, what `Node.cordoned` and `Node.down_since` already report."""


def read_constraints(spec: Json) -> Constraints:
    return Constraints(
        node_selector=spec.get("nodeSelector", {}),
        affinity=read_terms(node_terms(spec)),
        tolerations=tuple(
            Toleration(
                each.get("key", ""),
                None if each.get("operator") == "Exists" else each.get("value", ""),
                each.get("effect", ""),
            )
            for each in spec.get("tolerations", ())
        ),
    )


def worker_constraints(spec: Json) -> Constraints:
    """Leaves out the tolerations of `CONDITION_TAINTS`, which admission adds to every pod."""
    tolerations = [each for each in spec.get("tolerations", ()) if each.get("key") not in CONDITION_TAINTS]
    return read_constraints(spec | {"tolerations": tolerations})


def read_terms(terms: Iterable[Json]) -> NodeTerms:
    return tuple(
        tuple(map(read_requirement, (*term.get("matchExpressions", ()), *term.get("matchFields", ()))))
        for term in terms
    )


def read_requirement(requirement: Json) -> Requirement:
    return Requirement(requirement["key"], requirement["operator"], tuple(requirement.get("values", ())))


def written_toleration(toleration: Toleration) -> Json:
    operator = "Exists" if toleration.value is None else "Equal"
    return {
        "key": toleration.key,
        "operator": operator,
        "value": toleration.value,
        "effect": toleration.effect,
    }


def node_terms(spec: Json) -> list[Json]:
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    return required.get("nodeSelectorTerms") or []


def place_depends_on_others(spec: Json) -> bool:
    """Whether other pods or volumes limit the pod's nodes. Such a pod is pinned only with `nowhere_else`."""
    affinity, spread = spec.get("affinity", {}), spec.get("topologySpreadConstraints", ())
    return (
        any(affinity.get(kind, {}).get(REQUIRED) for kind in ("podAffinity", "podAntiAffinity"))
        or any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spread)
        or any("persistentVolumeClaim" in each or "ephemeral" in each for each in spec.get("volumes", ()))
        or bool(spec.get("resourceClaims"))
    )
