"""Caches the nodes that a gang could use if they were empty, since finding them scans every node."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.scaler import ANY_NODE
from sublet.controllers.scaler.cache.nodes import NodeCache
from sublet.controllers.scaler.gangs.allocations import AllocationStore
from sublet.controllers.scaler.gangs.pending import ANY_FLAVOR, NO_FLAVOR, Nodes, PendingGang
from sublet.controllers.scaler.sizes import Size, fits, times


class GangNodes(NamedTuple):
    nodes: Nodes
    smallest: Size
    fresh_until: float


class FeasibilityCache:
    def __init__(self, nodes: NodeCache, store: AllocationStore) -> None:
        self._nodes = nodes
        self._store = store
        self._found: dict[Hashable, GangNodes] = {}
        self.clear = self._found.clear
        self._versions = (-1, -1)

    @property
    def versions(self) -> tuple[int, int]:
        """While these stay the same, no gang gains a feasible node."""
        return self._nodes.version, self._store.matches_version

    def of(self, gang: PendingGang, time: float, *, use_select: bool = True) -> GangNodes:
        if self._versions != self.versions:
            self._versions = self.versions
            self.clear()
        select = gang.spec.placement.select if use_select else None
        key = (
            gang.spec.pool,
            gang.spec.token,
            gang.spec.any_pool,
            gang.flavor,
            gang.workers_per_node,
            select,
        )
        if (found := self._found.get(key)) is None or found.fresh_until <= time:
            found = self._found[key] = self._find(gang, select, time)
        return found

    def _find(self, gang: PendingGang, select: str | None, time: float) -> GangNodes:
        nodes = Nodes()
        until = math.inf
        if select is None:
            own = gang.pool.whole.parts if gang.spec.placement.bare else [gang.pool]
            for pool in gang.pool.tenant.pools if gang.spec.any_pool else own:
                if pool.spec.token == gang.pool.spec.token:
                    nodes |= self._nodes.suitable(pool, gang.spec.token)
            if gang.flavor != ANY_FLAVOR and ANY_NODE not in nodes:
                nodes = {name: n for name, n in nodes.items() if (n.flavor or NO_FLAVOR) == gang.flavor}
        else:
            nodes = self.of(gang, time, use_select=False).nodes
            if (matches := self._store.matches.get(select)) is None:
                matches = dict.fromkeys(self._claimed_nodes(gang.cache, select), math.inf)
            nodes = {name: nodes[name] for name, fresh in matches.items() if fresh > time and name in nodes}
            until = min(map(matches.__getitem__, nodes), default=until)
        sizes = {node.size for node in nodes.values()}
        least = times(gang.pool.size, gang.workers_per_node)
        if (enough := {size for size in sizes if fits(least, size)}) != sizes:
            nodes = {name: node for name, node in nodes.items() if node.size in enough}
        return GangNodes(nodes, min(enough, default=gang.pool.size), until)

    def _claimed_nodes(self, cache: Cache, select: str) -> list[str]:
        """After a restart, gangs keep their claims until the reserver has said again which nodes match."""
        return [
            name
            for key, claims in self._store.claims.items()
            if key in cache.gangs and cache.gangs[key].placement.select == select
            for name, _ in claims
        ]
