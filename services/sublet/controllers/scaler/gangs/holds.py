"""The nodes that holds have: closed to new workers, counted as their tenant's, and emptied.

Whatever is free on such a node is set aside for its hold, and so is all that its workers free as they go.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from sublet.controllers.framework.messages.departures import RoomClaim
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.preemption.victims import VictimSelector
from sublet.controllers.scaler.sizes import Size, at_least_zero, exceeds, minus, plus


@dataclass(slots=True)
class _Held:
    pool: PoolInfo
    node: NodeInfo
    set_aside: Size


class Holds:
    def __init__(self, grid: GridCache) -> None:
        self._grid, self._state = grid, grid.state
        self._held: dict[str, _Held] = {}

    def nodes_of(self, allocation: GangAllocation) -> list[NodeInfo]:
        return [self._grid.nodes.node(name) for name in allocation.hosts]

    def size_of(self, allocation: GangAllocation) -> Size:
        return reduce(plus, [node.size for node in self.nodes_of(allocation)])

    def follow(self, allocations: list[GangAllocation]) -> None:
        """Hold the nodes of these allocations, and no others."""
        state, nodes = self._state, self._grid.nodes
        pool_on = {
            name: self._grid.pools[allocation.gang.pool]
            for allocation in allocations
            for name in allocation.hosts
        }
        before, self._held = self._held, {}
        for held in before.values():
            state.set_aside(held.pool, held.node, held.set_aside, -1)
        for name in (*pool_on, *before):
            nodes.set_held(name, name in pool_on)
        for name, pool in pool_on.items():
            node = nodes.node(name)
            held = self._held[name] = _Held(pool, node, at_least_zero(node.free))
            state.set_aside(pool, node, held.set_aside, +1)

    def would_break_a_claim(self, nodes: list[NodeInfo]) -> bool:
        """Where the nodes have more than the capacity, what is free on one may be promised on another."""
        free = reduce(
            plus, [at_least_zero(node.free) for node in nodes if not node.held], self._state.nothing
        )
        return any(free) and any(self._state.broken_bookings(self._state.capacity, FOR_CLAIMS, without=free))

    def drain(self, allocation: GangAllocation, victims: VictimSelector, time: float) -> None:
        """Idle workers go at once, and busy ones as they finish or, after a `drainTimeout`, by a deadline."""
        others = list(self._others(allocation))
        for worker in filter(victims.may_leave, others):
            if not worker.busy:
                victims.remove(worker, "Held")
            elif worker.stage.takes_tasks:
                victims.drain(worker, "Held")
        if (due := drain_due(allocation)) is not None and due <= time:
            self._displace(allocation, [w for w in others if w.busy and victims.may_leave(w)], time)

    def _displace(self, allocation: GangAllocation, workers: list[WorkerInfo], time: float) -> None:
        holder = self._grid.pools[allocation.gang.pool].tenant
        keeping = {w.pool.tenant: w.pool.tenant.quota.used_after_notices for w in workers}
        # Those under notice first, then as any victims: a tenant loses only as many as it borrows.
        workers.sort(key=lambda w: (not w.stage.is_displaced, w.activity.priority, w.activity.work_at(time)))
        for worker in workers:
            tenant = worker.pool.tenant
            # Placed tasks come first in a reservation.
            used = tenant.quota.committed if worker.allocation else keeping[tenant]
            if tenant is holder or tenant.quota.borrows(worker.size, used):
                keeping[tenant] = minus(keeping[tenant], worker.size)
                if not worker.stage.is_displaced:
                    claim = RoomClaim(
                        allocation.gang.pool, time, holder.grace_s, allocation.gang.cause, "Hold"
                    )
                    self._state.displace(worker, claim)
            elif worker.stage.is_displaced:
                self._state.cancel_departure(worker, time)

    def pardon_others(self, allocations: list[GangAllocation], time: float) -> None:
        """Withdraw the notices that none of these holds has served."""
        since = {
            name: due
            for allocation in allocations
            for name in allocation.hosts
            if (due := drain_due(allocation)) is not None
        }
        for worker in [worker for pool in self._state.pools for worker in pool.workers.draining.values()]:
            claim, node = worker.claim, worker.node
            if claim and claim.reason == "Hold" and not (node and since.get(node.name, time + 1) <= time):
                self._state.cancel_departure(worker, time)

    def is_clear(self, allocation: GangAllocation) -> bool:
        """Whether its nodes are empty, and its tenant's other workers have left it the room for them."""
        state, pool, size = self._state, self._grid.pools[allocation.gang.pool], self.size_of(allocation)
        if any(
            worker.allocation != allocation.id
            for node in self.nodes_of(allocation)
            for worker in node.workers.values()
        ):
            return False
        if any(exceeds(state.nothing, scope.free, size) for scope in state.scopes(pool, None)):
            return False
        others_wait = any(p.loans or p.claims for p in state.pools if p.tenant is not pool.tenant)
        return not (others_wait and pool.tenant.quota.exceeds_share(size))

    def _others(self, allocation: GangAllocation) -> Iterator[WorkerInfo]:
        for node in self.nodes_of(allocation):
            yield from (
                w for w in node.workers.values() if w.allocation != allocation.id and w.stage.is_replica
            )


def drain_due(allocation: GangAllocation) -> float | None:
    timeout = allocation.gang.placement.drain_timeout
    return None if timeout is None or allocation.seated else allocation.at + timeout
