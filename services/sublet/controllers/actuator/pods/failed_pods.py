"""Deletes worker pods that the kubelet evicted for their storage limit. A ReplicaSet never deletes them."""

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Evict
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.reconciler import KeyedReconciler


class FailedPods(KeyedReconciler):
    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self._failed: dict[str, None] = {}

    def observe(self, changes: CacheChanges, now: Now) -> None:
        for key in changes.worker_pods:
            if (worker_pod := self._cache.worker_pods.get(key)) and worker_pod.pod.passed_storage_limit:
                self._failed[key] = None
        self._queue |= self._failed

    def _next_call(self, key: str, now: Now) -> Evict | None:
        cache = self._cache
        worker_pod = cache.worker_pods.get(key)
        if worker_pod is None or not (pod := worker_pod.pod).passed_storage_limit:
            self._failed.pop(key, None)
            return None
        # The cause of the failure is deleted with the pod. The ledger retires the worker once it has read it.
        if (activity := cache.activity.get(key)) is None or not activity.retired:
            return None
        if cache.is_paused(cache.policy.pool_keyed[worker_pod.pool]):
            return None
        return Evict(pod.namespace, pod.name, pod.uid, 0, of_deployment=True)
