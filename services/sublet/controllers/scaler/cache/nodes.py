"""Syncs a grid's nodes, the nodes that each pool can use, and the grid's capacity."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from sublet.api.policy import Grid
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.controller import earliest
from sublet.controllers.framework.messages.scaler import ANY_NODE
from sublet.controllers.framework.resources import UNLIMITED, thousandths
from sublet.controllers.scaler.cache.flavors import GridFlavors
from sublet.controllers.scaler.cache.model import FeasibleNodes, NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.sizes import Size, along, at_least_zero, fits, how_many, minus, plus

AVOID_FOR_S = 300
"""How long a pool avoids a node where one of its pods could not run."""


class NodeCache:
    def __init__(self, grid: Grid, cache: Cache, state: GridState, flavors: GridFlavors) -> None:
        self._grid = grid
        self._cache = cache
        self._state = state
        self._flavors = flavors
        self.version = 0
        """Rises whenever a node changes in its size or in the pools that it suits."""
        self.reservable = state.nothing
        """The capacity, and also the grid's nodes that are merely unused."""
        self._declared = along(state.axes, thousandths(grid.spec.capacity), UNLIMITED)
        self._usable = state.nothing
        self._unusable: dict[str, NodeInfo] = {}
        self._unused: dict[str, Size] = {}
        """The grid's nodes that would take a worker, if only some pool selected them."""
        self._foreign_workers: dict[str, tuple[str, Size]] = {}
        self._foreign_usage: dict[str, Size] = {}
        self._avoided_until: dict[tuple[str, str], float] = {}
        """By pool and node, where a pod has lately failed for a reason that Sublet cannot see."""
        self._closed: Collection[tuple[str, str]] = ()
        self._nodes_with_token: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._requested_tokens: Collection[str] = ()
        groups: defaultdict[Hashable, FeasibleNodes] = defaultdict(FeasibleNodes)
        for pool in state.pools:
            constraints = repr((pool.spec.node_selector, pool.has_target, pool.fingerprint))
            alike = pool.size, pool.spec.token, pool.spec.flavors, pool.flavor, constraints
            # A pod set shares with no other, so that it can go by itself.
            pool.nodes = groups[pool if pool.pods else alike]
            pool.nodes.pools[pool] = None
        self._groups = list(groups.values())
        state.free_nodes.rank_for(group for group in self._groups if not group.any_pool.pods)
        for name in cache.nodes:
            self.sync(name)

    def node(self, name: str) -> NodeInfo:
        """Find or add a node. A worker can be on a node that is gone, or that was never the grid's."""
        if name not in self._state.nodes:
            node = NodeInfo(name, self._state.nothing, self._flavors.of_node(name))
            self._state.nodes[name] = self._unusable[name] = node
        return self._state.nodes[name]

    def suitable(self, pool: PoolInfo, token: str | None) -> dict[str, NodeInfo]:
        """The nodes where the pool's workers can run a task with this token."""
        if token is None or token == pool.spec.token:
            return pool.nodes.suitable
        return {n: self.node(n) for n in self._nodes_with_token[token] if self._may_run(pool, n, token)}

    def fits_nowhere(self, pool: PoolInfo) -> bool:
        """Whether there are nodes for the pool, and each is too small even with no other worker."""
        groups = [part.nodes for part in pool.whole.parts]
        return any(each.suitable for each in groups) and not any(each.max_workers for each in groups)

    def is_in_another_grid(self, name: str) -> bool:
        return len(self._cache.policy.grids) > 1 and self._grid_of(name) not in (None, self._grid)

    def sync(self, name: str) -> None:
        state, node, seen = self._state, self.node(name), self._cache.nodes.get(name)
        size = self._flavors.size(seen.allocatable, node.flavor) if seen else state.nothing
        size = at_least_zero(minus(size, self._foreign_usage.get(name, state.nothing)))
        if self._unusable.pop(name, None) is None:
            self._usable = minus(self._usable, node.size)
        if token := seen.token if seen else None:
            self._nodes_with_token[token][name] = None
        suited_before = [name in group.suitable for group in self._groups]
        for group in self._groups:
            self._refilter(group, node, size, is_open=not (node.held or (seen and seen.lock)))
        suited = [name in group.suitable for group in self._groups]
        self.version += suited != suited_before or size != node.size or not any(suited)
        state.resize(node, size)
        state.free_nodes.classify(node, seen.allocatable if seen else {})
        self._unused.pop(name, None)
        pools = [group.any_pool for group in self._groups] if token in self._requested_tokens else []
        if any(suited) or any(self._may_run(pool, name, token) for pool in pools):
            self._usable = plus(self._usable, size)
            return
        self._unusable[name] = node
        is_schedulable = seen and not (seen.taints or seen.cordoned or seen.down_since is not None)
        if is_schedulable and self._grid_of(name) is self._grid:
            self._unused[name] = size

    def sync_foreign_worker(self, key: str, pod: Pod | None) -> None:
        """A worker of another grid can be on one of this grid's nodes, as after its tenant has moved."""
        name, size = self._foreign_workers.pop(key, ("", self._state.nothing))
        if name:
            self._foreign_usage[name] = minus(self._foreign_usage[name], size)
            self.sync(name)
        if pod is not None and pod.node is not None and self._grid_of(pod.node) is self._grid:
            size = self._flavors.size(pod.requests, self._flavors.of_node(pod.node))
            name, _ = self._foreign_workers[key] = pod.node, size
            self._foreign_usage[name] = plus(self._foreign_usage.get(name, self._state.nothing), size)
            self.sync(name)

    def measure_capacity(self) -> None:
        """A node where no new worker can run counts only for the workers that it has."""
        state, usable = self._state, self._usable
        unused = reduce(plus, self._unused.values(), state.nothing)
        for name, node in list(self._unusable.items()):
            if not (node.workers or node.held):
                del self._unusable[name], state.nodes[name]
                state.free_nodes.drop(name)
            usable = plus(usable, minus(node.size, node.free))
            unused = minus(unused, minus(node.size, node.free)) if name in self._unused else unused
        present = tuple(map(min, plus(usable, unused), self._declared))
        self.reservable = self._declared if self._grid.spec.elastic else present
        if any(unused):
            usable = tuple(map(max, usable, map(min, present, self._needed_by_lend_limits())))
        if (capacity := tuple(map(min, usable, self._declared))) != state.capacity.size:
            state.resize(state.capacity, capacity)

    def _needed_by_lend_limits(self) -> Size:
        """In any less than the reservations, the room that one tenant keeps empty would be another's."""
        state = self._state
        if not any(tenant.quota.limits_lending for tenant in state.tenants):
            return state.nothing
        return reduce(plus, [each.quota.in_force for each in state.tenants if each.parent is None])

    # For pod sets

    def add_pools(self, parts: Sequence[PoolInfo]) -> None:
        for part in parts:
            part.nodes = FeasibleNodes({part: None})
            self._groups.append(part.nodes)
        self._filter_nodes_for(parts)

    def reshape(self, parts: Sequence[PoolInfo], fingerprint: int) -> None:
        """The set's pods can run on other nodes than before, as when their volume has been bound."""
        for part in parts:
            part.fingerprint = fingerprint
        self._filter_nodes_for(parts)

    def drop_pools(self, parts: Sequence[PoolInfo]) -> None:
        gone = {part.nodes for part in parts}
        self._groups = [group for group in self._groups if group not in gone]
        keys = {part.key for part in parts}
        self._avoided_until = {pair: at for pair, at in self._avoided_until.items() if pair[0] not in keys}
        names = {name for group in gone for name in group.suitable}
        for name in [name for name in names if not any(name in group.suitable for group in self._groups)]:
            self.sync(name)

    def _filter_nodes_for(self, parts: Sequence[PoolInfo]) -> None:
        for name, seen in self._cache.nodes.items():
            if (node := self._state.nodes.get(name)) is None or name in self._unusable:
                if any(self._may_run(part, name, part.spec.token) for part in parts):
                    self.sync(name)
                continue
            for part in parts:
                self._refilter(part.nodes, node, node.size, is_open=not (node.held or seen.lock))

    # For gangs and holds

    def set_held(self, name: str, held: bool) -> None:
        if (node := self.node(name)).held != held:
            node.held = held
            self.sync(name)

    def request_tokens(self, tokens: set[str]) -> None:
        """Nodes whose token no pool has are part of the capacity only while some task asks for that token."""
        changed = tokens.symmetric_difference(self._requested_tokens)
        self._requested_tokens = tokens
        for name in [name for token in sorted(changed) for name in self._nodes_with_token[token]]:
            self.sync(name)

    def close(self, closed: set[tuple[str, str]]) -> None:
        """Keep each of these pools off that node, where its workers have made way for a gang."""
        changed = closed.symmetric_difference(self._closed)
        self._closed = closed
        for key in sorted({key for key, _ in changed}):
            self._ungroup(key)
        for _, name in sorted(changed):
            self.sync(name)

    # Nodes that a pool avoids

    def avoid_node_of(self, worker: WorkerInfo, time: float) -> None:
        # A node that is known to be unsuitable, such as one that is down, may be used as soon as it recovers.
        if worker.node is not None and worker.node.name in worker.pool.nodes.suitable:
            self._set_avoided(worker.pool.key, worker.node.name, time + AVOID_FOR_S)

    def avoided_by(self, pool: PoolInfo) -> dict[str, float]:
        return {node: until for (key, node), until in self._avoided_until.items() if key == pool.key}

    def stop_avoiding(self, pool: PoolInfo) -> None:
        for name in self.avoided_by(pool):
            self._set_avoided(pool.key, name, None)

    def next_due(self) -> float | None:
        return earliest(self._avoided_until.values())

    def expire(self, watermark: float) -> None:
        for key, name in [pair for pair, until in self._avoided_until.items() if until <= watermark]:
            self._set_avoided(key, name, None)

    def inherit(self, earlier: "NodeCache", earlier_pools: Mapping[str, PoolInfo]) -> None:
        """After a rebuild of the state, a pool whose pods are unchanged keeps avoiding the same nodes."""
        fingerprints = {pool.key: pool.fingerprint for pool in self._state.pools}
        for (key, name), until in earlier._avoided_until.items():
            if fingerprints.get(key) == earlier_pools[key].fingerprint:
                self._set_avoided(key, name, until)

    def _set_avoided(self, key: str, name: str, until: float | None) -> None:
        if until is None:
            del self._avoided_until[key, name]
        else:
            self._avoided_until[key, name] = until
        self._ungroup(key)
        self.sync(name)

    def _ungroup(self, key: str) -> None:
        """A pool that keeps off some node can no longer share its `FeasibleNodes` with other pools."""
        for pool in [pool for pool in self._state.pools if pool.key == key and len(pool.nodes.pools) > 1]:
            group = pool.nodes
            del group.pools[pool]
            pool.nodes = replace(group, pools={pool: None}, suitable={**group.suitable}, open={**group.open})
            self._groups.append(pool.nodes)

    def _refilter(self, group: FeasibleNodes, node: NodeInfo, new_size: Size, *, is_open: bool) -> None:
        """Decide again whether these pools can use the node. If not, drop their bookings on it."""
        name, pool = node.name, group.any_pool
        self._state.stale_sizing.update(group.pools)
        group.open.pop(name, None)
        if group.suitable.pop(name, None):
            group.max_workers -= how_many(pool.size, node.size)
        if self._may_run(pool, name, pool.spec.token):
            group.suitable[name] = node
            group.max_workers += how_many(pool.size, new_size)
        if name in group.suitable and is_open and (pool.key, name) not in self._closed:
            group.open[name] = node
            return
        for booking in [b for each, own in node.bookings.items() if each in group.pools for b in own]:
            self._state.unbook(booking)

    def _grid_of(self, name: str) -> Grid | None:
        node = self._cache.nodes.get(name)
        return self._cache.grid_with(node) if node else None

    def _may_run(self, pool: PoolInfo, name: str, token: str | None) -> bool:
        cache, node = self._cache, self._cache.nodes.get(name)
        if node is None or node.cordoned or node.full or node.down_since is not None:
            return False
        if pool.has_one_flavor and self._flavors.of_node(name) != pool.flavor:
            return False
        is_avoided = (pool.key, name) in self._avoided_until
        return not (is_avoided or self._flavors.unoffered_to(pool)) and cache.suits(node, pool.key, token)


class ElasticNodeCache(NodeCache):
    """A node autoscaler brings whatever nodes the pods need, so they count as one node without a limit."""

    def __init__(self, grid: Grid, cache: Cache, state: GridState, flavors: GridFlavors) -> None:
        self._any = state.nodes[ANY_NODE] = NodeInfo(ANY_NODE, state.nothing)
        state.resize(self._any, (UNLIMITED,) * len(state.axes))
        self._fits_on: defaultdict[FeasibleNodes, dict[str, bool]] = defaultdict(dict)
        super().__init__(grid, cache, state, flavors)
        for group in self._groups:
            self._open(group)
        state.resize(state.capacity, self._declared)
        self.reservable = self._declared

    def set_in_stock(self, pool: PoolInfo, in_stock: bool) -> None:
        """While its flavor is out of stock, a part keeps its workers and gets no new one."""
        self._ungroup(pool.key)
        self._state.stale_sizing[pool] = None
        if in_stock:
            self._open(pool.nodes)
            return
        pool.nodes.open.clear()
        pool.nodes.suitable.clear()
        pool.nodes.max_workers = 0
        for booking in [*pool.claims, *pool.loans]:
            self._state.unbook(booking)

    def _open(self, group: FeasibleNodes) -> None:
        if group.any_pool.has_target and self._flavors.may_ask_for(group.any_pool):
            group.open[ANY_NODE] = group.suitable[ANY_NODE] = self._any
            group.max_workers = UNLIMITED

    def drop_pools(self, parts: Sequence[PoolInfo]) -> None:
        gone = {part.nodes for part in parts}
        self._groups = [group for group in self._groups if group not in gone]
        for group in gone:
            self._fits_on.pop(group, None)

    def _filter_nodes_for(self, parts: Sequence[PoolInfo]) -> None:
        for part in parts:
            self._open(part.nodes)

    def fits_nowhere(self, pool: PoolInfo) -> bool:
        groups = [self._fits_on[part.nodes] for part in pool.whole.parts]
        return any(groups) and not any(any(each.values()) for each in groups)

    def node(self, name: str) -> NodeInfo:
        return self._any

    def suitable(self, pool: PoolInfo, token: str | None) -> dict[str, NodeInfo]:
        return pool.nodes.suitable

    def sync(self, name: str) -> None:
        for group in self._groups:
            pool, fits_on = group.any_pool, self._fits_on[group]
            self._state.stale_sizing.update(group.pools)
            fits_on.pop(name, None)
            if self._may_run(pool, name, pool.spec.token):
                fits_on[name] = fits(
                    pool.size, self._flavors.size(self._cache.nodes[name].allocatable, pool.flavor)
                )

    def close(self, closed: set[tuple[str, str]]) -> None:
        """No node is ever in a gang's way."""

    def measure_capacity(self) -> None:
        """The capacity is what the policy declares."""
