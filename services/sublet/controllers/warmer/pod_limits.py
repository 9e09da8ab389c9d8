"""Finds the nodes that are close to their pod limit while most of their cores are free."""

from collections import Counter
from collections.abc import Container, Iterator

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.warmer import HeadroomCondition
from sublet.controllers.framework.resources import ONE

SLOTS_TAKEN = 0.9
CORES_TAKEN = 0.5


class PodLimitMonitor:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._workers: Counter[str] = Counter()
        self._cores: Counter[str] = Counter()
        self._crowded: dict[str, str] = {}
        """The warning for each node that is close to its pod limit."""
        self._warned_of: set[tuple[int, int]] = set()
        self.changed = False
        """Whether the last update changed the set of those nodes."""

    def update(self, changes: CacheChanges) -> Iterator[OperatorWarning]:
        """Apply the changes, and warn once for each size of node."""
        names = dict.fromkeys(changes.nodes)
        self.changed = False
        for key, before in changes.worker_pods.items():
            worker_pod = self._cache.worker_pods.get(key)
            if _node_of(before) != _node_of(worker_pod):
                self._count(before, -1, names)
                self._count(worker_pod, +1, names)
        for name in names:
            if not self._is_crowded(name):
                self.changed |= self._crowded.pop(name, None) is not None
            elif name not in self._crowded:
                node = self._cache.nodes[name]
                self.changed = True
                slots, cores = node_size = node.whole("pods"), node.whole("cpu")
                self._crowded[name] = message = (
                    f"Node {name} is near its limit of {slots // ONE} pods with over half of its "
                    f"{cores / ONE:g} cores free. Raise its node pool's pod limit, or use smaller nodes."
                )
                if node_size not in self._warned_of:
                    self._warned_of.add(node_size)
                    yield OperatorWarning("PodLimitBinds", message)

    def condition(self, selected: Container[str]) -> HeadroomCondition:
        if name := min((name for name in self._crowded if name in selected), default=None):
            return HeadroomCondition("EnoughPodSlots", False, "PodLimitBinds", self._crowded[name])
        message = "No node runs out of pod slots long before cores."
        return HeadroomCondition("EnoughPodSlots", True, "SlotsLeft", message)

    def _count(self, worker_pod: WorkerPod | None, sign: int, names: dict[str, None]) -> None:
        if worker_pod and (name := _node_of(worker_pod)):
            names[name] = None
            self._workers[name] += sign * ONE
            self._cores[name] += sign * worker_pod.pod.requests.get("cpu", 0)
            if not self._workers[name]:
                del self._workers[name], self._cores[name]

    def _is_crowded(self, name: str) -> bool:
        if (node := self._cache.nodes.get(name)) is None:
            return False
        pods = node.taken.get("pods", 0) + self._workers[name]
        cores = node.taken.get("cpu", 0) + self._cores[name]
        return pods >= SLOTS_TAKEN * node.whole("pods") > 0 and cores < CORES_TAKEN * node.whole("cpu")


def _node_of(worker_pod: WorkerPod | None) -> str | None:
    return worker_pod.pod.node if worker_pod and worker_pod.pod.ended is None else None
