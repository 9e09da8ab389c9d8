"""Follows each gang's allocation, and begins its attempt when all its workers are ready."""

from collections.abc import Callable, Iterable

from sublet.api.events import TaskPlaced, TaskStarted
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.ledger.attempts import End
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.crew import Crew
from sublet.controllers.ledger.gangs.outcomes import Outcomes
from sublet.controllers.ledger.gangs.register import Progress
from sublet.controllers.ledger.pod_ends import end_of_pod
from sublet.controllers.ledger.queue import Queue

_SITE_LOST = End("evicted", "SiteLost", "Its nodes were lost or taken back.")


class Muster:
    def __init__(self, clerk: Clerk, queue: Queue, crew: Crew, outcomes: Outcomes, shard: Shard) -> None:
        self._clerk, self._book, self._cache = clerk, clerk.book, clerk.cache
        self._register, self._queue, self._crew = clerk.register, queue, crew
        self._outcomes, self._shard = outcomes, shard
        self._workers_at: dict[str, dict[str, None]] = {}
        """By the id of their allocation."""
        self._stirred = dict.fromkeys(self._register.entries)
        self.deadlines: dict[str, float] = {}
        """By task, the earliest that any of its workers has."""

    def follow(self, changes: CacheChanges, departing: Iterable[str], *, everything: bool) -> None:
        """Without a full report, the scaler's silence about an allocation says nothing."""
        for worker, before in changes.worker_pods.items():
            self._follow_worker_pod(worker, before, self._cache.worker_pods.get(worker))
        for worker in (*departing, *changes.departures):
            if worker_pod := self._cache.worker_pods.get(worker):
                self.stir(worker_pod)
        for key in list(self._stirred):
            self._read_pods(key)
        for key in dict.fromkeys([*changes.allocations, *(self._register.entries if everything else ())]):
            if key in self._register.entries:
                self._follow_allocation(key)
        if changes.allocations or everything:
            self._forget_spent()

    def stir(self, worker_pod: WorkerPod) -> None:
        if (task_at := self._register.task_at) and (key := task_at.get(worker_pod.allocation or "")):
            self._stirred[key] = None

    def attend(self, claim_of: Callable[[str], str | None]) -> list[str]:
        """Return the workers for which there may be news."""
        register, workers = self._register, []
        keys, self._stirred = self._stirred | register.changed, {}
        for key in keys:
            if (entry := register.entries.get(key)) and entry.allocation and not entry.gang.running:
                self._begin_if_whole(key, entry.allocation, claim_of)
            self._read_pods(key)
            team = [key_of(tenant_of(key), name) for name in self._team_of(key)]
            self.deadlines.pop(key, None)
            if deadline := min(filter(None, map(self._crew.deadline, team)), default=None):
                self.deadlines[key] = deadline
            workers += team
        for _, allocation in register.moved:
            workers += (seated := self._workers_at.get(allocation.id, {}))
            self._book.changed_workers.update(seated)
        self._outcomes.watch(keys)
        return workers

    def _team_of(self, key: str) -> tuple[str, ...]:
        entry = self._register.entries.get(key)
        return self._book.tasks[key].workers if entry and entry.gang.running else ()

    def _follow_worker_pod(self, worker: str, before: WorkerPod | None, worker_pod: WorkerPod | None) -> None:
        if before and (allocation := before.allocation) and worker in self._workers_at.get(allocation, ()):
            del self._workers_at[allocation][worker]
            self._book.changed_workers[worker] = None
            if not self._workers_at[allocation]:
                del self._workers_at[allocation]
        if worker_pod and (allocation := worker_pod.allocation) and self._shard.has(tenant_of(worker)):
            self._workers_at.setdefault(allocation, {})[worker] = self._book.changed_workers[worker] = None
            self.stir(worker_pod)

    def _follow_allocation(self, key: str) -> None:
        entry, allocation = self._register.entries[key], self._cache.allocations.get(key)
        if entry.allocation is not None and (allocation is None or allocation.id != entry.allocation.id):
            if entry.gang.running:
                self._outcomes.end(key, _SITE_LOST)
                return
            self._register.leave_allocation(key)
        if allocation and allocation.seated and allocation.is_for(entry.gang):
            self._register.take_allocation(key, allocation, self._clerk.now.time)

    def _forget_spent(self) -> None:
        """A worker that is seen only later is removed by the scaler, which has no allocation for it."""
        if empty := self._register.spent.keys() - self._workers_at.keys():
            for allocation in empty - {allocation.id for allocation in self._cache.allocations.values()}:
                del self._register.spent[allocation]

    def _begin_if_whole(
        self, key: str, allocation: GangAllocation, claim_of: Callable[[str], str | None]
    ) -> None:
        workers = self._workers_at.get(allocation.id, {})
        if key not in self._cache.allocations or len(workers) < len(allocation.nodes) * (
            not allocation.gang.placement.bare
        ):
            return
        pods = {
            self._cache.worker_pods[w].pod.seat: self._cache.worker_pods[w].pod
            for w in workers
            if self._is_ready(w)
        }
        if any(seat not in pods for seat in allocation.seats):
            return
        team, progress = [pods[seat] for seat in allocation.seats], Progress()
        for pod in team:
            if key in self._queue.orders and pod.job is None:
                if (claim := claim_of(key_of(tenant_of(key), pod.name))) is None:
                    return
                progress.claims[pod.name] = claim
        addresses = [pod.address for pod in team if pod.address]
        progress.addresses = addresses if len(addresses) == len(team) else []
        self._begin(key, allocation, [pod.name for pod in team], progress)

    def _is_ready(self, worker: str) -> bool:
        worker_pod = self._cache.worker_pods[worker]
        leaving = (
            worker in self._cache.departures
            or worker_pod.pod.draining
            or worker_pod.pod.killed_at is not None
        )
        return worker_pod.is_worker and (
            worker_pod.pod.ended is not None or (worker_pod.pod.ready and not leaving)
        )

    def _begin(self, key: str, allocation: GangAllocation, team: list[str], progress: Progress) -> None:
        clerk, entry, task = self._clerk, self._register.entries[key], self._book.take(key)
        name, tenant, cause, attempt = name_of(key), tenant_of(key), entry.gang.cause, task.next_attempt
        task.state, task.at, task.attempt = "running", clerk.now.time, attempt
        task.team, task.worker, entry.progress = tuple(team), next(iter(team), None), progress
        clerk.put(key, task, cause)
        if team:
            placed = TaskPlaced(
                task=name,
                tenant=tenant,
                pool=name_of(entry.gang.pool),
                attempt=attempt,
                workers=team,
                nodes=list(allocation.nodes),
                reason="WorkersReady",
                message="All of its workers are ready.",
            )
            clerk.emit(placed, cause)
        for worker in team if key in self._queue.orders else ():
            clerk.emit(TaskStarted(task=name, tenant=tenant, worker=worker, attempt=attempt), cause)

    def _read_pods(self, key: str) -> None:
        """A Job's outcome is its pod's. In Sublet's own queue, a worker's storage limit fails a task too."""
        for name in self._team_of(key):
            worker_pod = self._cache.worker_pods.get(worker := key_of(tenant_of(key), name))
            if worker_pod is None or not (pod := worker_pod.pod).ended or not self._team_of(key):
                continue
            if pod.passed_storage_limit and key not in self._queue.orders:
                continue
            if pod.ended == "succeeded" or not self._crew.is_taken_away(worker):
                self._outcomes.report(key, name, end_of_pod(pod))
