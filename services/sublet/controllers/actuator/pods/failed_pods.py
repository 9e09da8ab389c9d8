"""Deletes the workers' pods that passed their storage limit, which a ReplicaSet would leave for ever."""

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.call_tracker import CallTracker
from sublet.controllers.framework.cluster import Call, CallResult, Evict
from sublet.controllers.framework.controller import Now


class FailedPods:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._pods: dict[str, None] = {}

    def note(self, changes: CacheChanges) -> None:
        for key in changes.worker_pods:
            if (worker_pod := self._cache.worker_pods.get(key)) and worker_pod.pod.passed_storage_limit:
                self._pods[key] = None

    def awaits(self, call: Call) -> bool:
        return self._calls.awaits(call)

    def answered(self, answer: CallResult, now: Now) -> None:
        self._pods[self._calls.answered(answer, now.time)] = None

    def attend(self, now: Now) -> list[Evict]:
        self._calls.due(now.watermark)
        return [call for key in list(self._pods) for call in self._calls.pursue(key, self._deletion(key))]

    def next_due(self) -> float | None:
        return self._calls.next_due()

    def _deletion(self, key: str) -> Evict | None:
        cache = self._cache
        if (worker_pod := cache.worker_pods.get(key)) is None or not (
            pod := worker_pod.pod
        ).passed_storage_limit:
            del self._pods[key]
            return None
        # The ledger retires the worker once it has read the cause, which goes with the pod.
        if (activity := cache.activity.get(key)) is None or not activity.retired:
            return None
        if cache.is_paused(cache.policy.pool_keyed[worker_pod.pool]):
            return None
        return Evict(pod.namespace, pod.name, pod.uid, 0, is_replica=True)
