"""Which of a hot node's pods may be moved."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sublet.api.events import PodReading
from sublet.api.policy import Pool, key_of
from sublet.api.policy.balance import Balance
from sublet.controllers.balancer.hosts import ONE_SLOT, Host
from sublet.controllers.balancer.load import NOTHING, Load, load_of, plus
from sublet.controllers.balancer.memory import PATIENCE_S, Entry
from sublet.controllers.balancer.pods import Pods, rank_of, workload_of
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import SYSTEM_CRITICAL, Pod
from sublet.controllers.framework.resources import Resources

ASKED_AGAIN_AFTER_S = 600
LIMITS_SPAN_S = 300


@dataclass(slots=True)
class Ranked:
    prod: bool
    priority: int
    key: str
    reading: PodReading
    pod: Pod | None


@dataclass(slots=True)
class Candidate:
    key: str
    reading: PodReading
    load: Load
    requests: Resources
    pod: Pod | None
    workload: str | None
    worker: str | None
    pool: Pool | None


class Candidates:
    def __init__(
        self, balance: Balance, cache: Cache, pods: Pods, entries: Mapping[str, Entry], time: float
    ) -> None:
        self._balance, self._cache, self._pods = balance, cache, pods
        self._entries, self._time = entries, time
        self._workers = {key_of(m.pod.namespace, m.pod.name): key for key, m in cache.worker_pods.items()}
        self._spent = Counter(
            entry.workload
            for entry in entries.values()
            if entry.is_pending or time < entry.move.at + LIMITS_SPAN_S
        )
        self._come_back = set(self._returns())

    def on(self, host: Host) -> tuple[list[Ranked], Load]:
        """The pods in its reading, and apart from them the load of those that are leaving or have gone."""
        ranked, leaving = [], NOTHING
        for key, reading, pod in self._pods.match(host.reading.pods, host.node.name):
            prod, priority = rank_of(reading, pod, self._balance)
            if self._is_leaving(key, pod, host):
                # With the pod gone from the cluster, only the move still knows whether it was prod.
                prod = prod if pod else any(self._entries[key].load[3:])
                leaving = plus(leaving, load_of(reading.usage, prod=prod))
            else:
                ranked.append(Ranked(prod, priority, key, reading, pod))
        return ranked, leaving

    def consider(self, ranked: Ranked, load: Load, host: Host) -> Candidate | str:
        """Or why it cannot be moved, to follow `it`."""
        key, pod, worker = ranked.key, ranked.pod, self._workers.get(ranked.key)
        if why := self._fixed(key, ranked.reading, pod, host) or (
            worker and fixed_worker(self._cache, worker)
        ):
            return why
        requests, workload = (pod.requests, workload_of(pod)) if pod else (ONE_SLOT, None)
        pool = pool_of(self._cache, worker) if worker else None
        candidate = Candidate(key, ranked.reading, load, requests, pod, workload, worker, pool)
        return self._held_back(workload, host.node.name) or candidate

    def _held_back(self, workload: str | None, node: str) -> str | None:
        if workload is None:
            return None
        if (workload, node) in self._come_back:
            return "is of a workload that came back here"
        if not (spent := self._spent.get(workload)):
            return None
        size = self._pods.in_workload[workload]
        limit = self._balance.max_evictions_per_workload or (1 if size <= 2 else max(2, size // 10))
        return "is of a workload at its limit of moves" if spent >= limit else None

    def spend(self, workload: str | None) -> None:
        self._spent[workload] += 1

    def peers(self, workload: str | None, node: str) -> int:
        """The workload's pods there that are not on their way out."""
        return sum(
            workload_of(pod) == workload and pod.killed_at is None and not self._is_asked(key, pod)
            for key, pod in self._pods.on.get(node, {}).items()
        )

    def _returns(self) -> Iterator[tuple[str, str]]:
        latest: dict[tuple[str, str], Entry] = {}
        stayed: Counter[tuple[str, str]] = Counter()
        for entry in sorted(self._entries.values(), key=lambda entry: (entry.move.at, -entry.peers)):
            if entry.workload and entry.stayed:
                stayed[entry.workload, entry.move.node] += 1
            elif entry.workload:
                latest[entry.workload, entry.move.node] = entry
        return (place for place, entry in latest.items() if self.peers(*place) > entry.peers + stayed[place])

    def _is_asked(self, key: str, pod: Pod) -> bool:
        entry = self._entries.get(key)
        return entry is not None and entry.is_pending and entry.move.uid == pod.uid

    def _is_leaving(self, key: str, pod: Pod | None, host: Host) -> bool:
        if pod and pod.killed_at is not None:
            return True
        entry = self._entries.get(key)
        if not (entry and entry.move.node == host.node.name) or entry.stayed:
            return False
        if not entry.in_cluster:
            return host.reading.at < entry.due + PATIENCE_S
        return pod is None or pod.uid == entry.move.uid

    def _fixed(self, key: str, reading: PodReading, pod: Pod | None, host: Host) -> str | None:
        if reading.evictable is False:
            return "is not evictable"
        if reading.namespace in self._balance.excluded_namespaces:
            return "is in an excluded namespace"
        if max(reading.priority or 0, pod.profile.priority if pod and pod.profile else 0) >= SYSTEM_CRITICAL:
            return "is system-critical"
        if key in self._entries and self._time < self._entries[key].move.at + ASKED_AGAIN_AFTER_S:
            return "was asked to move lately"
        if pod is None:
            return "is not on that node" if host.in_cluster or key in self._pods.keyed else None
        if pod.profile and pod.profile.fixed:
            return pod.profile.fixed
        if pod.resident or pod.ended:
            return "belongs to its node" if pod.resident else "has ended"
        return None if pod.profile and pod.profile.workload else "has no owner"


def pool_of(cache: Cache, worker: str) -> Pool:
    return cache.policy.pool_keyed[cache.worker_pods[worker].pool]


def fixed_worker(cache: Cache, worker: str) -> str | None:
    worker_pod = cache.worker_pods[worker]
    if worker_pod.allocation is not None or worker_pod.pod.job is not None:
        return "was started for one task"
    return "is in a paused pool" if cache.is_paused(pool_of(cache, worker)) else None
