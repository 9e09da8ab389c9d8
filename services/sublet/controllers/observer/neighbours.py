"""The pods that are neither workers nor placeholders, and what they leave of each node."""

import heapq
from collections import Counter, defaultdict
from dataclasses import replace

from sublet.api.policy import key_of
from sublet.controllers.framework.cluster import Node, Pod

LODGERS_NAMED = 3


class Neighbours:
    def __init__(self) -> None:
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._residents: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._lodgers: defaultdict[str, set[str]] = defaultdict(set)

    def count(self, pod: Pod, node: str, *, present: bool) -> None:
        used, lodgers = self._used[node], self._lodgers[node]
        (used.update if present else used.subtract)(pod.requests)
        if pod.resident:
            (self._residents[node].update if present else self._residents[node].subtract)(pod.requests)
        else:
            (lodgers.add if present else lodgers.discard)(key_of(pod.namespace, pod.name))
        if not (lodgers or any(used.values())):
            del self._used[node], self._lodgers[node]
            self._residents.pop(node, None)

    def room_on(self, node: Node) -> Node:
        if (used := self._used.get(node.name)) is None:
            return node
        taken = {name: min(total, used[name]) for name, total in node.allocatable.items() if used[name]}
        return replace(
            node,
            allocatable={name: total - taken.get(name, 0) for name, total in node.allocatable.items()},
            taken=taken,
            residents=dict(+self._residents[node.name]),
            lodgers=tuple(heapq.nsmallest(LODGERS_NAMED, self._lodgers[node.name])),
        )
