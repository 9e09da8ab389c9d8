"""Accumulates one tenant's delays, core time and lost work during a simulation."""

from collections import Counter
from dataclasses import dataclass, field

from sublet.adapters.display.charts import Steps
from sublet.api.events import Placement, TaskEnded, TaskFinished, TaskSubmitted
from sublet.api.policy import Pool, Tenant
from sublet.controllers.framework.resources import thousandths
from sublet.simulation.actors.tasks import ends_task, is_placed
from sublet.simulation.results.reserved_waits import GangDemand, ReservedWaits


@dataclass(slots=True)
class OpenTask:
    event: TaskSubmitted
    submitted: float
    pool: Pool | None = None
    running: dict[str, float] = field(default_factory=dict)
    """When the task started on each worker, or on each node of a bare hold."""
    started: float | None = None
    ran_s: float = 0
    """`started` and `ran_s` describe the latest attempt. `ran_s` is summed over its workers."""


@dataclass(slots=True)
class TenantStats:
    tenant: Tenant
    waits: ReservedWaits
    open: dict[str, OpenTask] = field(default_factory=dict)
    tasks: int = 0
    delays: list[float] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    busy_core_s: float = 0
    useful_s: float = 0
    lost_s: float = 0
    last_finish: float = 0
    reserved: Steps = field(default_factory=list)
    cores: Steps = field(default_factory=lambda: [(0, 0)])
    notices: Counter[float] = field(default_factory=Counter)
    evictions: Counter[float] = field(default_factory=Counter)

    def assign_pool(self, task: OpenTask, pool: Pool | None) -> None:
        if task.pool is not None and self.waits.gangs.pop(task.event.task, None) is None:
            self.waits.open_tasks[task.pool.key] -= 1
        if pool is not None and is_placed(task.event, pool):
            self.waits.gangs[task.event.task] = _gang_demand(task.event, pool)
        elif pool is not None:
            self.waits.open_tasks[pool.key] += 1
        task.pool = pool

    def start(self, task: OpenTask, where: str, time: float) -> None:
        if not task.running:
            task.started = time
            task.ran_s = 0
        task.running[where] = time
        if gang := self.waits.gangs.get(task.event.task):
            gang.running = True

    def finish(self, task: OpenTask, event: TaskFinished | TaskEnded, time: float) -> None:
        named = event.worker if isinstance(event, TaskFinished) else None
        for where in [each for each in task.running if named in (None, each)]:
            ran_s = time - task.running.pop(where)
            self.last_finish = time
            task.ran_s += ran_s
            self.busy_core_s += ran_s * _cores_of(task)
            self.lost_s += ran_s * (event.outcome == "evicted")
        if task.running:
            return
        if gang := self.waits.gangs.get(event.task):
            gang.running = False
        if not ends_task(event, self.tenant):
            return
        if task.started is not None and event.outcome != "expired":
            self.delays.append(task.started - task.submitted)
            self.useful_s += task.ran_s
        self.assign_pool(self.open.pop(event.task), None)
        self.outcomes[event.outcome] += 1


def _gang_demand(task: TaskSubmitted, pool: Pool) -> GangDemand:
    placement = task.placement or Placement()
    size = thousandths(pool.spec.worker.requests)
    return GangDemand(
        requests={name: amount * placement.count for name, amount in size.items()},
        needs_particular_nodes=bool(placement.select or placement.exclusive or task.token),
    )


def _cores_of(task: OpenTask) -> float:
    """Return the cores that the task uses on each of its workers."""
    if task.pool is None or (task.event.placement and task.event.placement.bare):
        return 0
    worker = task.pool.spec.worker
    return worker.requests.get("cpu", 0) / (1 if is_placed(task.event, task.pool) else worker.concurrency)
