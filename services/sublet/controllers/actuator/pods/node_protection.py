"""Keeps node autoscalers from removing a node while a worker on it runs a long task."""

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Call, CallResult, ProtectNode
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.reconciler import Reconciler
from sublet.controllers.workloads import kind_of

LONG_S = 30
SWEEP_S = 10
"""Checking only at this interval saves a write for every short task, and for every gap between two."""


class NodeProtection(Reconciler):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._to_check: dict[str, None] = {}
        self._in_flight: dict[ProtectNode, str] = {}
        self._sweep_at: float | None = None

    def observe(self, changes: CacheChanges, now: Now) -> None:
        for key in self._cache.worker_pods if changes.policy else changes.activity:
            self._check_later(key, now)
        for key, before in changes.worker_pods.items():
            # The call may have been queued for so long that its effect is no longer wanted.
            worker_pod = self._cache.worker_pods.get(key)
            if before and worker_pod and worker_pod.pod.protects_node != before.pod.protects_node:
                self._check_later(key, now)

    def awaits(self, call: Call) -> bool:
        return isinstance(call, ProtectNode)

    def next_due(self) -> float | None:
        return self._sweep_at

    def on_result(self, result: CallResult, now: Now) -> None:
        assert isinstance(result.call, ProtectNode)
        if (key := self._in_flight.pop(result.call, None)) and result.outcome == "failed":
            self._check_later(key, now)

    def reconcile(self, now: Now) -> list[ProtectNode]:
        if self._sweep_at is None or self._sweep_at > now.watermark:
            return []
        keys, self._to_check = self._to_check, {}
        self._sweep_at = None
        calls = []
        for key in keys:
            worker_pod, activity = self._cache.worker_pods.get(key), self._cache.activity.get(key)
            if worker_pod is None or (pod := worker_pod.pod).killed_at is not None:
                continue
            # A pod that runs a single task is created with the annotations, and keeps them.
            pool = self._cache.policy.pool_keyed[worker_pod.pool]
            if kind_of(pool.spec).one_task_per_pod or self._cache.is_released(pool.key):
                continue
            busy = activity is not None and bool(activity.tasks)
            if activity is not None and busy and not pod.protects_node and activity.since + LONG_S > now.time:
                self._check_later(key, now)
            elif busy != pod.protects_node:
                calls.append(ProtectNode(pod.namespace, pod.name, pod.uid, busy))
                self._in_flight[calls[-1]] = key
        return calls

    def _check_later(self, key: str, now: Now) -> None:
        self._to_check[key] = None
        self._sweep_at = self._sweep_at or now.time + SWEEP_S
