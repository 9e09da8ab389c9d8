"""Routes a task that has a token or a placement, among the pools where it can be placed."""

from collections.abc import Sequence
from typing import NamedTuple

from sublet.api.events import Placement, TaskSubmitted
from sublet.api.policy import Pool
from sublet.controllers.framework.cache import Cache
from sublet.controllers.ledger.gangs import limits
from sublet.controllers.ledger.routing import Route, Slot, able_slots, choose, route

_ANYWHERE = Placement()
_MOST_PROSPECTS = 10_000


class _Prospect(NamedTuple):
    obstacle: limits.Obstacle | None
    has_nodes: bool


class Admission:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._prospects: dict[tuple[str, str | None, Placement, bool], _Prospect] = {}

    def forget(self) -> None:
        """The nodes or the pools have changed."""
        self._prospects.clear()

    def route(self, task: TaskSubmitted, slots: Sequence[Slot], memory: int | None) -> Route:
        policy, placement = self._cache.policy, task.placement or _ANYWHERE
        if not policy.tenant_named[task.tenant].spec.may_use(task.token):
            return Route(None, "ForbiddenToken", f"Tenant {task.tenant} may not use the token {task.token}.")
        of_nodes = self._only_nodes_have_the_token(task, slots)
        if placement == _ANYWHERE and not of_nodes:
            return route(task, slots, memory)
        if obstacle := limits.in_itself(placement, policy.grid_of[task.tenant].spec):
            return Route(None, *obstacle)
        able = able_slots(task.model_copy(update={"token": None}) if of_nodes else task, slots)
        if isinstance(able, Route):
            return able
        prospects = [(slot, self._prospect(task, placement, slot.pool)) for slot in able]
        if not (possible := [slot for slot, each in prospects if each.obstacle is None]):
            return Route(None, *next(each.obstacle for _, each in prospects if each.obstacle))
        at_hand = [slot for slot, each in prospects if each.obstacle is None and each.has_nodes]
        return choose(task, at_hand or possible, memory)._replace(placement=placement)

    def _only_nodes_have_the_token(self, task: TaskSubmitted, slots: Sequence[Slot]) -> bool:
        names = [task.pool] if isinstance(task.pool, str) else task.pool
        return self._cache.node_token(task.token) is not None and not any(
            slot.pool.spec.token == task.token and (names is None or slot.pool.name in names)
            for slot in slots
        )

    def _prospect(self, task: TaskSubmitted, placement: Placement, pool: Pool) -> _Prospect:
        """Kept, since it takes a look at every node."""
        shape = placement.model_copy(update={"select": None, "drain_timeout": None})
        case = (pool.key, task.token, shape, takes_any_pool(task))
        if case not in self._prospects:
            if len(self._prospects) >= _MOST_PROSPECTS:
                self.forget()
            self._prospects[case] = self._judge(task, shape, pool)
        return self._prospects[case]

    def _judge(self, task: TaskSubmitted, placement: Placement, pool: Pool) -> _Prospect:
        cache, policy = self._cache, self._cache.policy
        grid, terms = policy.grid_of[task.tenant].spec, policy.tenant_named[task.tenant].spec
        pools = policy.pools_of[task.tenant] if takes_any_pool(task) else [pool]
        nodes = [
            node
            for node in (() if grid.elastic else cache.nodes.values())
            if any(cache.suits(node, each, task.token) for each in pools)
        ]
        worker = cache.requests_of(pool)
        obstacle = (
            limits.in_pool(placement, pool)
            or limits.on_nodes(placement, worker, nodes)
            or limits.in_policy(limits.least_taken(placement, worker, nodes), grid, terms)
        )
        return _Prospect(obstacle, bool(nodes))


def takes_any_pool(task: TaskSubmitted) -> bool:
    return task.placement is not None and task.placement.bare and task.pool is None
