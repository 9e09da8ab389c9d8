"""What a pod's spec says of where it may run."""

from sublet.cluster.constraints import Constraints, Requirement, Toleration
from sublet.cluster.kubernetes.connection import Json

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def read_constraints(spec: Json) -> Constraints:
    return Constraints(
        node_selector=spec.get("nodeSelector", {}),
        affinity=tuple(
            tuple(
                Requirement(each["key"], each["operator"], tuple(each.get("values", ())))
                for each in (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
            )
            for term in node_terms(spec)
        ),
        tolerations=tuple(
            Toleration(
                each.get("key", ""),
                None if each.get("operator") == "Exists" else each.get("value", ""),
                each.get("effect", ""),
            )
            for each in spec.get("tolerations", ())
        ),
    )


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
    """Sublet does not model these, so the node that it chose may be one where the pod can never run."""
    affinity, spread = spec.get("affinity", {}), spec.get("topologySpreadConstraints", ())
    return (
        any(affinity.get(kind, {}).get(REQUIRED) for kind in ("podAffinity", "podAntiAffinity"))
        or any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spread)
        or any("persistentVolumeClaim" in each or "ephemeral" in each for each in spec.get("volumes", ()))
        or bool(spec.get("resourceClaims"))
    )
