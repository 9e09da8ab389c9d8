"""Decides which of a hot node's pods may move. A reason against is a clause that follows "the pod"."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sublet.api.events import PodReading
from sublet.api.policy import key_of
from sublet.controllers.balancer.load import NO_LOAD, Load, load_of, plus
from sublet.controllers.balancer.moves import OVERDUE_AFTER_S, MoveRecord
from sublet.controllers.balancer.pods import rank_of, workload_of
from sublet.controllers.balancer.snapshot import GridSnapshot, NodeUsage
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import SYSTEM_CRITICAL, Pod
from sublet.controllers.framework.resources import ONE, Resources

RETRY_AFTER_S = 600
LIMIT_WINDOW_S = 300
ONE_SLOT: Resources = {"pods": ONE}
"""The requests that are assumed for a pod that is known only from readings."""


@dataclass(slots=True)
class MoveCandidate:
    key: str
    reading: PodReading
    pod: Pod | None
    prod: bool
    priority: int
    worker: str | None
    planned_as: str | None
    """The key of a worker's pool or pod set."""
    _load: Load | None = None

    @property
    def load(self) -> Load:
        """Most pods are never tried, so this is lazy. `cached_property` would take a lock on Python 3.11."""
        if self._load is None:
            self._load = load_of(self.reading.usage, prod=self.prod)
        return self._load

    @property
    def requests(self) -> Resources:
        return self.pod.requests if self.pod else ONE_SLOT

    @property
    def workload(self) -> str | None:
        return workload_of(self.pod) if self.pod else None


class MoveFilter:
    def __init__(self, snapshot: GridSnapshot) -> None:
        self._balance = snapshot.readings.balance
        self._cache = snapshot.cache
        self._pods = snapshot.pods
        self._records = snapshot.records
        self._time = snapshot.time
        workers = self._cache.worker_pods.items()
        self._workers = {key_of(each.pod.namespace, each.pod.name): key for key, each in workers}
        self.recent_moves = Counter(
            record.workload
            for record in self._records.values()
            if record.is_pending or self._time < record.move.at + LIMIT_WINDOW_S
        )
        self._moving = {(key, each.move.uid) for key, each in self._records.items() if each.is_pending}
        self._returned = set(self._returned_workloads())

    def pods_on(self, source: NodeUsage) -> tuple[list[MoveCandidate], Load]:
        """Return the staying pods in the node's reading, and the load of those that are leaving or gone."""
        staying = []
        leaving = NO_LOAD
        for key, reading, pod in self._pods.match(source.reading.pods, source.node.name):
            prod, priority = rank_of(reading, pod, self._balance)
            if self._is_leaving(key, pod, source):
                # Once the pod has gone from the cluster, only its move records whether it was prod.
                prod = prod if pod else any(self._records[key].load[3:])
                leaving = plus(leaving, load_of(reading.usage, prod=prod))
            else:
                worker = self._workers.get(key)
                planned_as = self._cache.worker_pods[worker].planned_as if worker else None
                staying.append(MoveCandidate(key, reading, pod, prod, priority, worker, planned_as))
        return staying, leaving

    def why_not(self, candidate: MoveCandidate, source: NodeUsage) -> str | None:
        return (
            self._why_pod_stays(candidate.key, candidate.reading, candidate.pod, source)
            or (why_worker_stays(self._cache, candidate.worker) if candidate.worker else None)
            or self._why_workload_stays(candidate.workload, source.node.name)
        )

    def _why_workload_stays(self, workload: str | None, node: str) -> str | None:
        if workload is None:
            return None
        if (workload, node) in self._returned:
            return "is of a workload that came back here"
        if not (moved := self.recent_moves.get(workload)):
            return None
        size = self._pods.workload_sizes[workload]
        limit = self._balance.max_evictions_per_workload or (1 if size <= 2 else max(2, size // 10))
        return "is of a workload at its limit of moves" if moved >= limit else None

    def peers(self, workload: str | None, node: str) -> int:
        """Count the workload's pods on the node that are not leaving."""
        return sum(
            workload_of(pod) == workload and pod.killed_at is None and (key, pod.uid) not in self._moving
            for key, pod in self._pods.by_node.get(node, {}).items()
        )

    def _returned_workloads(self) -> Iterator[tuple[str, str]]:
        """Yield each workload and node where a moved pod has come back, so that moving it is futile."""
        latest: dict[tuple[str, str], MoveRecord] = {}
        stayed: Counter[tuple[str, str]] = Counter()
        for record in sorted(self._records.values(), key=lambda record: (record.move.at, -record.peers)):
            if record.workload and record.stayed:
                stayed[record.workload, record.move.node] += 1
            elif record.workload:
                latest[record.workload, record.move.node] = record
        return (place for place, last in latest.items() if self.peers(*place) > last.peers + stayed[place])

    def _is_leaving(self, key: str, pod: Pod | None, source: NodeUsage) -> bool:
        if pod and pod.killed_at is not None:
            return True
        record = self._records.get(key)
        if not (record and record.move.node == source.node.name) or record.stayed:
            return False
        if not record.in_cluster:
            return source.reading.at < record.due + OVERDUE_AFTER_S
        return pod is None or pod.uid == record.move.uid

    def _why_pod_stays(self, key: str, reading: PodReading, pod: Pod | None, source: NodeUsage) -> str | None:
        if reading.evictable is False:
            return "is not evictable"
        if reading.namespace in self._balance.excluded_namespaces:
            return "is in an excluded namespace"
        if max(reading.priority or 0, pod.profile.priority if pod and pod.profile else 0) >= SYSTEM_CRITICAL:
            return "is system-critical"
        if key in self._records and self._time < self._records[key].move.at + RETRY_AFTER_S:
            return "was asked to move lately"
        if pod is None:
            return "is not on that node" if source.in_cluster or key in self._pods.by_key else None
        if pod.profile and pod.profile.fixed:
            return pod.profile.fixed
        if pod.resident or pod.ended:
            return "belongs to its node" if pod.resident else "has ended"
        return None if pod.profile and pod.profile.workload else "has no owner"


def why_worker_stays(cache: Cache, worker: str) -> str | None:
    worker_pod = cache.worker_pods[worker]
    if (own := worker_pod.own) and (own.gang or not own.preemptible):
        return "is in a gang" if own.preemptible else "is not preemptible"
    if worker_pod.allocation is not None or worker_pod.pod.job is not None:
        return "was started for one task"
    return "is in a paused pool" if cache.is_paused(cache.pool_for(worker_pod.pool)) else None
