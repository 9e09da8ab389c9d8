"""Looks after the dedicated workers of the gangs that have seats."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.departures import CapacityClaim, Trigger
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.messages.scaler import ANY_NODE
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.gangs.holds import account_of
from sublet.controllers.scaler.quota.gangs import GangQuota
from sublet.controllers.scaler.sizes import minus, times


def _claim(claimant: PoolInfo, time: float) -> CapacityClaim:
    team, account = claimant.tenant, account_of(claimant)
    department = None if account is team.quota else account.name
    return CapacityClaim(claimant.key, time, team.grace_s, claimant.demand.cause, department=department)


class DedicatedWorkers:
    def __init__(self, grid: GridCache, cache: Cache) -> None:
        self._grid = grid
        self._state = grid.state
        self._cache = cache

    def commit_to(self, quota: GangQuota, granted: Iterable[GangAllocation]) -> None:
        """Count these workers, and the rest of each granted hold's nodes, against their tenants."""
        for pool in self._state.pools:
            quota.commit(pool.tenant.quota, times(pool.size, pool.workers.dedicated))
        for hold in granted:
            pool = self._grid.pools[hold.gang.pool]
            for node in map(self._grid.nodes.node, hold.hosts):
                workers = [w for w in node.workers.values() if w.allocation == hold.id and w.stage.is_replica]
                quota.commit(pool.tenant.quota, reduce(minus, [w.pool.size for w in workers], node.size))

    def reconcile(self, allocations: Mapping[str, GangAllocation], time: float) -> dict[str, bool]:
        """Return the keys of the invalid allocations, each with whether a claimant has preempted it.

        A worker with no valid allocation is removed, as soon as the ledger has taken its task away.
        """
        workers_of = defaultdict[str | None, list[WorkerInfo]](list)
        for worker in self._replicas():
            workers_of[worker.allocation].append(worker)
        invalid = {}
        for key, allocation in allocations.items():
            if self._is_valid(key, allocation, workers_of[allocation.id]):
                del workers_of[allocation.id]
            else:
                invalid[key] = any(worker.claim for worker in workers_of[allocation.id])
        for worker in [worker for workers in workers_of.values() for worker in workers]:
            busy = worker.key in self._cache.worker_pods and self._cache.is_busy(worker.key)
            if not busy and worker.protected_until <= time:
                self._state.remove(worker, "SiteGone", time)
        return invalid

    def set_notice(self, hold: GangAllocation, claimant: PoolInfo | None, time: float) -> GangAllocation:
        """Give the hold's workers notice, or withdraw it if there is no claimant. Return the updated hold."""
        claim = claimant and _claim(claimant, time)
        for worker in [worker for worker in self._replicas() if worker.allocation == hold.id]:
            if claim:
                self._state.displace(worker, claim)
            else:
                self._state.transition(worker, Trigger.CANCEL)
        return replace(hold, deadline=claim.deadline if claim else None)

    def _replicas(self) -> list[WorkerInfo]:
        """`OwnGangs` looks after a tenant's own pods."""
        return [w for w in self._state.dedicated.values() if w.stage.is_replica and w.pool.pods is None]

    def _is_valid(self, key: str, allocation: GangAllocation, workers: list[WorkerInfo]) -> bool:
        gang = self._cache.gangs.get(key)
        if gang is None or not allocation.is_for(gang) or gang.pool != allocation.gang.pool:
            return False
        if any(name != ANY_NODE and name not in self._cache.nodes for name in allocation.nodes):
            return False
        if gang.placement.exclusive and ANY_NODE in self._state.nodes:
            return False
        if gang.running or not allocation.seated:
            return gang.running == allocation.seated
        # Until the task runs, its workers can be preempted like any that are starting. Losing one ends the
        # allocation.
        return len(workers) == len(allocation.seats) and not any(w.claim or w.told_to_drain for w in workers)
