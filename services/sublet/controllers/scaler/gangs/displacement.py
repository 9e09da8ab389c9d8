"""Finds other places for the reserved workers that a gang or a hold would displace.

A reserved worker that has nowhere to go claims its old node again, and the gang loses that node. Each retry
would then cost a pod. So a gang or a hold asks here first, and displaces nobody unless all have a place.
"""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size, fits, minus, plus, times, total


def reserved_demand(pool: PoolInfo, requester: TenantQuota) -> int:
    """How many workers, apart from dedicated ones, the pool wants and could claim from the requester.

    The minimum counts even while it makes way for its own tenant's gang. Otherwise that gang's admission
    would free the minimum's node for another tenant's hold, which would displace the gang, and so on.
    """
    team, dedicated, reserved = pool.tenant.quota, pool.workers.dedicated, 0
    for level in team.levels_against(requester):
        if level.covers(pool.size):
            workers = level.reserved_workers(pool.size)
            reserved = max(
                reserved, workers if level is team else min(workers, pool.sizing.share - dedicated)
            )
    return min(reserved, pool.nodes.max_workers, max(pool.sizing.needed - dedicated, pool.min_replicas))


def taken_by_pools(state: GridState, level: TenantQuota) -> Size:
    """What the pools at or below this level use or claim, without their dedicated workers."""
    sizes = [taken_by_pools(state, child) for child in level.children]
    for pool in state.tenant_named[level.name].pools:
        sizes.append(times(pool.size, pool.workers.replicas - pool.workers.dedicated + len(pool.claims)))
    return total(sizes, len(state.axes))


@dataclass
class Displacement:
    """One trial, which changes nothing in the grid's state."""

    _requester: TenantQuota
    _held: Container[NodeInfo]
    """Nodes that take no displaced worker."""
    _booked: Mapping[NodeInfo, Size] = field(default_factory=dict)
    """What the gang itself needs of other nodes."""

    def __post_init__(self) -> None:
        self.destinations: set[tuple[str, str]] = set()
        """Pairs of a pool's key and a node that its displaced workers need."""
        self._given_up: Counter[PoolInfo] = Counter()
        self._gone: set[WorkerInfo] = set()
        self._room: dict[NodeInfo, Size] = {}

    def stranded(self, displaced: Iterable[WorkerInfo]) -> set[PoolInfo]:
        """The pools that would be left with a reserved worker that has no place."""
        self._gone.update(workers := [worker for worker in displaced if worker.allocation is None])
        moving = Counter(w.pool for w in workers if w.stage.is_replica and not self._give_up(w.pool))
        moving.update(w.pool for w in workers if not w.stage.is_replica and self._must_replace(w.pool))
        # Bigger workers go first, since they are harder to place.
        pools = sorted(moving, key=lambda pool: pool.size, reverse=True)
        return {pool for pool in pools if not self._place(pool, moving[pool])}

    def _give_up(self, pool: PoolInfo) -> bool:
        """Count one worker as not replaced, if the pool has more than it wants inside its reservation."""
        if can_spare := self._surplus(pool) > 0:
            self._given_up[pool] += 1
        return can_spare

    def _must_replace(self, pool: PoolInfo) -> bool:
        """Count one exiting worker as replaced, if the pool is short without it."""
        if is_short := self._surplus(pool) < 0:
            self._given_up[pool] -= 1
        return is_short

    def _surplus(self, pool: PoolInfo) -> int:
        kept = pool.workers.replicas - pool.workers.dedicated - self._given_up[pool]
        return kept - reserved_demand(pool, self._requester)

    def _place(self, pool: PoolInfo, workers: int) -> bool:
        """Use free room first, and then the room of workers that a claim could take."""
        for find_room in (self._free_room, self._reclaimed_room):
            for node in (node for node in pool.nodes.suitable.values() if node not in self._held):
                while fits(pool.size, room := find_room(node, pool.size)):
                    self._room[node] = minus(room, pool.size)
                    self.destinations.add((pool.key, node.name))
                    if not (workers := workers - 1):
                        return True
        return False

    def _free_room(self, node: NodeInfo, size: Size) -> Size:
        if node not in self._room:
            room = minus(node.free, self._booked[node]) if node in self._booked else node.free
            for worker in node.workers.values() if node.departures or node in self._booked else ():
                if worker in self._gone or worker.stage.is_exiting:
                    room = plus(room, worker.size)
            self._room[node] = room
        return self._room[node]

    def _reclaimed_room(self, node: NodeInfo, size: Size) -> Size:
        """Free room on the node until `size` fits. If it never does, nothing is counted as freed."""
        room, taken = self._free_room(node, size), []
        for worker in node.workers.values():
            if fits(size, room):
                break
            is_there = worker.stage.is_replica and worker not in self._gone
            if is_there and worker.allocation is None and self._give_up(worker.pool):
                room = plus(room, worker.size)
                taken.append(worker)
        if fits(size, room):
            self._gone.update(taken)
        else:
            self._given_up.subtract(worker.pool for worker in taken)
        return room
