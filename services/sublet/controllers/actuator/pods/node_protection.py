"""Keeps node autoscalers from removing a node under a long task, and lets them once its worker is idle."""

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import CallResult, ProtectNode
from sublet.controllers.framework.controller import Now

LONG_S = 30
SWEEP_S = 10
"""Looking only now and then spares a write for every short task, and for every gap between two."""


class NodeProtection:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._unsettled: dict[str, None] = {}
        self._asked: dict[ProtectNode, str] = {}
        self.due: float | None = None

    def note(self, changes: CacheChanges, now: Now) -> None:
        for key in self._cache.worker_pods if changes.policy else changes.activity:
            self._look_again(key, now)
        for key, before in changes.worker_pods.items():
            # The call may have waited for so long that it is no longer right.
            if (
                before
                and (worker_pod := self._cache.worker_pods.get(key))
                and worker_pod.pod.protects_node != before.pod.protects_node
            ):
                self._look_again(key, now)

    def answered(self, answer: CallResult, now: Now) -> None:
        assert isinstance(answer.call, ProtectNode)
        if (key := self._asked.pop(answer.call, None)) and answer.outcome == "failed":
            self._look_again(key, now)

    def attend(self, now: Now) -> list[ProtectNode]:
        if self.due is None or self.due > now.watermark:
            return []
        keys, self._unsettled, self.due = self._unsettled, {}, None
        calls = []
        for key in keys:
            worker_pod, activity = self._cache.worker_pods.get(key), self._cache.activity.get(key)
            if worker_pod is None or (pod := worker_pod.pod).job is not None or pod.killed_at is not None:
                continue
            if self._cache.is_released(worker_pod.pool):
                continue
            busy = activity is not None and bool(activity.tasks)
            if activity is not None and busy and not pod.protects_node and activity.since + LONG_S > now.time:
                self._look_again(key, now)
            elif busy != pod.protects_node:
                calls.append(ProtectNode(pod.namespace, pod.name, pod.uid, busy))
                self._asked[calls[-1]] = key
        return calls

    def _look_again(self, key: str, now: Now) -> None:
        self._unsettled[key] = None
        self.due = self.due or now.time + SWEEP_S
