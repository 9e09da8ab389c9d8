"""Adds up the requests of the pods that are neither workers nor placeholders, to deduct them from nodes."""

import heapq
from collections import Counter, defaultdict
from dataclasses import replace

from sublet.api.policy import key_of
from sublet.controllers.framework.cluster import Node, Pod

BLOCKING_PODS_NAMED = 3


class OtherPods:
    def __init__(self) -> None:
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._residents: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._blocking_pods: defaultdict[str, set[str]] = defaultdict(set)

    def count(self, pod: Pod, node: str, *, present: bool) -> None:
        used, blocking_pods = self._used[node], self._blocking_pods[node]
        (used.update if present else used.subtract)(pod.requests)
        if pod.resident:
            (self._residents[node].update if present else self._residents[node].subtract)(pod.requests)
        else:
            (blocking_pods.add if present else blocking_pods.discard)(key_of(pod.namespace, pod.name))
        if not (blocking_pods or any(used.values())):
            del self._used[node], self._blocking_pods[node]
            self._residents.pop(node, None)

    def deducted_from(self, node: Node) -> Node:
        if (used := self._used.get(node.name)) is None:
            return node
        taken = {name: min(total, used[name]) for name, total in node.allocatable.items() if used[name]}
        return replace(
            node,
            allocatable={name: total - taken.get(name, 0) for name, total in node.allocatable.items()},
            taken=taken,
            residents=dict(+self._residents[node.name]),
            blocking_pods=tuple(heapq.nsmallest(BLOCKING_PODS_NAMED, self._blocking_pods[node.name])),
        )
