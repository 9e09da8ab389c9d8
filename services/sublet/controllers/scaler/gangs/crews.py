"""The dedicated workers of the allocations that have seats."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.departures import RoomClaim, Trigger
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.messages.scaler import ANY_NODE
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo, WorkerInfo
from sublet.controllers.scaler.sizes import Size, minus, plus, times


class Crews:
    def __init__(self, grid: GridCache, cache: Cache) -> None:
        self._grid, self._state, self._cache = grid, grid.state, cache

    def committed(self, granted: Iterable[GangAllocation]) -> dict[TenantInfo, Size]:
        """What each tenant has for them. A hold has its whole nodes, with its workers on them."""
        committed = dict.fromkeys(self._state.tenants, self._state.nothing)
        for pool in self._state.pools:
            committed[pool.tenant] = plus(committed[pool.tenant], times(pool.size, pool.workers.dedicated))
        for allocation in granted:
            pool = self._grid.pools[allocation.gang.pool]
            for node in map(self._grid.nodes.node, allocation.hosts):
                workers = sum(
                    worker.allocation == allocation.id and worker.stage.is_replica
                    for worker in node.workers.values()
                )
                committed[pool.tenant] = plus(
                    committed[pool.tenant], minus(node.size, times(pool.size, workers))
                )
        return committed

    def broken(self, allocations: Mapping[str, GangAllocation], time: float) -> dict[str, bool]:
        """The allocations that no longer stand, each with whether a claimant is the cause.

        A worker that has no allocation goes as soon as the ledger has taken its task from it.
        """
        crews, broken = defaultdict[str | None, list[WorkerInfo]](list), {}
        for worker in (each for each in self._state.dedicated.values() if each.stage.is_replica):
            crews[worker.allocation].append(worker)
        for key, allocation in allocations.items():
            if self._stands(key, allocation, crews[allocation.id]):
                del crews[allocation.id]
            else:
                broken[key] = any(worker.claim for worker in crews[allocation.id])
        for worker in [worker for crew in crews.values() for worker in crew]:
            busy = worker.key in self._cache.worker_pods and self._cache.is_busy(worker.key)
            if not busy and worker.protected_until <= time:
                self._state.remove(worker, "SiteGone", time)
        return broken

    def _stands(self, key: str, allocation: GangAllocation, crew: list[WorkerInfo]) -> bool:
        gang = self._cache.gangs.get(key)
        if gang is None or not allocation.is_for(gang) or gang.pool != allocation.gang.pool:
            return False
        if any(name != ANY_NODE and name not in self._cache.nodes for name in allocation.nodes):
            return False
        if gang.placement.exclusive and ANY_NODE in self._state.nodes:
            return False
        if gang.running or not allocation.seated:
            return gang.running == allocation.seated
        # Until the task runs, its workers yield like any that are starting, and then none of them is of use.
        return len(crew) == len(allocation.seats) and not any(
            worker.claim or worker.told_to_drain for worker in crew
        )

    def under_notice(self, hold: GangAllocation, claimant: PoolInfo | None, time: float) -> GangAllocation:
        """Serve notice on a hold's workers, or withdraw it if there is no claimant."""
        claim = (
            RoomClaim(claimant.key, time, claimant.tenant.grace_s, claimant.demand.cause)
            if claimant
            else None
        )
        for worker in [
            w for w in self._state.dedicated.values() if w.allocation == hold.id and w.stage.is_replica
        ]:
            if claim:
                self._state.displace(worker, claim)
            else:
                self._state.transition(worker, Trigger.CANCEL)
        return replace(hold, deadline=time + claim.grace_s if claim else None)
