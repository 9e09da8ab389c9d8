"""What `node-metric` events have said of each node."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import islice

from sublet.api.events import CLOCK_SKEW_S, NodeMetric
from sublet.controllers.framework.controller import FRESH_FOR_S
from sublet.controllers.framework.store import Store

MOST_READINGS = 200
"""Of one node's usage, and again of its values. The oldest make way."""
MOST_STRANGERS = 1000
"""Nodes that have readings but are not in the cluster: a reading can come before its node is seen."""

Reading = tuple[float, float]
"""An amount, and until when it is fresh. A stale one is kept, to tell it from one that was never taken."""


@dataclass(slots=True)
class Gauges:
    usage: dict[str, Reading] = field(default_factory=dict)
    values: dict[str, Reading] = field(default_factory=dict)


class Readings:
    def __init__(self, store: Store) -> None:
        self.of = store.table("readings", Gauges)
        self._strangers: dict[str, None] = {}

    def take(self, metric: NodeMetric, taken_at: float, time: float) -> None:
        """A reading from the future would hide those that follow it, and outlive its truth."""
        if taken_at > time + CLOCK_SKEW_S:
            return
        gauges, until = self.of.get(metric.node) or Gauges(), min(taken_at, time) + FRESH_FOR_S
        for readings, amounts in ((gauges.usage, metric.usage), (gauges.values, metric.values)):
            for name, amount in amounts.items():
                if name not in readings or readings[name][1] <= until:
                    readings[name] = (float(amount), until)
            if len(readings) > MOST_READINGS:
                for name in sorted(readings, key=lambda name: readings[name][1])[:-MOST_READINGS]:
                    del readings[name]
        self.of[metric.node] = gauges

    def prune(self, names: Iterable[str], nodes: Container[str]) -> None:
        """Look at these names again, and forget the strangers that have been so for longest."""
        for name in names:
            if name in nodes:
                self._strangers.pop(name, None)
            elif name in self.of:
                self._strangers[name] = None
        for name in list(islice(self._strangers, max(0, len(self._strangers) - MOST_STRANGERS))):
            del self._strangers[name], self.of[name]
