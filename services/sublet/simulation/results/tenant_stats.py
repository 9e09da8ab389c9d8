"""Accumulates one tenant's delays, core time and lost work during a simulation."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sublet.accounting.amounts import covered, flavors_of
from sublet.adapters.display.charts import Steps
from sublet.api.events import Placement, TaskEnded, TaskFinished, TaskSubmitted
from sublet.api.policy import Pool, Tenant
from sublet.api.units import Quantities
from sublet.controllers.framework.resources import ONE, Resources, thousandths
from sublet.simulation.actors.tasks import ends_task, is_placed
from sublet.simulation.results.reserved_waits import ReservedWaits
from sublet.simulation.results.team_demand import GangDemand, TeamDemand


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
    counted_as: str = ""
    """The key of its pool in `TeamDemand`, or for a row of pods that of its pod set."""
    flavor: str | None = None


@dataclass(slots=True)
class TenantStats:
    tenant: Tenant
    demand: TeamDemand
    waits: ReservedWaits
    flavored_names: list[str]
    reservation: Quantities | None = None
    open: dict[str, OpenTask] = field(default_factory=dict)
    tasks: int = 0
    delays: list[float] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    busy_core_s: float = 0
    useful_s: float = 0
    lost_s: float = 0
    last_finish: float = 0
    reserved: defaultdict[str, Steps] = field(default_factory=lambda: defaultdict(list))
    held: defaultdict[str, Steps] = field(default_factory=lambda: defaultdict(lambda: [(0, 0)]))
    borrowed: defaultdict[str, Steps] = field(default_factory=lambda: defaultdict(list))
    """These three are by resource. They, `notices` and `evictions` cover a department's whole subtree."""
    notices: Counter[float] = field(default_factory=Counter)
    evictions: Counter[float] = field(default_factory=Counter)

    def reserve(self, reservation: Quantities, time: float) -> None:
        self.reservation = reservation
        self.waits.reserved = thousandths(reservation)
        for name in {"cpu", *self.flavored_names}:
            _step_to(self.reserved[name], time, reservation.get(name, 0))
        self._note_borrowing(time)

    def count_worker(self, size: Resources, sign: int, time: float) -> None:
        for name in size.keys() & {"cpu", *self.flavored_names}:
            _step_to(self.held[name], time, self.held[name][-1][1] + sign * size[name] / ONE)
        self._note_borrowing(time)

    def _note_borrowing(self, time: float) -> None:
        held = {name: self.held[name][-1][1] for name in self.flavored_names}
        beyond = {name: max(0, held[name] - covered(name, self.reservation or {}, held)) for name in held}
        for name, amount in beyond.items():
            in_flavors = sum(beyond[each] for each in flavors_of(name, beyond))
            _step_to(self.borrowed[name], time, max(amount, in_flavors))

    def assign_pool(self, task: OpenTask, pool: Pool | None) -> None:
        event, demand = task.event, self.demand
        if task.pool is not None and demand.gangs.pop(event.task, None) is None:
            demand.open_tasks[task.counted_as] -= 1
        if task.pool is not None and event.own_pod:
            demand.leave_pod_set(task.pool.key, task.counted_as)
        task.pool = pool
        if pool is None:
            return
        task.counted_as = (
            demand.join_pod_set(pool.key, thousandths(event.requests)) if event.own_pod else pool.key
        )
        if is_placed(event, pool):
            demand.gangs[event.task] = _gang_demand(event, task.counted_as)
        else:
            demand.open_tasks[task.counted_as] += 1

    def start(self, task: OpenTask, where: str, flavor: str | None, time: float) -> None:
        if not task.running:
            task.started = time
            task.ran_s = 0
        task.running[where] = time
        if gang := self.demand.gangs.get(task.event.task):
            gang.running = True
            gang.flavor = flavor
        elif task.event.own_pod:
            task.flavor = flavor
            self.demand.running[task.counted_as][flavor] += 1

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
        if gang := self.demand.gangs.get(event.task):
            gang.running = False
        elif task.event.own_pod:
            self.demand.stop_pod(task.counted_as, task.flavor)
        if not (event.outcome != "evicted" if task.event.own_pod else ends_task(event, self.tenant)):
            return
        if task.started is not None and event.outcome != "expired":
            self.delays.append(task.started - task.submitted)
            self.useful_s += task.ran_s
        self.assign_pool(self.open.pop(event.task), None)
        self.outcomes[event.outcome] += 1


def _step_to(steps: Steps, time: float, amount: float) -> None:
    if steps and steps[-1][0] == time:
        steps.pop()
    steps.append((time, round(amount, 3)))


def _gang_demand(task: TaskSubmitted, pool: str) -> GangDemand:
    placement = task.placement or Placement()
    return GangDemand(
        pool=pool,
        workers=placement.count,
        needs_particular_nodes=bool(placement.select or placement.exclusive or task.token),
    )


def _cores_of(task: OpenTask) -> float:
    """Return the cores that the task uses on each of its workers."""
    if task.pool is None or (task.event.placement and task.event.placement.bare):
        return 0
    if task.event.own_pod:
        return task.event.requests.get("cpu", 0)
    worker = task.pool.spec.worker
    return worker.requests.get("cpu", 0) / (1 if is_placed(task.event, task.pool) else worker.concurrency)
