"""Routes a submission under the current policy, pod templates and nodes."""

from sublet.api.events import TaskSubmitted
from sublet.api.events.outbound import CURED_BY_A_POOL
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import OWN_TAINTS
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.resources import ONE, UNLIMITED
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.routing.memory import MemoryEstimator
from sublet.controllers.ledger.routing.placement import PlacementRouter
from sublet.controllers.ledger.routing.slots import Route, Slot, route, slots_in
from sublet.controllers.ledger.tasks.record import TaskRecord


class PoolRouter:
    def __init__(self, store: Store, context: StepContext) -> None:
        self._context = context
        self._cache = context.cache
        self._placements = PlacementRouter(context.cache)
        self._memory = MemoryEstimator(store)
        self.slots: dict[str, list[Slot]] = {}
        """Each tenant's slots, smallest first."""

    def follow(self, changes: CacheChanges) -> None:
        cache = self._cache
        if changes.policy:
            self._memory.forget_all_but(cache.policy.tenant_named, self._context.now.time)
        if changes.policy or changes.templates:
            self.slots = slots_in(cache.policy, cache.requests_of)
            self._placements.invalidate()
        elif any(_essentials(old) != _essentials(cache.nodes.get(key)) for key, old in changes.nodes.items()):
            self._placements.invalidate()

    def route(self, event: TaskSubmitted, least_memory: int = 0) -> Route:
        expected = self._memory.expected(event.tenant, event.key, event.kind)
        memory = max(expected or 0, least_memory) or expected
        slots = self.slots.get(event.tenant)
        if slots is None or (event.placement is None and event.token is None):
            return route(event, slots, memory)
        return self._placements.route(event, slots, memory)

    def lacks_a_pool(self, event: TaskSubmitted) -> bool:
        """Whether the task would be refused for a reason that a new Tenant or Pool could remove."""
        if not (slots := self.slots.get(event.tenant)):
            return True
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
