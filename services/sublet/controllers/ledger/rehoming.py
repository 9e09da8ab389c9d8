"""What a change of policy means for the tasks that wait. Those that run are left to end."""

from collections.abc import Iterator
from itertools import islice

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.api.policy import Policy, Tenant
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.queue import Queue
from sublet.controllers.ledger.routing import Route
from sublet.controllers.ledger.task import Ending

_QUEUE_CHANGED = Route(None, "QueueChanged", "The tenant has changed its queue, so submit the task again.")


class Rehoming:
    """A tenant can have more tasks than one step should look at, so this keeps its place."""

    def __init__(self, store: Store, clerk: Clerk, queue: Queue) -> None:
        self._clerk, self._queue = clerk, queue
        self._left: dict[str, Iterator[str]] = {}
        """By tenant, the tasks that are still to be looked at."""
        self._heirs = store.table("heirs", str)
        """Until then, the pool that it has gained, which the policy alone does not tell after a restart."""

    @property
    def is_done(self) -> bool:
        return not self._left

    def begin(self, before: Policy | None) -> None:
        """`before` is `None` when the ledger has just started, and anything may have changed."""
        policy, book = self._clerk.cache.policy, self._clerk.book
        for name in {*self._left, *self._heirs} - policy.tenant_named.keys():
            self._finish(name)
        for tenant in policy.tenants:
            name, pools = tenant.name, policy.pools_of[tenant.name]
            old = before.tenant_named.get(name) if before else None
            if before and old and (_terms(old), before.pools_of[name]) == (_terms(tenant), pools):
                continue
            self._left[name] = iter(keys := book.open_of(name))
            added = next((pool for pool in pools if before and pool.key not in before.pool_keyed), None)
            if added and keys:
                self._heirs[name] = added.key

    def go_on(self, most: int) -> None:
        """A tenant that is not finished goes to the back, so that it holds up no other."""
        while self._left and most:
            tenant = next(iter(self._left))
            for key in (keys := list(islice(self._left[tenant], most))):
                self.moves(key)
            if most := most - len(keys):
                self._finish(tenant)
            else:
                self._left[tenant] = self._left.pop(tenant)

    def moves(self, key: str) -> bool:
        """Looks at one task now, if its tenant's are still being looked at. Returns whether it has left."""
        clerk, tenant = self._clerk, tenant_of(key)
        if tenant not in self._left or key not in clerk.book.tasks:
            return False
        heir = clerk.cache.policy.pool_keyed.get(self._heirs.get(tenant, ""))
        to_heir = Route(heir, "PoolReplaced", "Its pool is gone, and this one is new.")
        if route := _new_route(key, clerk, self._queue, to_heir):
            _move(key, route, clerk, self._queue)
        return route is not None

    def _finish(self, tenant: str) -> None:
        self._left.pop(tenant, None)
        self._heirs.pop(tenant, None)


def _terms(tenant: Tenant) -> object:
    return tenant.spec.queue, tenant.spec.tokens


def _submission(key: str, clerk: Clerk, queue: Queue) -> TaskSubmitted | None:
    """That of an external queue's ordinary task is not kept."""
    kept = queue.orders.get(key) or clerk.register.entries.get(key)
    return kept.event if kept else None


def _new_route(key: str, clerk: Clerk, queue: Queue, to_added_pool: Route) -> Route | None:
    """A task whose pool is gone, with no other to go to, waits: the pool may only be being applied again."""
    task, order = clerk.book.tasks[key], queue.orders.get(key)
    if task.state != "waiting" or (order and queue.tickets[key].seat):
        return None
    if (order is not None) != clerk.cache.policy.uses_sublets_queue(tenant_of(key)):
        return _QUEUE_CHANGED
    pool_is_gone = task.pool not in clerk.cache.policy.pool_keyed
    if (event := _submission(key, clerk, queue)) is None:
        return to_added_pool if pool_is_gone and to_added_pool.pool else None
    if task.is_placed and clerk.register.entries[key].allocation and not pool_is_gone:
        return None
    route = clerk.route(event, queue.tickets[key].least_memory if order else 0)
    if route.pool is None:
        # Nodes that have gone since it was admitted may come back.
        return None if pool_is_gone or route.reason in ("ImpossibleTopology", "TooFewNodes") else route
    return route if (route.pool.key, route.placement is not None) != (task.pool, task.is_placed) else None


def _move(key: str, route: Route, clerk: Clerk, queue: Queue) -> None:
    task, cause = clerk.book.take(key), Cause(f"policy:{tenant_of(key)}")
    if route.pool is None:
        clerk.end(key, task, Ending("refused", route.reason, route.message), cause)
    else:
        clerk.move(key, task, _submission(key, clerk, queue), route, cause)
    clerk.put(key, task, cause)
    if key in queue.orders and route.pool is None:
        queue.remove(key)
    elif key in queue.orders:
        queue.line_up(key, clerk.now.watermark)
