"""Runs one trial: past arrivals become plain pods on the simulated cluster, under its node autoscaler.

No controller runs, because the pods have no tenant and a Headroom with no schedule never changes.
"""

import math
import statistics
from collections.abc import Sequence

from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.adapters.files.arrivals import Arrival
from sublet.controllers.framework.cluster import KeepPlaceholders, Node, Placeholders, Pod
from sublet.controllers.framework.constraints import Constraints
from sublet.controllers.framework.controller import Now, earliest
from sublet.controllers.framework.resources import ONE, thousandths
from sublet.controllers.framework.timers import Timers
from sublet.controllers.warmer.sizing import PlaceholderSizer
from sublet.simulation.estimate.model import EstimateOptions, Trial
from sublet.simulation.node_autoscaler import NodeAutoscaler, node_of

_NAMESPACE = "past"
_HEADROOM = "spare"


class _ArrivingPods:
    """Creates a pod for each arrival, and deletes the pod once it has been ready for its duration."""

    def __init__(self, cluster: SimulatedCluster, arrivals: Sequence[Arrival]) -> None:
        self.waits_s: list[float] = []
        self.last_end = 0.0
        self._cluster = cluster
        self._future = list(reversed(arrivals))
        self._unbound: dict[str, Arrival] = {}
        self._ends = Timers[str]()

    def next_time(self) -> float | None:
        return earliest([self._ends.next_due(), self._future[-1].time if self._future else None])

    def advance(self, time: float) -> None:
        for key in self._ends.pop_due(time):
            self.last_end = time
            self._cluster.kill(key, time)
        while self._future and self._future[-1].time <= time:
            name = str(len(self._future))
            arrival = self._future.pop()
            self._unbound[f"{_NAMESPACE}/{name}"] = arrival
            requests = thousandths(arrival.requests) | {"pods": ONE}
            self._cluster.put_pod(Pod(_NAMESPACE, name, name, requests), time)

    def note_bindings(self, time: float) -> None:
        """Readiness follows a binding by a fixed time, so the cluster's own timers need not run."""
        ready_at = time + self._cluster.pod_start_s
        while delta := self._cluster.changes():
            for key, pod in delta.pods.items():
                if pod and pod.node and (arrival := self._unbound.pop(key, None)):
                    self.waits_s.append(round(ready_at - arrival.time, 3))
                    self._ends.set(key, ready_at + arrival.duration)


def run_trial(
    arrivals: Sequence[Arrival], options: EstimateOptions, spare_nodes: int, min_nodes: int
) -> Trial:
    """Spare nodes are up by the first arrival. Node-hours count from then until the node pool settles."""
    group = options.nodes.model_copy(update={"min": min_nodes})
    start = -options.nodes.startup
    cluster = SimulatedCluster(options.pod_start_s)
    nodes = NodeAutoscaler(cluster, [group], start)
    pods = _ArrivingPods(cluster, arrivals)
    cluster.apply(KeepPlaceholders(_HEADROOM, _placeholders(node_of(group, 1), spare_nodes)), start)
    nodes.advance(start)
    hours_before = nodes.summary(0)[0].node_hours

    settled_at = 0.0
    while (time := earliest([pods.next_time(), nodes.next_time()])) is not None:
        if nodes.next_time() == time:
            nodes.advance(time)
        pods.advance(time)
        nodes.advance(time)
        pods.note_bindings(time)
        settled_at = max(time, pods.last_end + group.empty_for)

    (used,) = nodes.summary(settled_at)
    waits_s = sorted(pods.waits_s)
    return Trial(
        spare_nodes,
        min_nodes,
        median_wait_s=statistics.median(waits_s),
        p95_wait_s=waits_s[math.ceil(0.95 * len(waits_s)) - 1],
        past_timeout=sum(wait_s > options.timeout_s for wait_s in waits_s) / len(waits_s),
        node_hours=round(used.node_hours - hours_before, 6),
        peak_nodes=used.peak_nodes,
    )


def _placeholders(node: Node, spare_nodes: int) -> Placeholders:
    sizing = PlaceholderSizer(Constraints(), requests={}, last={})
    sizing.update([node.name], {node.name: node}, Now(0, 0))
    return Placeholders(_HEADROOM, spare_nodes, tuple(sorted(sizing.size.items())))
