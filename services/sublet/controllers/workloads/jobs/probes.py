"""Makes a Job pool's pods ahead: Jobs whose gated pods show that a pod can be made, and what it is like."""

from collections import defaultdict

from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.call_tracker import CallTracker
from sublet.controllers.framework.cluster import Call, CallResult, CreateProbe, DeleteJob
from sublet.controllers.framework.controller import Now, Output, earliest
from sublet.controllers.framework.keys import name_of
from sublet.controllers.workloads.jobs.names import probe_name

POD_WITHIN_S = 20
"""A Job whose pod is refused backs off for long, so a probe that has none after this is made again."""


class Probes:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._pods: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """By pool and by the `namespace/name` of each probe, its pod."""
        self._made: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """Likewise, when each probe that may exist was first known of."""
        self._pool_of: dict[str, str] = {}
        self._pools: dict[str, None] = {}
        self._look_at: dict[str, float] = {}

    def note(self, changes: CacheChanges) -> None:
        self._pools.update(
            dict.fromkeys([*changes.pods_ahead, *(p for p in changes.targets if p in self._made)])
        )
        for key, before in changes.worker_pods.items():
            worker_pod = self._cache.worker_pods.get(key) or before
            if worker_pod is None or not worker_pod.pod.gated or worker_pod.pod.job is None:
                continue
            job, self._pools[worker_pod.pool] = key_of(worker_pod.pod.namespace, worker_pod.pod.job), None
            if key in self._cache.worker_pods and worker_pod.pod.killed_at is None:
                self._pods[worker_pod.pool][job] = key
            elif self._pods[worker_pod.pool].get(job) == key:
                del self._pods[worker_pod.pool][job]

    def awaits(self, call: Call) -> bool:
        return self._calls.awaits(call)

    def answered(self, answer: CallResult, now: Now) -> None:
        job = self._calls.answered(answer, now.time)
        self._pools[pool := self._pool_of[job]] = None
        if isinstance(answer.call, DeleteJob) and answer.outcome != "failed":
            self._made[pool].pop(job, None)
            self._pods[pool].pop(job, None)
            self._calls.settle(job)
            del self._pool_of[job]

    def attend(self, now: Now) -> list[Output]:
        due = [self._pool_of[job] for job in self._calls.due(now.watermark)]
        due += [pool for pool, at in self._look_at.items() if at <= now.watermark]
        pools, self._pools = dict.fromkeys([*self._pools, *due]), {}
        return [call for pool in pools for call in self._attend_pool(pool, now)]

    def next_due(self) -> float | None:
        return earliest([self._calls.next_due(), *self._look_at.values()])

    def _attend_pool(self, key: str, now: Now) -> list[Call]:
        cache, wanted, calls = self._cache, dict[str, CreateProbe](), list[Call]()
        self._look_at.pop(key, None)
        if (pool := cache.policy.pool_keyed.get(key)) is not None and pool.spec.template_ref is not None:
            for number in range(cache.pods_ahead.get(key, 0)):
                probe = CreateProbe(pool.metadata.namespace, probe_name(pool, number), name_of(pool.target))
                wanted[key_of(probe.namespace, probe.name)] = probe
        pods, made = self._pods[key], self._made[key]
        for job in dict.fromkeys([*made, *pods, *wanted]):
            self._pool_of[job], worker_pod = key, cache.worker_pods.get(pods.get(job, ""))
            remake_at = made.setdefault(job, now.time) + POD_WITHIN_S
            call: Call | None = None
            if job not in wanted or (
                cache.is_outdated(worker_pod) if worker_pod else remake_at <= now.watermark
            ):
                call = DeleteJob(job.partition("/")[0], name_of(job))
            elif worker_pod is None:
                call, self._look_at[key] = wanted[job], min(remake_at, self._look_at.get(key, remake_at))
            calls += self._calls.pursue(job, call)
        if not made:
            del self._pods[key], self._made[key]
        return calls
