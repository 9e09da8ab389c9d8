"""Stands in for a node autoscaler with one node pool, whose nodes are slow to boot."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from loadtest.stack.kubernetes.control_plane import ControlPlane
from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read.constraints import read_constraints
from sublet.adapters.cluster.kubernetes.read.objects import condition
from sublet.adapters.cluster.kubernetes.read.requests import pod_requests, read_amounts

POOL = "stack.sublet.dev/node-pool"
SCAN_INTERVAL_S = 0.2
LOWEST_PRIORITY = -10
"""As with Cluster Autoscaler, a pod of lower priority neither adds a node nor keeps one."""

_UNENDED_PODS = "/api/v1/pods?fieldSelector=status.phase!=Failed,status.phase!=Succeeded"


@dataclass(frozen=True)
class NodePool:
    name: str
    allocatable: Mapping[str, str]
    boot_s: float
    empty_for_s: float
    """A node that has been empty for this long is removed."""

    @property
    def labels(self) -> dict[str, str]:
        return {POOL: self.name}

    def nodes_for(self, specs: Iterable[Json]) -> int:
        """Count the new nodes that these pods need, by first fit. Ignore pods that no new node could run."""
        whole = Counter(read_amounts(self.allocatable))
        nodes: list[Counter[str]] = []
        for spec in specs:
            requests = Counter(pod_requests(spec))
            if requests <= whole and read_constraints(spec).allow("", self.labels, ()):
                if not any(requests <= free for free in nodes):
                    nodes.append(whole.copy())
                next(free for free in nodes if requests <= free).subtract(requests)
        return len(nodes)


class Autoscaler:
    def __init__(self, plane: ControlPlane, pool: NodePool) -> None:
        self.booted: list[str] = []
        """The names of all nodes added so far, in order."""
        self.used_at: dict[str, float] = {}
        """When each existing node was last needed."""
        self._plane = plane
        self._pool = pool
        self._names = (f"{pool.name}-{number}" for number in itertools.count())
        self._booting: list[float] = []
        """When each booting node will be up."""
        self._lock = threading.Lock()

    def stalled(self) -> AbstractContextManager[object]:
        """Pause the autoscaler, so that no node is added or removed inside the block."""
        return self._lock

    def run(self, stop: threading.Event) -> None:
        try:
            while not stop.wait(SCAN_INTERVAL_S):
                with self._lock:
                    self._reconcile()
        finally:
            for name in self.used_at:
                self._plane.remove_node(name)

    def _reconcile(self) -> None:
        listed = self._plane.admin.request("GET", _UNENDED_PODS)["items"]
        pods = [pod for pod in listed if pod["spec"].get("priority", 0) >= LOWEST_PRIORITY]
        now, used = time.monotonic(), {pod["spec"].get("nodeName") for pod in pods}
        needed = self._pool.nodes_for(pod["spec"] for pod in pods if _waits_for_a_node(pod))
        # Keep empty nodes for the pending pods: the scheduler may not have tried them there yet.
        awaited = [name for name in self.used_at if name not in used][:needed]
        self._shrink({*used, *awaited}, now)
        self._booting += [now + self._pool.boot_s] * (needed - len(awaited) - len(self._booting))
        self._finish_booting(now)

    def _shrink(self, used: set[str | None], now: float) -> None:
        for name, used_at in list(self.used_at.items()):
            if name in used:
                self.used_at[name] = now
            elif now - used_at > self._pool.empty_for_s:
                self._plane.remove_node(name)
                del self.used_at[name]

    def _finish_booting(self, now: float) -> None:
        while self._booting and self._booting[0] <= now:
            del self._booting[0]
            self.booted.append(name := next(self._names))
            self._plane.add_node(name, self._pool.allocatable, self._pool.labels)
            self.used_at[name] = now


def _waits_for_a_node(pod: Json) -> bool:
    """A nominated pod does not count: it has preempted others, and waits only for them to terminate."""
    status = pod["status"]
    unschedulable = condition(status, "PodScheduled").get("reason") == "Unschedulable"
    return unschedulable and not pod["spec"].get("nodeName") and not status.get("nominatedNodeName")


@contextmanager
def autoscaled(plane: ControlPlane, pool: NodePool) -> Iterator[Autoscaler]:
    """Run the autoscaler. The node pool starts empty, and its nodes are removed at the end."""
    autoscaler, stop = Autoscaler(plane, pool), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(autoscaler.run, stop)
        try:
            yield autoscaler
        finally:
            stop.set()
            running.result()
