"""Tells the queues about changed and lost workers, in turns, since a whole pool can go at once."""

from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.ledger.backends import FOLLOW, Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore


class WorkerFollower:
    def __init__(
        self, context: StepContext, tasks: TaskStore, workers: WorkerStore, backends: Backends
    ) -> None:
        self._context = context
        self._tasks = tasks
        self._workers = workers
        self._backends = backends
        self._unfinished: dict[str, dict[str, None]] = {}
        """By tenant, the busy workers whose tasks were not all updated when the turn ended."""

    def follow(self, changes: CacheChanges) -> None:
        turns, worker_pods = self._context.turns, self._context.cache.worker_pods
        for worker in changes.worker_pods:
            if (worker_pod := worker_pods.get(worker)) is None or worker_pod.lost:
                self._workers.forget(worker)
            if not self._follow(worker, worker_pod):
                self._unfinished.setdefault(tenant_of(worker), {})[worker] = None
        for tenant, workers in list(self._unfinished.items()):
            while workers and turns.allows(FOLLOW, tenant):
                if self._follow(worker := next(iter(workers)), worker_pods.get(worker)):
                    del workers[worker]
            if not workers:
                del self._unfinished[tenant]

    def _follow(self, worker: str, worker_pod: WorkerPod | None) -> bool:
        """Return whether that is finished."""
        for backend in self._backends.all:
            backend.follow_worker(worker, worker_pod)
        return worker not in self._tasks.running or self._context.turns.allows(FOLLOW, tenant_of(worker))
