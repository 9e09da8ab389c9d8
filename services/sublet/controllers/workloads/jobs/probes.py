"""Keeps probe Jobs for a pool. Their gated pods show whether admission accepts the template, and its size."""

from collections import defaultdict

from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Call, CallResult, CreateProbe, DeleteJob
from sublet.controllers.framework.controller import Now, Output, earliest
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.reconciler import CallTracker, Reconciler
from sublet.controllers.workloads.jobs.names import probe_name

POD_WITHIN_S = 20
"""A Job whose pod is refused backs off for long, so a probe with no pod after this long is recreated."""


class Probes(Reconciler):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._pods: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """By pool and by the `namespace/name` of each probe, the key of the probe's pod."""
        self._known_since: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """With the same keys, when each probe that may exist was first created or seen."""
        self._pool_of: dict[str, str] = {}
        self._pools: dict[str, None] = {}
        self._check_at: dict[str, float] = {}

    def observe(self, changes: CacheChanges, now: Now) -> None:
        for pool in (*changes.pods_ahead, *changes.targets):
            if pool in changes.pods_ahead or pool in self._known_since:
                self._pools[pool] = None
        for key, before in changes.worker_pods.items():
            worker_pod = self._cache.worker_pods.get(key) or before
            if worker_pod is None or not worker_pod.pod.gated or worker_pod.pod.job is None:
                continue
            job = key_of(worker_pod.pod.namespace, worker_pod.pod.job)
            self._pools[worker_pod.pool] = None
            if key in self._cache.worker_pods and worker_pod.pod.killed_at is None:
                self._pods[worker_pod.pool][job] = key
            elif self._pods[worker_pod.pool].get(job) == key:
                del self._pods[worker_pod.pool][job]

    def awaits(self, call: Call) -> bool:
        return self._calls.awaits(call)

    def on_result(self, result: CallResult, now: Now) -> None:
        job = self._calls.finish(result, now.time)
        self._pools[pool := self._pool_of[job]] = None
        if isinstance(result.call, DeleteJob) and result.outcome != "failed":
            self._known_since[pool].pop(job, None)
            self._pods[pool].pop(job, None)
            self._calls.forget(job)
            del self._pool_of[job]

    def reconcile(self, now: Now) -> list[Output]:
        if not (self._pools or self._pool_of):
            return []
        due = [self._pool_of[job] for job in self._calls.pop_due(now.watermark)]
        due += [pool for pool, at in self._check_at.items() if at <= now.watermark]
        pools, self._pools = dict.fromkeys([*self._pools, *due]), {}
        return [call for pool in pools for call in self._reconcile_pool(pool, now)]

    def next_due(self) -> float | None:
        return earliest([self._calls.next_due(), *self._check_at.values()]) if self._pool_of else None

    def _reconcile_pool(self, key: str, now: Now) -> list[Call]:
        cache = self._cache
        wanted: dict[str, CreateProbe] = {}
        calls: list[Call] = []
        self._check_at.pop(key, None)
        if (pool := cache.policy.pool_keyed.get(key)) is not None and pool.target_kind == "PodTemplate":
            for number in range(cache.pods_ahead.get(key, 0)):
                probe = CreateProbe(pool.metadata.namespace, probe_name(pool, number), name_of(pool.target))
                wanted[key_of(probe.namespace, probe.name)] = probe
        pods, known_since = self._pods[key], self._known_since[key]
        for job in dict.fromkeys([*known_since, *pods, *wanted]):
            self._pool_of[job] = key
            worker_pod = cache.worker_pods.get(pods.get(job, ""))
            remake_at = known_since.setdefault(job, now.time) + POD_WITHIN_S
            call: Call | None = None
            is_useless = cache.is_outdated(worker_pod) if worker_pod else remake_at <= now.watermark
            if is_useless or job not in wanted:
                call = DeleteJob(job.partition("/")[0], name_of(job))
            elif worker_pod is None:
                call = wanted[job]
                self._check_at[key] = min(remake_at, self._check_at.get(key, remake_at))
            calls += self._calls.ensure(job, call)
        if not known_since:
            del self._pods[key], self._known_since[key]
        return calls
