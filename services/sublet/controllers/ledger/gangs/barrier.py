"""Follows the allocation and the pods of each gang, and begins an attempt when all its workers are ready."""

from sublet.api.events import TaskPlaced
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.gangs.attempts import GangAttempts
from sublet.controllers.ledger.tasks.endings import AttemptEnd, end_of_pod
from sublet.controllers.ledger.tasks.gang_store import GangProgress
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore, is_stopping

_ALLOCATION_LOST = AttemptEnd("evicted", "SiteLost", "Its nodes were lost or taken back.")


class GangBarrier:
    def __init__(
        self,
        context: StepContext,
        tasks: TaskStore,
        workers: WorkerStore,
        lifecycle: TaskLifecycle,
        backends: Backends,
        attempts: GangAttempts,
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._workers = workers
        self._lifecycle = lifecycle
        self._backends = backends
        self.attempts = attempts
        self._workers_at: dict[str, dict[str, None]] = {}
        """By the id of their allocation."""
        self._dirty = dict.fromkeys(self._gangs.records)
        self.deadlines: dict[str, float] = {}
        """By task, the earliest deadline of any of its workers."""

    def follow(self, changes: CacheChanges, *, full_plan: bool) -> None:
        """Only a full plan shows that the scaler has dropped an allocation while the ledger was down."""
        for worker, before in changes.worker_pods.items():
            self._follow_pod(worker, before, self._cache.worker_pods.get(worker))
        for worker in (*self._workers.changed_departures, *changes.departures):
            if worker_pod := self._cache.worker_pods.get(worker):
                self.mark_dirty(worker_pod)
        for key in list(self._dirty):
            self._report_ended_pods(key)
        for key in dict.fromkeys([*changes.allocations, *(self._gangs.records if full_plan else ())]):
            if key in self._gangs.records:
                self._follow_allocation(key)
        # The scaler removes a worker that shows up only later, since it has no allocation for that worker.
        if self._gangs.spent and (changes.allocations or full_plan):
            in_use = {*self._workers_at, *(allocation.id for allocation in self._cache.allocations.values())}
            for spent in self._gangs.spent.keys() - in_use:
                del self._gangs.spent[spent]

    def mark_dirty(self, worker_pod: WorkerPod) -> None:
        if (task_at := self._gangs.task_at) and (key := task_at.get(worker_pod.allocation or "")):
            self._dirty[key] = None

    def reconcile(self) -> list[str]:
        """Begin the attempts that can begin, and return the workers whose long polls may have an answer."""
        workers: list[str] = []
        if not (self._dirty or self._gangs.changed):
            return workers
        keys, self._dirty = self._dirty | self._gangs.changed, {}
        for key in keys:
            if (record := self._gangs.records.get(key)) and record.allocation and not record.gang.running:
                self._begin_if_ready(key, record.allocation)
            self._report_ended_pods(key)
            running = [key_of(tenant_of(key), name) for name in self._running_workers(key)]
            self.deadlines.pop(key, None)
            if deadline := min(filter(None, map(self._workers.deadline, running)), default=None):
                self.deadlines[key] = deadline
            workers += running
        for _, allocation in self._gangs.moved:
            workers += (seated := self._workers_at.get(allocation.id, {}))
            self._tasks.changed_workers.update(seated)
        for key in keys:
            self.attempts.sync_leases(key)
        return workers

    def _running_workers(self, key: str) -> tuple[str, ...]:
        record = self._gangs.records.get(key)
        return self._tasks.records[key].workers if record and record.gang.running else ()

    def _follow_pod(self, worker: str, before: WorkerPod | None, worker_pod: WorkerPod | None) -> None:
        if before and (allocation := before.allocation) and worker in self._workers_at.get(allocation, ()):
            del self._workers_at[allocation][worker]
            self._tasks.changed_workers[worker] = None
            if not self._workers_at[allocation]:
                del self._workers_at[allocation]
        if worker_pod and worker_pod.allocation and self._context.shard.has(tenant_of(worker)):
            self._workers_at.setdefault(worker_pod.allocation, {})[worker] = None
            self._tasks.changed_workers[worker] = None
            self.mark_dirty(worker_pod)

    def _follow_allocation(self, key: str) -> None:
        record, allocation = self._gangs.records[key], self._cache.allocations.get(key)
        if record.allocation is not None and (allocation is None or allocation.id != record.allocation.id):
            if record.gang.running:
                self.attempts.end(key, _ALLOCATION_LOST)
                return
            self._gangs.leave_allocation(key)
        if allocation and allocation.seated and allocation.is_for(record.gang):
            self._gangs.take_allocation(key, allocation, self._context.now.time)

    def _begin_if_ready(self, key: str, allocation: GangAllocation) -> None:
        workers = self._workers_at.get(allocation.id, {})
        needed = 0 if allocation.gang.placement.bare else len(allocation.nodes)
        if key not in self._cache.allocations or len(workers) < needed:
            return
        ready = (self._cache.worker_pods[worker] for worker in workers if self._is_ready(worker))
        pod_at = {each.pod.seat: each for each in ready}
        if any(seat not in pod_at for seat in allocation.seats):
            return
        seated = [pod_at[seat] for seat in allocation.seats]
        if (claims := (backend := self._backends.of_task(key)).gang_claims(key, seated)) is not None:
            addresses = [each.pod.address or "" for each in seated]
            self._gangs.records[key].progress = GangProgress(claims, addresses if all(addresses) else [])
            self._begin(key, allocation, [each.pod.name for each in seated])
            backend.sync(key)

    def _is_ready(self, worker: str) -> bool:
        """A pod that has already terminated counts as ready, since its outcome must be taken."""
        worker_pod = self._cache.worker_pods[worker]
        leaving = worker in self._cache.departures or is_stopping(worker_pod.pod)
        return worker_pod.is_worker and (bool(worker_pod.pod.ended) or (worker_pod.pod.ready and not leaving))

    def _begin(self, key: str, allocation: GangAllocation, workers: list[str]) -> None:
        gang = self._gangs.records[key].gang
        task = self._tasks.take(key)
        task.start(next(iter(workers), None), attempt := task.next_attempt, self._context.now.time)
        task.gang_workers = tuple(workers)
        self._lifecycle.save(key, task, gang.cause)
        if workers:
            placed = TaskPlaced(
                task=name_of(key),
                tenant=tenant_of(key),
                pool=name_of(gang.pool),
                attempt=attempt,
                workers=workers,
                nodes=list(allocation.nodes),
                reason="WorkersReady",
                message="All of its workers are ready.",
            )
            self._context.emit(placed, gang.cause)

    def _report_ended_pods(self, key: str) -> None:
        """Take the outcome of each pod that has terminated by itself, such as the pod of a Job."""
        for name in self._running_workers(key):
            worker_pod = self._cache.worker_pods.get(worker := key_of(tenant_of(key), name))
            if worker_pod is None or not worker_pod.pod.ended or not self._running_workers(key):
                continue
            if worker_pod.pod.ended == "succeeded" or not self._workers.is_disrupted(worker):
                self.attempts.worker_finished(key, name, end_of_pod(worker_pod.pod))
