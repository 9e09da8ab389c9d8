"""Stores the latest readings of each node from `node-metric` events, in bounded space."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import islice

from sublet.api.events import CLOCK_SKEW_S, NodeMetric
from sublet.controllers.framework.controller import FRESH_FOR_S
from sublet.controllers.framework.store import Store

MAX_READINGS = 200
"""The limit on one node's `usage` entries, and on its `values`. The oldest are dropped."""
MAX_UNKNOWN_NODES = 1000
"""The limit on nodes that have readings but are not in the cluster. A reading can precede its node."""

StoredReading = tuple[float, float]
"""An amount, and when it goes stale. A stale reading is kept, to tell it from one that was never taken."""


@dataclass(slots=True)
class StoredMetrics:
    usage: dict[str, StoredReading] = field(default_factory=dict)
    values: dict[str, StoredReading] = field(default_factory=dict)


class MetricStore:
    def __init__(self, store: Store) -> None:
        self.by_node = store.table("readings", StoredMetrics)
        self._unknown_nodes: dict[str, None] = {}

    def add(self, metric: NodeMetric, taken_at: float, time: float) -> None:
        """Store a metric, unless it is from the future: it would mask later ones and stay fresh too long."""
        if taken_at > time + CLOCK_SKEW_S:
            return
        metrics = self.by_node.get(metric.node) or StoredMetrics()
        until = min(taken_at, time) + FRESH_FOR_S
        for readings, amounts in ((metrics.usage, metric.usage), (metrics.values, metric.values)):
            for name, amount in amounts.items():
                if name not in readings or readings[name][1] <= until:
                    readings[name] = (float(amount), until)
            if len(readings) > MAX_READINGS:
                for name in sorted(readings, key=lambda name: readings[name][1])[:-MAX_READINGS]:
                    del readings[name]
        self.by_node[metric.node] = metrics

    def prune(self, names: Iterable[str], nodes: Container[str]) -> None:
        """Note which of `names` are not in the cluster, and drop the oldest such nodes beyond the limit."""
        for name in names:
            if name in nodes:
                self._unknown_nodes.pop(name, None)
            elif name in self.by_node:
                self._unknown_nodes[name] = None
        for name in list(islice(self._unknown_nodes, max(0, len(self._unknown_nodes) - MAX_UNKNOWN_NODES))):
            del self._unknown_nodes[name], self.by_node[name]
