"""Builds the `DemandReport`, which tells the scaler each pool's demand and what each worker runs."""

from dataclasses import dataclass

from sublet.api.envelope import Cause
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import Activity, Demand, DemandReport
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.external.backend import ExternalQueue
from sublet.controllers.ledger.queue.backend import SubletQueue
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore


@dataclass
class DemandReporter:
    _context: StepContext
    _tasks: TaskStore
    _workers: WorkerStore
    _backends: Backends
    _own: SubletQueue
    _external: ExternalQueue

    def report(self, *, full: bool) -> None:
        """Output the rows that have changed since the last report, or all rows if `full`."""
        tasks = self._tasks
        pools, workers = tasks.changed_pools, tasks.changed_workers
        interruptions = self._external.interruptions.take_rows(full=full)
        job_tasks = self._own.jobs.take_rows(full=full)
        if not (full or pools or workers or tasks.gangs.changed or job_tasks or interruptions):
            return
        tasks.changed_pools, tasks.changed_workers = {}, {}
        cache, shard = self._context.cache, self._context.shard
        if full:
            pools = {pool.key: None for pool in cache.policy.pools if shard.has(pool.spec.tenant)}
            spent = [w for w in cache.worker_pods if self._own.jobs.is_spent(w) and shard.has(tenant_of(w))]
            known = [*tasks.running, *self._workers.identified, *self._workers.departures]
            workers = dict.fromkeys([*known, *spent, *self._external.unsure_workers])
        report = DemandReport(shard.number, full, job_tasks=job_tasks, interruptions=interruptions)
        report.demand = {pool: self._demand(pool) for pool in pools}
        report.activity = {key: tasks.activity_of(key) or self._idle_activity(key) for key in workers}
        report.gangs = {key: self._own.unless_backing_off(key) for key in tasks.gangs.take_changed(full=full)}
        self._context.outputs.append(report)

    def _demand(self, pool: str) -> Demand:
        slots, waiting, blind, uncertainty = self._backends.of_tenant(tenant_of(pool)).count(pool)
        cause = self._tasks.causes.get(pool) or Cause(f"policy:{pool}")
        waiting += self._tasks.waiting_gangs[pool]
        return Demand(slots, blind, cause, waiting, self._tasks.typical_s.get(pool, 0), uncertainty)

    def _idle_activity(self, worker: str) -> Activity | None:
        """The row of a worker on which no task is recorded as running."""
        workers = self._workers
        if (worker in workers.departures and workers.is_retired(worker)) or self._own.jobs.is_spent(worker):
            return Activity(retired=True)
        idle = Activity() if worker in workers.identified else None
        return self._external.unsure_activity(worker) or idle
