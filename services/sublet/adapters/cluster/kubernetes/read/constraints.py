"""Reads what limits where a pod can run: selectors, affinity, tolerations, spread, claims and host ports."""

from collections.abc import Iterable, Iterator, Mapping

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.controllers.framework.constraints import (
    Constraints,
    Dependencies,
    LabelSelector,
    NodeTerms,
    Requirement,
    Toleration,
    TopologyRule,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
CONDITION_TAINTS = {f"node.kubernetes.io/{name}" for name in ("unschedulable", "not-ready", "unreachable")}
"""Taints that only repeat, a moment later, what `Node.cordoned` and `Node.down_since` already report."""
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_NOTHING: LabelSelector = (Requirement("", "In"),)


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


def node_preferences(spec: Json) -> list[Json]:
    return spec.get("affinity", {}).get("nodeAffinity", {}).get(PREFERRED) or []


def place_depends_on_others(spec: Json) -> bool:
    """Whether other pods or volumes limit the pod's nodes. Such a pod is pinned only with `nowhere_else`."""
    affinity, spread = spec.get("affinity", {}), spec.get("topologySpreadConstraints", ())
    return (
        any(affinity.get(kind, {}).get(REQUIRED) for kind in ("podAffinity", "podAntiAffinity"))
        or any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spread)
        or any("persistentVolumeClaim" in each or "ephemeral" in each for each in spec.get("volumes", ()))
        or bool(spec.get("resourceClaims"))
    )


def dependency_fields(pod: Json) -> Json:
    """Extract the fields that `read_dependencies` needs. They are equal for all pods of one template."""
    spec = pod["spec"]
    affinity, volumes = spec.get("affinity", {}), spec.get("volumes", ())
    sidecars = (each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always")
    fields = {
        "claims": [v["persistentVolumeClaim"]["claimName"] for v in volumes if "persistentVolumeClaim" in v],
        "affinity": affinity.get("podAffinity", {}).get(REQUIRED),
        "anti-affinity": affinity.get("podAntiAffinity", {}).get(REQUIRED),
        "spread": [
            each
            for each in spec.get("topologySpreadConstraints", ())
            if each["whenUnsatisfiable"] == "DoNotSchedule"
        ],
        "ports": [
            f"{port.get('protocol', 'TCP')}/{port['hostPort']}"
            for container in (*spec["containers"], *sidecars)
            for port in container.get("ports", ())
            if port.get("hostPort")
        ],
        "opaque": bool(spec.get("resourceClaims")) or any("ephemeral" in each for each in volumes),
    }
    present = {name: value for name, value in fields.items() if value}
    return present and present | {"namespace": pod["metadata"]["namespace"]}


def read_dependencies(fields: Json, labels: Mapping[str, str]) -> Dependencies:
    terms = (*fields.get("affinity", ()), *fields.get("anti-affinity", ()))
    return Dependencies(
        claims=tuple(fields.get("claims", ())),
        rules=tuple(_rules(fields, labels)),
        host_ports=tuple(fields.get("ports", ())),
        # Sublet does not watch namespaces, so it cannot tell which of them have a label.
        opaque=fields.get("opaque", False) or any(map(_selects_namespaces_by_label, terms)),
    )


def read_selector(selector: Json | None) -> LabelSelector:
    """An empty selector matches everything, and a missing one nothing."""
    if selector is None:
        return _NOTHING
    return (
        *(Requirement(key, "In", (value,)) for key, value in selector.get("matchLabels", {}).items()),
        *map(read_requirement, selector.get("matchExpressions", ())),
    )


def _rules(fields: Json, labels: Mapping[str, str]) -> Iterator[TopologyRule]:
    for kind in ("affinity", "anti-affinity"):
        for term in fields.get(kind, ()):
            namespaces = _namespaces(term, fields["namespace"])
            yield TopologyRule(kind, term["topologyKey"], _pod_selector(term, labels), namespaces)
    for constraint in fields.get("spread", ()):
        yield TopologyRule(
            "spread",
            constraint["topologyKey"],
            # In a spread constraint, the scheduler counts no pod for an empty selector.
            _pod_selector(constraint, labels) or _NOTHING,
            (fields["namespace"],),
            max_skew=constraint["maxSkew"],
            min_domains=constraint.get("minDomains", 1),
            honors_node_affinity=constraint.get("nodeAffinityPolicy") != "Ignore",
            honors_taints=constraint.get("nodeTaintsPolicy") == "Honor",
        )


def _pod_selector(term: Json, labels: Mapping[str, str]) -> LabelSelector:
    """Newer API servers have already merged the label keys into the selector, so duplicates are dropped."""
    own_values = (
        Requirement(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in term.get(field, ())
        if key in labels
    )
    return tuple(dict.fromkeys([*read_selector(term.get("labelSelector")), *own_values]))


def _namespaces(term: Json, own: str) -> tuple[str, ...] | None:
    listed = term.get("namespaces", ())
    if "namespaceSelector" not in term:
        return tuple(listed) or (own,)
    match read_selector(term["namespaceSelector"]):
        case (Requirement(key, "In", names),) if key == _NAMESPACE_NAME:
            return (*listed, *names)
    return None


def _selects_namespaces_by_label(term: Json) -> bool:
    return bool(term.get("namespaceSelector")) and _namespaces(term, "") is None
