"""Routes a task that has a token or a placement, among the pools where it can be placed."""

from collections.abc import Sequence
from typing import NamedTuple

from sublet.api.events import Placement, TaskSubmitted
from sublet.api.policy import Pool
from sublet.controllers.framework.cache import Cache
from sublet.controllers.ledger.routing import limits
from sublet.controllers.ledger.routing.slots import Route, Slot, choose, eligible_slots, route

_ANYWHERE = Placement()
_MOST_CACHED = 10_000


class _Feasibility(NamedTuple):
    obstacle: Route | None
    has_nodes: bool


class PlacementRouter:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._results: dict[tuple[str, str | None, Placement, bool], _Feasibility] = {}

    def invalidate(self) -> None:
        self._results.clear()

    def route(self, task: TaskSubmitted, slots: Sequence[Slot], memory: int | None) -> Route:
        policy, placement = self._cache.policy, task.placement or _ANYWHERE
        if not policy.tenant_named[task.tenant].spec.may_use(task.token):
            return Route(None, "ForbiddenToken", f"Tenant {task.tenant} may not use the token {task.token}.")
        is_node_token = self._only_nodes_have_the_token(task, slots)
        if placement == _ANYWHERE and not is_node_token:
            return route(task, slots, memory)
        if obstacle := limits.check_fields(placement, policy.grid_of[task.tenant].spec):
            return obstacle
        eligible = eligible_slots(task.model_copy(update={"token": None}) if is_node_token else task, slots)
        if isinstance(eligible, Route):
            return eligible
        results = [(slot, self._feasibility(task, placement, slot.pool)) for slot in eligible]
        if not (possible := [slot for slot, each in results if each.obstacle is None]):
            return next(each.obstacle for _, each in results if each.obstacle)
        with_nodes = [slot for slot, each in results if each.obstacle is None and each.has_nodes]
        return choose(task, with_nodes or possible, memory)._replace(placement=placement)

    def _only_nodes_have_the_token(self, task: TaskSubmitted, slots: Sequence[Slot]) -> bool:
        names = [task.pool] if isinstance(task.pool, str) else task.pool
        return self._cache.node_token(task.token) is not None and not any(
            slot.pool.spec.token == task.token and (names is None or slot.pool.name in names)
            for slot in slots
        )

    def _feasibility(self, task: TaskSubmitted, placement: Placement, pool: Pool) -> _Feasibility:
        """The result is cached, since computing it scans every node."""
        shape = placement.model_copy(update={"select": None, "drain_timeout": None})
        case = (pool.key, task.token, shape, takes_any_pool(task))
        if case not in self._results:
            if len(self._results) >= _MOST_CACHED:
                self.invalidate()
            self._results[case] = self._evaluate(task, shape, pool)
        return self._results[case]

    def _evaluate(self, task: TaskSubmitted, placement: Placement, pool: Pool) -> _Feasibility:
        cache, policy = self._cache, self._cache.policy
        grid, tenant = policy.grid_of[task.tenant].spec, policy.tenant_named[task.tenant].spec
        pools = policy.pools_of[task.tenant] if takes_any_pool(task) else [pool]
        nodes = [
            node
            for node in (() if grid.elastic else cache.nodes.values())
            if any(cache.suits(node, each, task.token) for each in pools)
        ]
        worker = cache.requests_of(pool)
        obstacle = (
            limits.check_pool(placement, pool)
            or limits.check_nodes(placement, worker, nodes)
            or limits.check_quota(limits.least_resources(placement, worker, nodes), grid, tenant)
        )
        return _Feasibility(obstacle, bool(nodes))


def takes_any_pool(task: TaskSubmitted) -> bool:
    return task.placement is not None and task.placement.bare and task.pool is None
