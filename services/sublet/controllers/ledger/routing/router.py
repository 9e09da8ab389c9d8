"""Routes a submission under the current policy, pod templates and nodes."""

from sublet.api.events import Placement, TaskSubmitted
from sublet.api.events.outbound import CURED_BY_A_POOL
from sublet.api.policy import Pool
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import OWN_TAINTS
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.resources import ONE, UNLIMITED
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.routing import limits
from sublet.controllers.ledger.routing.ceilings import Ceilings
from sublet.controllers.ledger.routing.memory import MemoryEstimator
from sublet.controllers.ledger.routing.slots import Route, Slot, choose, eligible_slots, route, slots_in
from sublet.controllers.ledger.routing.suitable_nodes import SuitableNodes, suitable_nodes
from sublet.controllers.ledger.tasks.record import TaskRecord

_ANYWHERE = Placement()


class PoolRouter:
    def __init__(self, store: Store, context: StepContext) -> None:
        self._context = context
        self._cache = context.cache
        self._nodes: dict[tuple[str, str | None, bool], list[SuitableNodes]] = {}
        self._ceilings = Ceilings(self._cache)
        self._memory = MemoryEstimator(store)
        self.slots: dict[str, list[Slot]] = {}
        """Each tenant's slots, smallest first."""

    def follow(self, changes: CacheChanges) -> None:
        cache = self._cache
        if changes.policy:
            self._ceilings = Ceilings(cache)
            self._memory.forget_all_but(cache.policy.tenant_named, self._context.now.time)
        if changes.policy or changes.templates:
            self.slots = slots_in(cache.policy, cache.requests_of)
            self._nodes.clear()
        elif any(_essentials(old) != _essentials(cache.nodes.get(key)) for key, old in changes.nodes.items()):
            self._nodes.clear()

    def route(self, event: TaskSubmitted, least_memory: int = 0) -> Route:
        if message := self._cache.policy.why_no_tasks(event.tenant):
            return Route(None, "NoPool", message)
        if refusal := self._refusal_by_selector(event):
            return refusal
        expected = self._memory.expected(event.tenant, event.key, event.kind)
        memory = max(expected or 0, least_memory) or expected
        slots = self.slots.get(event.tenant)
        if slots is None or (event.placement is None and event.token is None):
            return route(event, slots, memory)
        return self._place(event, slots, memory)

    def _refusal_by_selector(self, task: TaskSubmitted) -> Route | None:
        """A Pool with a selector has no slots, so `route` would say that it does not exist."""
        policy, named = self._cache.policy, task.pool
        if named is None and self.slots.get(task.tenant):
            return None
        names = [named] if isinstance(named, str) else named
        for pool in policy.pools_of.get(task.tenant, ()):
            if pool.spec.selector is not None and (names is None or pool.name in names):
                message = (
                    f"Pool {pool.name} has a selector, so it runs the pods of Tenant {task.tenant} and "
                    "takes no tasks. A task needs a Pool with a targetRef or a templateRef."
                )
                return Route(None, "NoPool" if names is None else "UnknownPool", message)
        return None

    def _place(self, task: TaskSubmitted, slots: list[Slot], memory: int | None) -> Route:
        """Route a task that has a token or a placement, among the pools where it can be placed."""
        policy, placement = self._cache.policy, task.placement or _ANYWHERE
        if not policy.tenant_named[task.tenant].spec.may_use(task.token):
            return Route(None, "ForbiddenToken", f"Tenant {task.tenant} may not use the token {task.token}.")
        is_node_token = self._only_nodes_have_the_token(task, slots)
        if placement == _ANYWHERE and not is_node_token:
            return route(task, slots, memory)
        if refusal := limits.check_fields(placement, policy.grid_of[task.tenant].spec):
            return refusal
        eligible = eligible_slots(task.model_copy(update={"token": None}) if is_node_token else task, slots)
        if isinstance(eligible, Route):
            return eligible
        results = [(slot, self._feasibility(task, placement, slot.pool)) for slot in eligible]
        if not (possible := [slot for slot, each in results if each.refusal is None]):
            return next(each.refusal for _, each in results if each.refusal)
        with_nodes = [slot for slot, each in results if each.refusal is None and each.has_nodes]
        return choose(task, with_nodes or possible, memory)._replace(placement=placement)

    def _only_nodes_have_the_token(self, task: TaskSubmitted, slots: list[Slot]) -> bool:
        names = [task.pool] if isinstance(task.pool, str) else task.pool
        return self._cache.node_token(task.token) is not None and not any(
            slot.pool.spec.token == task.token and (names is None or slot.pool.name in names)
            for slot in slots
        )

    def _feasibility(self, task: TaskSubmitted, placement: Placement, pool: Pool) -> limits.Feasibility:
        case = (pool.key, self._cache.node_token(task.token), any_pool := limits.takes_any_pool(task))
        if case not in self._nodes:
            self._nodes[case] = suitable_nodes(self._cache, pool, task.token, any_pool=any_pool)
        worker = self._cache.requests_of(pool.key)
        return limits.check_capacity(placement, pool, worker, self._nodes[case], self._ceilings)

    def lacks_a_pool(self, event: TaskSubmitted) -> bool:
        """Whether the task would be refused for a reason that a new Tenant or Pool could remove."""
        if not (slots := self.slots.get(event.tenant)):
            return True
        if event.not_before is not None and self._cache.policy.uses_sublets_queue(event.tenant):
            return False  # Sublet's own queue refuses a delayed task in every pool.
        if event.token is None and event.placement is None and not event.requests:
            # Most tasks are like this, and the shortcut saves routing them twice.
            plain = (slot.pool for slot in slots if slot.pool.spec.token is None)
            if any(event.pool in (None, pool.name) for pool in plain):
                return False
        return self.route(event).reason in CURED_BY_A_POOL

    def slot_memory(self, pool: str | None) -> int:
        slots = self.slots.get(tenant_of(pool or ""), ())
        return next((slot.memory for slot in slots if slot.pool.key == pool), UNLIMITED)

    def record_peak(self, key: str, task: TaskRecord, peak_bytes: float | None, *, oom: bool) -> None:
        """An OOM-killed task needs more than its slot, whatever peak it reported."""
        peak = round(peak_bytes * ONE) if peak_bytes is not None else None
        if oom and (slot := self.slot_memory(task.pool)) < UNLIMITED:
            peak = max(peak or 0, slot + ONE)
        if peak is not None:
            self._memory.record(tenant_of(key), task.key, task.kind, peak, self._context.now.time)


def _essentials(node: Node | None) -> object:
    """The fields of a node that decide whether a placement is possible. Sublet's own taints are temporary."""
    return node and (node.allocatable, node.labels, [t for t in node.taints if t.key not in OWN_TAINTS])
