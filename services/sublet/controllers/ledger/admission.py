"""Decides whether a tenant has room for another open task."""

from sublet.api import exact_json
from sublet.api.events import TaskFinished, TaskSubmitted
from sublet.api.policy import key_of
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.memory_budget import MemoryBudget
from sublet.controllers.ledger.routing.slots import Route
from sublet.controllers.ledger.tasks import gang_store
from sublet.controllers.ledger.tasks.record import WorkerEvent
from sublet.controllers.ledger.tasks.store import TaskStore

START_OVERDRAFT = 100_000
"""How far starts may take a tenant beyond `maxOpenTasks`. A dropped start makes a busy worker look idle."""
_SPARE_SLOTS = 16
"""A start often overtakes the finish that freed its slot."""


class Admission:
    def __init__(self, context: StepContext, tasks: TaskStore, budget: MemoryBudget) -> None:
        self._context = context
        self._tasks = tasks
        self._budget = budget

    def check(self, event: TaskSubmitted, route: Route) -> Route | None:
        """Return the refusal of a submission that has a pool, if it is past a limit."""
        if self._tasks_left(tenant := event.tenant) <= 0:
            most = self._context.tenant_spec(tenant).max_open_tasks
            return Route(None, "TooManyTasks", f"Tenant {tenant} is at its maxOpenTasks, {most:,}.")
        if route.placement and (refusal := self._check_placement(tenant, route.placement.select)):
            return refusal
        keeps_payload = event.payload is not None and self._context.uses_sublets_queue(tenant)
        return self._budget.check(tenant, exact_json.size_of(event.payload) if keeps_payload else 0)

    def allows(self, event: WorkerEvent) -> bool:
        """Whether a worker's event may open a task, or make an open one larger by naming another worker."""
        tenant, worker = event.tenant, key_of(event.tenant, event.worker or "")
        is_open = key_of(tenant, event.task) in self._tasks.open_by_tenant.get(tenant, ())
        if not is_open and self._tasks_left(tenant) <= -START_OVERDRAFT:
            return False
        if isinstance(event, TaskFinished):
            always_counts = is_open
        else:
            slots = self._context.concurrency_of(worker)
            always_counts = slots > 0 and len(self._tasks.running.get(worker, ())) < slots + _SPARE_SLOTS
        return always_counts or self._budget.allows_overdraft(tenant)

    def _tasks_left(self, tenant: str) -> int:
        open_tasks = self._tasks.open_by_tenant.get(tenant, ())
        return self._context.tenant_spec(tenant).max_open_tasks - len(open_tasks)

    def _check_placement(self, tenant: str, select: str | None) -> Route | None:
        if not self._tasks.gangs.allows_select(tenant, select):
            most = gang_store.MOST_SELECTS
            message = f"The open tasks of Tenant {tenant} have {most} different selects already."
            return Route(None, "TooManySelects", message)
        most = self._context.tenant_spec(tenant).max_placed_tasks
        pools = self._context.cache.policy.pools_of[tenant]
        if sum(self._tasks.waiting_gangs[pool.key] for pool in pools) < most:
            return None
        message = (
            f"Tenant {tenant} is at its maxPlacedTasks, {most:,}. "
            "Submit the task again when some have started, or raise that field."
        )
        return Route(None, "TooManyPlacements", message)
