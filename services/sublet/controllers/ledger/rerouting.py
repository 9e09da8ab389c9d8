"""Routes a tenant's waiting tasks again when its policy changes. Running tasks are left to finish.

A tenant can have more tasks than one step should process, so the work is spread over several steps.
"""

from collections.abc import Iterator

from sublet.api.envelope import Cause
from sublet.api.policy import Policy
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.backends import Backends, QueuedTask
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.routing.slots import Route
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.record import TaskRecord
from sublet.controllers.ledger.tasks.store import TaskStore

_CHORE = "reroute"
_COST_OF_A_CHECK = 2 / 5
_QUEUE_CHANGED = Route(None, "QueueChanged", "The tenant has changed its queue, so submit the task again.")


class Rerouter:
    def __init__(
        self,
        store: Store,
        context: StepContext,
        tasks: TaskStore,
        router: PoolRouter,
        lifecycle: TaskLifecycle,
        backends: Backends,
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._router = router
        self._lifecycle = lifecycle
        self._backends = backends
        self._unchecked: dict[str, Iterator[str]] = {}
        self._added_pools = store.table("heirs", str)
        """The new pool of each tenant with unchecked tasks. After a restart, the policy does not show it."""

    def begin(self, before: Policy | None) -> None:
        """`before` is `None` when the ledger has just started, so that anything may have changed."""
        policy = self._cache.policy
        for name in {*self._unchecked, *self._added_pools} - policy.tenant_named.keys():
            self._finish(name)
        for name in policy.tenant_named:
            if before and _routing_inputs(before, name) == _routing_inputs(policy, name):
                continue
            self._unchecked[name] = iter(keys := self._tasks.open_of(name))
            added = [pool for pool in policy.pools_of[name] if before and pool.key not in before.pool_keyed]
            if added and keys:
                self._added_pools[name] = added[0].key

    def advance(self) -> None:
        turns = self._context.turns
        for tenant, keys in list(self._unchecked.items()):
            while turns.allows(_CHORE, tenant):
                if (key := next(keys, None)) is None:
                    self._finish(tenant)
                    break
                turns.spend(_CHORE, tenant, 1 if self.reroute(key) else _COST_OF_A_CHECK)

    def reroute(self, key: str) -> bool:
        """Check one task now, if its tenant is being rerouted. Return whether it was moved or refused."""
        if tenant_of(key) not in self._unchecked or (task := self._tasks.records.get(key)) is None:
            return False
        backend = self._backends.of_task(key)
        if task.state != "waiting" or (queued := backend.queued(key)) is None:
            return False
        is_same_queue = backend is self._backends.of_tenant(tenant_of(key))
        if (route := self._new_route(key, task, queued) if is_same_queue else _QUEUE_CHANGED) is None:
            return False
        self._lifecycle.reroute(key, queued.submission, route, Cause(f"policy:{tenant_of(key)}"))
        backend.sync(key)
        return True

    def _new_route(self, key: str, task: TaskRecord, queued: QueuedTask) -> Route | None:
        """A task whose pool is gone keeps waiting if no other pool fits, since the pool may be reapplied."""
        pools = self._cache.policy.pool_keyed
        pool_is_gone = task.pool not in pools
        if queued.submission is None:
            added = pools.get(self._added_pools.get(tenant_of(key), "")) if pool_is_gone else None
            return Route(added, "PoolReplaced", "Its pool is gone, and this one is new.") if added else None
        if task.is_gang and self._gangs.records[key].allocation and not pool_is_gone:
            return None
        route = self._router.route(queued.submission, queued.least_memory)
        if route.pool is None:
            # Nodes that have gone since the task was admitted may come back.
            return None if pool_is_gone or route.reason in ("ImpossibleTopology", "TooFewNodes") else route
        return route if (route.pool.key, route.placement is not None) != (task.pool, task.is_gang) else None

    def _finish(self, tenant: str) -> None:
        self._unchecked.pop(tenant, None)
        self._added_pools.pop(tenant, None)


def _routing_inputs(policy: Policy, name: str) -> object:
    tenant = policy.tenant_named.get(name)
    return tenant and (tenant.spec.queue, tenant.spec.tokens, policy.pools_of[name])
