"""Builds the `DemandReport`, which tells the scaler each pool's demand and what each worker runs.

The rows are not kept in a `ReplicatedTable`, which would track the changed keys by itself. Those keys
(`TaskStore.changed_pools` and `changed_workers`) are also the work queues of the parts that run earlier in a
step, such as the dispatcher. So the parts only mark a key, and its row is computed here, once in a step.
"""

from collections import defaultdict

from sublet.api.envelope import Cause
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import Activity, Demand, DemandReport
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore

MOST_STRANGERS = 5000
"""How many busy workers are reported for a tenant that are no pod yet. An event can name any worker."""
MOST_BEYOND_SLOTS = 1000
"""How many more tasks than it has slots a worker's row names."""


class DemandReporter:
    def __init__(
        self, context: StepContext, tasks: TaskStore, workers: WorkerStore, backends: Backends
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._workers = workers
        self._backends = backends
        self._strangers: defaultdict[str, set[str]] = defaultdict(set)

    def report(self, changes: CacheChanges, *, full: bool) -> None:
        """Output the rows that have changed since the last report, or all rows if `full`."""
        tasks, gangs, shard = self._tasks, self._gangs, self._context.shard
        pools, workers = tasks.changed_pools, tasks.changed_workers
        tasks.changed_pools, tasks.changed_workers = {}, {}
        for worker, before in changes.worker_pods.items():
            if before is None and worker in tasks.running:
                workers[worker] = None
        if full:
            pools = {pool.key: None for pool in self._cache.policy.pools if shard.has(pool.spec.tenant)}
            workers = dict.fromkeys([*tasks.running, *self._workers.identified, *self._workers.departures])
        report = DemandReport(
            shard.number,
            full,
            demand={pool: self._demand(pool) for pool in pools},
            activity={key: self._activity(key) for key in workers if self._is_reported(key)},
        )
        for key in gangs.records if full else gangs.changed:
            report.gangs[key] = record.gang if (record := gangs.records.get(key)) else None
        for backend in self._backends.all:
            backend.amend(report)
        gangs.changed, gangs.moved = {}, []
        if full or pools or workers or report.gangs or report.job_tasks or report.interruptions:
            self._context.outputs.append(report)

    def _demand(self, pool: str) -> Demand:
        tasks = self._tasks
        cause = tasks.causes.get(pool) or Cause(f"policy:{pool}")
        waiting = tasks.waiting[pool] + tasks.waiting_gangs[pool]
        return Demand(tasks.open_slots[pool], False, cause, waiting, tasks.typical_s.get(pool, 0))

    def _is_reported(self, worker: str) -> bool:
        if worker in self._cache.worker_pods or worker not in self._tasks.running:
            if self._strangers:
                self._strangers[tenant_of(worker)].discard(worker)
            return True
        if len(strangers := self._strangers[tenant_of(worker)]) < MOST_STRANGERS:
            strangers.add(worker)
        return worker in strangers

    def _activity(self, worker: str) -> Activity | None:
        if worker in self._tasks.running:
            return self._tasks.activity_of(worker, self._context.concurrency_of(worker) + MOST_BEYOND_SLOTS)
        if worker in self._workers.departures and self._workers.is_retired(worker):
            return Activity(retired=True)
        return Activity() if worker in self._workers.identified else None
