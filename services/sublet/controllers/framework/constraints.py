"""Kubernetes' scheduling constraints: node selectors, node affinity, taints and topology rules."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

NODE_NAME = "metadata.name"
"""The key of a `Requirement` on the node's name instead of a label."""
TOKEN = "sublet.dev/token"
"""The label and the taint of a node that runs only tasks with this token."""
STATUS_TAINT_PREFIX = "status-taint.cluster-autoscaler.kubernetes.io/"
"""Cluster Autoscaler copies a node to predict its group's next one, and drops such taints from the copy."""
LOCK = f"{STATUS_TAINT_PREFIX}sublet-hold"
"""The taint of a node that is locked for one task."""
FORMER_LOCK = "sublet.dev/hold"
"""The key that an earlier version used for `LOCK`. It counts until the actuator has replaced it."""
FULL = f"{STATUS_TAINT_PREFIX}sublet-full"
"""The taint of a node whose kubelet has recently rejected a pod with `OutOfpods`."""
OWN_TAINTS = (LOCK, FORMER_LOCK, FULL)
"""Sublet adds and removes these taints itself, so they say nothing about which pools a node suits."""
CORDON = "node.kubernetes.io/unschedulable"
NOT_READY = "node.kubernetes.io/not-ready"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class Toleration:
    """An empty key or effect matches any, and so does a value of `None` (the operator `Exists`)."""

    key: str = ""
    value: str | None = None
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds_for(self, value: str | None) -> bool:
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


LabelSelector = tuple[Requirement, ...]
"""Every requirement must hold, so an empty selector matches everything."""
NodeTerms = tuple[tuple[Requirement, ...], ...]
"""Required node affinity: if there are terms, every requirement of one of them must hold."""


@dataclass(frozen=True, slots=True)
class Constraints:
    node_selector: Mapping[str, str] = field(default_factory=dict)
    affinity: NodeTerms = ()
    tolerations: tuple[Toleration, ...] = ()

    def allow(self, name: str, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
        return self.select(name, labels) and self.tolerate(taints)

    def select(self, name: str, labels: Mapping[str, str]) -> bool:
        return selects(self.node_selector, labels) and meets_terms(self.affinity, name, labels)

    def tolerate(self, taints: Iterable[Taint]) -> bool:
        return all(any(each.tolerates(taint) for each in self.tolerations) for taint in taints)


@dataclass(frozen=True, slots=True)
class TopologyRule:
    """A required pod affinity or anti-affinity term, or a `DoNotSchedule` topology spread constraint."""

    kind: Literal["affinity", "anti-affinity", "spread"]
    topology_key: str
    selector: LabelSelector
    """The selector includes the pod's own values for `matchLabelKeys` and `mismatchLabelKeys`."""
    namespaces: tuple[str, ...] | None
    """The namespaces of the pods that the rule counts. `None` means every namespace."""
    max_skew: int = 1
    min_domains: int = 1
    honors_node_affinity: bool = True
    honors_taints: bool = False
    """The last four fields apply only to `spread`."""

    def counts(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and matches(self.selector, labels)


@dataclass(frozen=True, slots=True)
class Dependencies:
    """The scheduling constraints of a pod that depend on other pods or on volumes."""

    claims: tuple[str, ...] = ()
    """The names of the pod's PersistentVolumeClaims."""
    rules: tuple[TopologyRule, ...] = ()
    host_ports: tuple[str, ...] = ()
    """Each is written like `TCP/8080`."""
    opaque: bool = False
    """Whether Sublet cannot predict the pod's node, as with ephemeral volumes and resource claims."""


def matches(selector: LabelSelector, labels: Mapping[str, str]) -> bool:
    return all(each.holds_for(labels.get(each.key)) for each in selector)


def meets_terms(terms: NodeTerms, name: str, labels: Mapping[str, str]) -> bool:
    def holds(term: tuple[Requirement, ...]) -> bool:
        return bool(term) and all(
            r.holds_for(name if r.key == NODE_NAME else labels.get(r.key)) for r in term
        )

    return not terms or any(map(holds, terms))


def selects(selector: Mapping[str, str], labels: Mapping[str, str]) -> bool:
    return selector.items() <= labels.items()
