"""The simulated scheduler's checks of volumes, host ports and other pods, in kube-scheduler's words.

The scaler predicts the same things with code of its own, so that the simulator can prove it wrong.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from sublet.adapters.cluster.simulated.objects import profile_of
from sublet.controllers.framework.cluster import Node, Pod, VolumeClaim
from sublet.controllers.framework.constraints import Dependencies, TopologyRule, meets_terms

INDEPENDENT = Dependencies()

_SPREAD = "node(s) didn't match pod topology spread constraints"


def rules_of(pod: Pod, kind: str) -> list[TopologyRule]:
    return [rule for rule in profile_of(pod).dependencies.rules if rule.kind == kind]


class Filters:
    """The filter plugins for one pod, over a snapshot of the bound pods."""

    def __init__(
        self,
        pod: Pod,
        nodes: Mapping[str, Node],
        bound: Iterable[tuple[Pod, Node]],
        volumes: Iterable[VolumeClaim],
        in_spread: Callable[[TopologyRule, Node], bool],
    ) -> None:
        """`in_spread` says whether a node counts as part of a spread constraint's domains."""
        self._pod = pod
        self._bound = list(bound)
        self._volumes = list(volumes)
        spread = rules_of(pod, "spread")
        labelled = [node for node in nodes.values() if all(r.topology_key in node.labels for r in spread)]
        self._spread = [
            (rule, self._count(rule, [node for node in labelled if in_spread(rule, node)])) for rule in spread
        ]

    def port_conflict(self, node: Node) -> str | None:
        ports = set(profile_of(self._pod).dependencies.host_ports)
        for other, place in self._bound if ports else ():
            if place.name == node.name and ports.intersection(profile_of(other).dependencies.host_ports):
                return "node(s) didn't have free ports for the requested pod ports"
        return None

    def objection(self, node: Node) -> str | None:
        if not all(meets_terms(each.affinity, node.name, node.labels) for each in self._volumes):
            return "node(s) didn't match PersistentVolume's node affinity"
        if skewed := self._skew(node):
            return skewed
        if not self._meets_affinity(node):
            return "node(s) didn't match pod affinity rules"
        for rule in rules_of(self._pod, "anti-affinity"):
            if any(_counts(rule, other) and _together(rule, node, place) for other, place in self._bound):
                return "node(s) didn't match pod anti-affinity rules"
        for other, place in self._bound:
            for rule in rules_of(other, "anti-affinity"):
                if _counts(rule, self._pod) and _together(rule, node, place):
                    return "node(s) didn't satisfy existing pods anti-affinity rules"
        return None

    def _count(self, rule: TopologyRule, nodes: list[Node]) -> Counter[str]:
        """Count the matching pods in each domain, except terminating ones. An empty selector counts none."""
        domains = {node.name: node.labels[rule.topology_key] for node in nodes}
        counts = Counter(dict.fromkeys(domains.values(), 0))
        for other, place in self._bound if rule.selector else ():
            if place.name in domains and other.killed_at is None and _counts(rule, other):
                counts[domains[place.name]] += 1
        return counts

    def _skew(self, node: Node) -> str | None:
        for rule, counts in self._spread:
            if rule.topology_key not in node.labels:
                return f"{_SPREAD} (missing required label)"
            fewest = min(counts.values()) if len(counts) >= rule.min_domains else 0
            if counts[node.labels[rule.topology_key]] + _counts(rule, self._pod) - fewest > rule.max_skew:
                return _SPREAD
        return None

    def _meets_affinity(self, node: Node) -> bool:
        """The first of a group of pods with affinity to each other may go to any node with the labels."""
        rules = rules_of(self._pod, "affinity")
        if not all(rule.topology_key in node.labels for rule in rules):
            return False
        places = [
            place
            for other, place in self._bound
            if all(_counts(rule, other) for rule in rules)
            and any(rule.topology_key in place.labels for rule in rules)
        ]
        if not places:
            return all(_counts(rule, self._pod) for rule in rules)
        return all(any(_together(rule, node, place) for place in places) for rule in rules)


def _counts(rule: TopologyRule, pod: Pod) -> bool:
    return rule.counts(pod.namespace, profile_of(pod).labels)


def _together(rule: TopologyRule, one: Node, other: Node) -> bool:
    domain = one.labels.get(rule.topology_key)
    return domain is not None and domain == other.labels.get(rule.topology_key)
