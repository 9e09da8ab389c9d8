"""Keeps a grid's nodes and its capacity current."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import reduce

from sublet.api.policy import Grid
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.messages.scaler import ANY_NODE
from sublet.controllers.framework.resources import UNLIMITED, thousandths
from sublet.controllers.scaler.cache.model import FeasibleNodes, NodeInfo, PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.sizes import Size, along, at_least_zero, fits, how_many, minus, plus


def _share_reaches(room: GridState, cache: Cache) -> list[FeasibleNodes]:
    reaches: defaultdict[Hashable, FeasibleNodes] = defaultdict(FeasibleNodes)
    for pool in room.pools:
        demands = repr((pool.spec.node_selector, pool.key in cache.targets, pool.fingerprint))
        pool.reach = reaches[pool.size, pool.spec.token, demands]
        pool.reach.pools[pool] = None
    return list(reaches.values())


class NodeCache:
    def __init__(self, grid: Grid, cache: Cache, room: GridState) -> None:
        self._grid, self._cache, self._room = grid, cache, room
        self._declared = along(room.axes, thousandths(grid.spec.capacity), UNLIMITED)
        self._usable = room.nothing
        self._unused: dict[str, Size] = {}
        """The grid's nodes that would take a worker, if only some pool selected them."""
        self._unusable: dict[str, NodeInfo] = {}
        self._guests: dict[str, tuple[str, Size]] = {}
        self._used_by_guests: dict[str, Size] = {}
        self._shunned: set[tuple[str, str]] = set()
        """Each pool and node where the scheduler has lately refused a worker for a reason unknown here."""
        self.version = 0
        """Rises whenever a node changes in its size or in whom it suits."""
        self._closed: Collection[tuple[str, str]] = ()
        self._carrying: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._tokens_asked_for: Collection[str] = ()
        self._reaches = _share_reaches(room, cache)
        for name in cache.nodes:
            self.see(name)

    def fits_nowhere(self, pool: PoolInfo) -> bool:
        """Whether there are nodes for the pool, and each is too small even with no other worker."""
        return bool(pool.reach.suited) and not pool.reach.ceiling

    def node(self, name: str) -> NodeInfo:
        """A worker can be on a node that is gone, or that was never the grid's."""
        if name not in self._room.nodes:
            self._room.nodes[name] = self._unusable[name] = NodeInfo(name, self._room.nothing)
        return self._room.nodes[name]

    def see(self, name: str) -> None:
        room, node, seen = self._room, self.node(name), self._cache.nodes.get(name)
        size = along(room.axes, seen.allocatable) if seen else room.nothing
        size = at_least_zero(minus(size, self._used_by_guests.get(name, room.nothing)))
        if self._unusable.pop(name, None) is None:
            self._usable = minus(self._usable, node.size)
        token, is_open = seen.token if seen else None, not (node.held or (seen and seen.lock))
        suited_before = [name in reach.suited for reach in self._reaches]
        if token:
            self._carrying[token][name] = None
        for reach in self._reaches:
            self._update(reach, node, size, is_open=is_open)
        suited = [name in reach.suited for reach in self._reaches]
        self.version += suited != suited_before or size != node.size or not any(suited)
        room.resize(node, size)
        self._unused.pop(name, None)
        if any(suited) or (
            token in self._tokens_asked_for
            and any(self._may_run(reach.any_pool, name, token) for reach in self._reaches)
        ):
            self._usable = plus(self._usable, size)
        else:
            self._unusable[name] = node
            if seen and not (seen.taints or seen.cordoned or seen.down_since is not None):
                self._unused.update({name: size} if self._owner_of(name) is self._grid else {})

    def _update(self, reach: FeasibleNodes, node: NodeInfo, size: Size, *, is_open: bool) -> None:
        """The node is about to have this size."""
        name, pool = node.name, reach.any_pool
        self._room.altered.update(reach.pools)
        reach.nodes.pop(name, None)
        if reach.suited.pop(name, None):
            reach.ceiling -= how_many(pool.size, node.size)
        if self._may_run(pool, name, pool.spec.token):
            reach.suited[name] = node
            reach.ceiling += how_many(pool.size, size)
        if name in reach.suited and is_open and (pool.key, name) not in self._closed:
            reach.nodes[name] = node
            return
        for booking in [
            b for each, bookings in node.bookings.items() if each in reach.pools for b in bookings
        ]:
            self._room.unbook(booking)

    def shun(self, key: str, name: str, shunned: bool = True) -> None:
        (self._shunned.add if shunned else self._shunned.remove)((key, name))
        self._single_out(key)
        self.see(name)

    def _single_out(self, key: str) -> None:
        """A pool that keeps off some node can no longer share its reach."""
        pool = next(pool for pool in self._room.pools if pool.key == key)
        if len((shared := pool.reach).pools) > 1:
            del shared.pools[pool]
            pool.reach = FeasibleNodes({pool: None}, dict(shared.suited), dict(shared.nodes), shared.ceiling)
            self._reaches.append(pool.reach)

    def suited(self, pool: PoolInfo, token: str | None) -> dict[str, NodeInfo]:
        """Where the pool's workers can run a task with this token."""
        if token is None or token == pool.spec.token:
            return pool.reach.suited
        return {name: self.node(name) for name in self._carrying[token] if self._may_run(pool, name, token)}

    def expect(self, tokens: set[str]) -> None:
        """Nodes whose token no pool has are part of the capacity only while some task asks for them."""
        changed, self._tokens_asked_for = tokens.symmetric_difference(self._tokens_asked_for), tokens
        for name in [name for token in sorted(changed) for name in self._carrying[token]]:
            self.see(name)

    def close(self, closed: set[tuple[str, str]]) -> None:
        """Each of these pools keeps off that node, where its workers have made way for a gang."""
        changed, self._closed = closed.symmetric_difference(self._closed), closed
        for key in sorted({key for key, _ in changed}):
            self._single_out(key)
        for _, name in sorted(changed):
            self.see(name)

    def see_guest(self, key: str, pod: Pod | None) -> None:
        """A worker of another grid can be on one of this grid's nodes, as after its tenant has moved."""
        name, size = self._guests.pop(key, ("", self._room.nothing))
        if name:
            self._used_by_guests[name] = minus(self._used_by_guests[name], size)
            self.see(name)
        if pod is not None and pod.node is not None and self._owner_of(pod.node) is self._grid:
            name, size = self._guests[key] = pod.node, along(self._room.axes, pod.requests)
            self._used_by_guests[name] = plus(self._used_by_guests.get(name, self._room.nothing), size)
            self.see(name)

    def is_another_grids(self, name: str) -> bool:
        return len(self._cache.policy.grids) > 1 and self._owner_of(name) not in (None, self._grid)

    def _owner_of(self, name: str) -> Grid | None:
        node = self._cache.nodes.get(name)
        return self._cache.grid_with(node) if node else None

    def _may_run(self, pool: PoolInfo, name: str, token: str | None) -> bool:
        cache, node = self._cache, self._cache.nodes.get(name)
        if node is None or node.cordoned or node.full or node.down_since is not None:
            return False
        return (pool.key, name) not in self._shunned and cache.suits(
            node, cache.policy.pool_keyed[pool.key], token
        )

    def measure_capacity(self) -> None:
        """A node where no new worker can run counts only for the workers that it has."""
        room, total = self._room, self._usable
        unused = reduce(plus, self._unused.values(), room.nothing)
        for name, node in list(self._unusable.items()):
            if not (node.workers or node.held):
                del self._unusable[name], room.nodes[name]
                room.vacancies.drop(name)
            total = plus(total, minus(node.size, node.free))
            unused = minus(unused, minus(node.size, node.free)) if name in self._unused else unused
        room.reservable = tuple(map(min, plus(total, unused), self._declared))
        if self._grid.spec.elastic:
            room.reservable = self._declared
        if (capacity := tuple(map(min, total, self._declared))) != room.grid.size:
            room.resize(room.grid, capacity)


class ElasticNodeCache(NodeCache):
    """A node autoscaler brings whatever nodes the pods need, so they count as one that has no limit."""

    def __init__(self, grid: Grid, cache: Cache, room: GridState) -> None:
        self._any = room.nodes[ANY_NODE] = NodeInfo(ANY_NODE, room.nothing)
        room.resize(self._any, (UNLIMITED,) * len(room.axes))
        self._holds_one: defaultdict[FeasibleNodes, dict[str, bool]] = defaultdict(dict)
        super().__init__(grid, cache, room)
        for reach in self._reaches:
            if reach.any_pool.key in cache.targets:
                reach.nodes[ANY_NODE] = reach.suited[ANY_NODE] = self._any
                reach.ceiling = UNLIMITED
        room.resize(room.grid, self._declared)
        room.reservable = self._declared

    def fits_nowhere(self, pool: PoolInfo) -> bool:
        return bool(self._holds_one[pool.reach]) and not any(self._holds_one[pool.reach].values())

    def node(self, name: str) -> NodeInfo:
        return self._any

    def suited(self, pool: PoolInfo, token: str | None) -> dict[str, NodeInfo]:
        return pool.reach.suited

    def see(self, name: str) -> None:
        for reach in self._reaches:
            pool, holds_one = reach.any_pool, self._holds_one[reach]
            self._room.altered.update(reach.pools)
            holds_one.pop(name, None)
            if self._may_run(pool, name, pool.spec.token):
                holds_one[name] = fits(pool.size, along(self._room.axes, self._cache.nodes[name].allocatable))

    def close(self, closed: set[tuple[str, str]]) -> None:
        """No node is ever in a gang's way."""

    def measure_capacity(self) -> None:
        """It is what the policy says."""
