"""Tells workers apart by UID, although every table and event names a worker `tenant/name`.

A StatefulSet gives a new pod the name of the one that it replaces. So that nothing of the old pod passes to
the new one, each controller that keeps state about workers filters its inputs through a `NameReuseGuard`. The
controller then sees the old pod deleted in one step, and the new pod only in a later one. The later step
waits until the watermark has passed the deletion, when the controllers upstream have dropped their rows too.
"""

from collections.abc import Sequence
from dataclasses import replace

from sublet.controllers.framework.controller import Input, Now
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import Timers

REUSE_AFTER_S = 1


class NameReuseGuard:
    def __init__(self, store: Store) -> None:
        self._uids = store.table("worker_uids", str)
        """The UID of the last worker under each key. It is stored, as a pod may be replaced in an outage."""
        self._free_at = Timers[str]()
        """When the key of each deleted worker may be used again."""
        self.withheld: dict[str, WorkerPod] = {}
        """The new pods that are still shown as deleted."""

    def filter(self, inputs: Sequence[Input], now: Now) -> Sequence[Input]:
        """Return the inputs with each new pod under an old name shown as deleted, until its time comes."""
        if not self.withheld and ClusterReport not in map(type, inputs):
            return inputs
        released: dict[str, WorkerPod | None] = {}
        for key in self._free_at.pop_due(now.watermark):
            del self._uids[key]
            if key in self.withheld:
                released[key] = self.withheld.pop(key)
        if released:
            inputs = [ClusterReport(worker_pods=released), *inputs]
        return [self._filter(each, now) if isinstance(each, ClusterReport) else each for each in inputs]

    def next_due(self) -> float | None:
        return self._free_at.next_due() if self.withheld else None

    def _filter(self, report: ClusterReport, now: Now) -> ClusterReport:
        hidden: dict[str, None] = {}
        rows = dict.fromkeys(self._uids) | report.worker_pods if report.full else report.worker_pods
        for key, worker_pod in rows.items():
            if (uid := self._uids.get(key)) is None:
                if worker_pod and not worker_pod.pod.gated:
                    self._uids[key] = worker_pod.pod.uid
                continue
            self.withheld.pop(key, None)
            if worker_pod and worker_pod.pod.uid == uid:
                self._free_at.cancel(key)
                continue
            if key not in self._free_at:
                self._free_at.set(key, now.time + REUSE_AFTER_S)
            if worker_pod:
                self.withheld[key] = worker_pod
                hidden[key] = None
        return replace(report, worker_pods=report.worker_pods | hidden) if hidden else report
