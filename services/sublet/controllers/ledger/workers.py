"""What the ledger stores about workers, apart from the tasks that they run.

A worker of Sublet's own queue gets no new task once the ledger has read its departure, and the actuator
removes it only after the ledger has reported it retired. So no task can start on a worker that is going.
"""

from collections import Counter

from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.departures import Departure, stage_of
from sublet.controllers.framework.replication import apply_delta
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.endings import AttemptEnd
from sublet.controllers.ledger.tasks.store import TaskStore


class WorkerStore:
    def __init__(self, store: Store, context: StepContext, tasks: TaskStore) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self.identified = store.table("named", bool)
        """The adopted workers that an event or a request has named. Until then, they count as busy."""
        self.departures = store.table("departures", Departure)
        """A copy of the scaler's rows for Sublet's own queue, since the ledger starts without the scaler."""
        self.changed_departures: list[str] = []
        """The workers whose row in `departures` has changed in this step."""
        self._notices = Counter(tenant_of(w) for w, row in self.departures.items() if row.stage.is_noticed)

    def identify(self, worker: str) -> None:
        worker_pod = self._cache.worker_pods.get(worker)
        if worker_pod is not None and worker_pod.is_adopted and worker not in self.identified:
            self.identified[worker] = True
            self._tasks.changed_workers[worker] = None

    def forget(self, worker: str) -> None:
        if self.identified.pop(worker, False):
            self._tasks.changed_workers[worker] = None

    def follow(self, changes: CacheChanges, *, full_plan: bool) -> None:
        self.changed_departures = []
        for key in dict.fromkeys([*changes.departures, *(self.departures if full_plan else ())]):
            tenant, old, new = tenant_of(key), self.departures.get(key), self._cache.departures.get(key)
            is_ours = old or (self._context.uses_sublets_queue(key) and self._context.shard.has(tenant))
            if not is_ours or old == new:
                continue
            self._notices[tenant] += stage_of(new).is_noticed - stage_of(old).is_noticed
            apply_delta(self.departures, {key: new})
            self._tasks.changed_workers[key] = None
            self.changed_departures.append(key)

    def is_contested(self, worker: str) -> bool:
        """Whether any worker of the same tenant has a notice, so that a claimant is waiting."""
        return self._notices[tenant_of(worker)] > 0

    def takes_tasks(self, worker: str) -> bool:
        worker_pod = self._cache.worker_pods.get(worker)
        if worker_pod is None or not worker_pod.is_worker:
            return False
        return worker not in self.departures and not is_stopping(worker_pod.pod)

    def is_terminating(self, worker: str) -> bool:
        worker_pod = self._cache.worker_pods.get(worker)
        evicted = stage_of(self.departures.get(worker)).is_evicted
        return evicted or worker_pod is None or worker_pod.lost or worker_pod.pod.killed_at is not None

    def is_disrupted(self, worker: str) -> bool:
        """Whether the worker is terminating through no fault of its tasks."""
        worker_pod = self._cache.worker_pods.get(worker)
        return self.is_terminating(worker) and not (worker_pod and worker_pod.pod.passed_storage_limit)

    def excuse(self, key: str, end: AttemptEnd) -> AttemptEnd:
        """Turn a failure on a disrupted worker into an eviction, which does not use up an attempt."""
        workers = (key_of(tenant_of(key), name) for name in self._tasks.records[key].workers)
        if end.outcome == "failed" and any(map(self.is_disrupted, workers)):
            return AttemptEnd("evicted", "Evicted", "Its worker was taken away.")
        return end

    def is_retired(self, worker: str) -> bool:
        chosen = stage_of(self.departures.get(worker)).is_removed
        return (chosen and worker not in self._tasks.running) or self.is_terminating(worker)

    def deadline(self, worker: str) -> float | None:
        """When the worker may be killed. The preemptor starts the grace a moment later, and never earlier."""
        departure, worker_pod = self.departures.get(worker), self._cache.worker_pods.get(worker)
        if departure is not None and departure.claim is not None:
            return round(departure.claim.since + departure.claim.grace_s, 3)
        return worker_pod.pod.killed_at if worker_pod else None


def is_stopping(pod: Pod) -> bool:
    return pod.draining or pod.killed_at is not None
