"""Builds the `DemandReport`, which tells the scaler each pool's demand and what each worker runs.

The rows are not kept in a `ReplicatedTable`, which would track the changed keys by itself. Those keys
(`TaskStore.changed_pools` and `changed_workers`) are also the work queues of the parts that run earlier in a
step, such as the dispatcher. So the parts only mark a key, and its row is computed here, once in a step.
"""

from sublet.api.envelope import Cause
from sublet.controllers.framework.messages.ledger import Activity, Demand, DemandReport
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore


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

    def report(self, *, full: bool) -> None:
        """Output the rows that have changed since the last report, or all rows if `full`."""
        tasks, gangs, shard = self._tasks, self._gangs, self._context.shard
        pools, workers = tasks.changed_pools, tasks.changed_workers
        tasks.changed_pools, tasks.changed_workers = {}, {}
        if full:
            pools = {pool.key: None for pool in self._cache.policy.pools if shard.has(pool.spec.tenant)}
            workers = dict.fromkeys([*tasks.running, *self._workers.identified, *self._workers.departures])
        report = DemandReport(
            shard.number,
            full,
            demand={pool: self._demand(pool) for pool in pools},
            activity={key: tasks.activity_of(key) or self._idle_activity(key) for key in workers},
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

    def _idle_activity(self, worker: str) -> Activity | None:
        if worker in self._workers.departures and self._workers.is_retired(worker):
            return Activity(retired=True)
        return Activity() if worker in self._workers.identified else None
