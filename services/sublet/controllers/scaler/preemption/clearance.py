"""Clears a notice for eviction only while a pod that can run waits for the victim's capacity.

As soon as a claimant's notices are served, its pods are created behind the scheduling gate ("pods ahead").
Until its template has had a Ready pod, only enough victims for one pod are cleared.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.keys import is_pod_set
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.replication import ReplicatedTable
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.framework.store import Store
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo, Scope, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.preemption.accounts import ClaimAccounts, named_account
from sublet.controllers.scaler.preemption.cancellation import cancel_needless_notices, cancel_own_notices
from sublet.controllers.scaler.preemption.inheritance import may_inherit, relying_on
from sublet.controllers.scaler.sizes import Size, minus, times, total
from sublet.controllers.workloads import kind_of


class Clearances:
    """Both tables are stored, so that a restart neither recreates the pods nor clears other victims."""

    def __init__(self, store: Store, cache: Cache, monitor: HealthMonitor) -> None:
        self._cache = cache
        self._monitor = monitor
        self._cleared = ReplicatedTable(store.table("clearances", str))
        self.pods_ahead = ReplicatedTable(store.table("pods-ahead", int))

    def review(
        self,
        grids: Iterable[GridCache],
        allocations: Iterable[GangAllocation],
        time: float,
        largest_trial: float,
    ) -> None:
        """Call this once every grid has been planned."""
        cleared: dict[str, str] = {}
        ahead: defaultdict[str, int] = defaultdict(int)
        bare = {name for each in allocations if each.gang.placement.bare for name in each.hosts}
        for grid in grids:
            pools = grid.state.dirty.pools
            # These make way for a hold, or are the workers of a borrowed hold that is being reclaimed.
            for worker in [worker for pool in pools for worker in pool.workers.draining.values()]:
                if (claim := worker.claim) is None or not claim.has_claimant:
                    continue
                # A bare hold has no pods.
                needs_pod = claim.reason == "Reclaim" or worker.node is None or worker.node.name not in bare
                if needs_pod:
                    ahead[claim.pool] = 1
                if self._usable_pods(grid, claim.pool, trial=False) or not needs_pod:
                    cleared[worker.key] = claim.pool
            claimants = [pool for pool in (*grid.state.gangs, *pools) if pool.claims]
            if has_notices := any(pool.workers.noticed for pool in pools):
                cleared |= self._clear_reclaims(grid, claimants, time, largest_trial)
            for pool in claimants:
                # While nobody is under notice, a claim costs nobody any work, and will soon have a seat.
                if has_notices or pool.key in self.pods_ahead.rows:
                    ahead[pool.key] += len(pool.claims)
            for pool in pools:
                if pool.pod_limit.pods < UNLIMITED and not pool.paused and self._needs_probe(pool):
                    ahead[pool.key] = max(ahead[pool.key], pool.pod_limit.pods + 1 - pool.whole.replicas)
        self._cleared.replace(cleared)
        self.pods_ahead.replace({key: n for key, n in ahead.items() if n and not is_pod_set(key)})

    def add_to(self, report: PlanReport) -> None:
        report.clearances = self._cleared.take_delta(full=report.full)
        report.pods_ahead = self.pods_ahead.take_delta(full=report.full)

    def _clear_reclaims(
        self, grid: GridCache, claimants: list[PoolInfo], time: float, largest_trial: float
    ) -> dict[str, str]:
        """By victim, the pool whose pod waits for its capacity.

        As a trial, drop the claims that have no usable pod. The notices that are then still needed are
        cleared. A victim that was cleared before stays cleared if it can. A pool with more such claims than
        `largest_trial` takes no part in the trial, and has its victims counted out by size.
        """
        state, cleared, accounts = grid.state, {}, ClaimAccounts(grid.state)
        checkpoint, claims, limited = state.checkpoint(), Counter[str](), list[PoolInfo]()
        counted: dict[str, set[WorkerInfo]] = {}
        for pool in claimants:
            is_gang = pool not in grid.pools[pool.key].whole.parts
            usable = max(0, self._usable_pods(grid, pool.key, trial=not is_gang) - claims[pool.key])
            if not is_gang and len(pool.claims) - usable > largest_trial:
                counted.setdefault(pool.key, set()).update(self._victims_by_size(state, pool, usable))
            elif usable < len(pool.claims):
                limited.append(pool)
                of_gang = [booking for part in pool.in_gang_with for booking in part.claims]
                for booking in (of_gang if is_gang else pool.claims[usable:])[::-1]:
                    state.unbook(booking)
            claims[pool.key] += len(pool.claims)
        for pool in limited:
            cancel_own_notices(state, pool, time, but=self._cleared.rows)
            cancel_own_notices(state, pool, time)
        if limited:
            cancel_needless_notices(state, time)
        for worker in (worker for pool in state.dirty.pools for worker in pool.workers.noticed):
            if worker.claim is not None and claims[worker.claim.pool]:
                if worker.claim.pool not in counted or worker in counted[worker.claim.pool]:
                    cleared[worker.key] = worker.claim.pool
            elif (heir := _heir_of(state, accounts, worker)) and heir.key not in counted:
                cleared[worker.key] = heir.key
        state.undo(checkpoint)
        gangs = {gang: pool for key, pool in cleared.items() if (gang := state.workers[key].gang_pods)}
        return cleared | {worker.key: pool for gang, pool in gangs.items() for worker in gang.present()}

    def _victims_by_size(self, state: GridState, pool: PoolInfo, pods: int) -> set[WorkerInfo]:
        """The claimant's victims that free enough for its first pods: on their nodes, and then in total."""
        noticed = (worker for each in state.dirty.pools for worker in each.workers.noticed)
        own = [worker for worker in noticed if worker.claim and worker.claim.pool == pool.key] if pods else []
        own.sort(key=lambda worker: worker.key not in self._cleared.rows)
        chosen = set[WorkerInfo]()
        if not own:
            return chosen
        on_node = Counter(booking.node for booking in pool.claims[:pods])
        lacks: dict[Scope | None, Size] = {
            node: _lack(times(pool.size, count), node, node.workers.values())
            for node, count in on_node.items()
        }
        in_total = _lack(times(pool.size, pods), state.capacity, state.workers.values())
        for worker in own:
            if worker.node in lacks and _eases(lacks[worker.node], worker):
                chosen.add(worker)
                lacks[worker.node] = minus(lacks[worker.node], worker.size)
                in_total = minus(in_total, worker.size)
        # A victim on a node without a booking makes room under the grid's capacity.
        for worker in own:
            if not (worker.node and pool in worker.node.bookings) and _eases(in_total, worker):
                chosen.add(worker)
                in_total = minus(in_total, worker.size)
        return chosen

    def _needs_probe(self, pool: PoolInfo) -> bool:
        """A pool whose pods are refused asks for one more pod, which shows when the cause is mended."""
        cache, shape = self._cache, self._cache.shapes.get(pool.key)
        is_refused = cache.refusal_of(pool.key) or (shape and shape.failure)
        # A probe would take the ResourceQuota that the Job of an empty seat waits for.
        competes = not kind_of(pool.spec).admits_gated_pods and pool.whole.empty_seats()
        return bool(is_refused) and pool.whole.wanted_workers() > pool.pod_limit.pods and not competes

    def _usable_pods(self, grid: GridCache, key: str, *, trial: bool) -> int:
        """For how many more workers of this pool others may lose their work."""
        pool, health = grid.pools.get(key), self._monitor.health_of(key)
        if pool is None or health.is_failing or self._cache.shape_of(key).failure:
            return 0
        pods = len(health.gated)
        if kind_of(pool.spec).admits_gated_pods:
            pods -= len(pool.whole.empty_seats())
        return max(0, min(pods, self._monitor.seats_to_try(pool)) if trial else pods)


def _heir_of(state: GridState, accounts: ClaimAccounts, victim: WorkerInfo) -> PoolInfo | None:
    """Who may have the victim if the pod of its claimant cannot run.

    The preemptor then names the heir, but knows of no department besides the one that the notice names.
    """
    named = named_account(state, victim.claim)
    for pool, account in relying_on(state, accounts, victim):
        if (account is named or not account.children) and may_inherit(state, victim, account):
            return pool
    return None


def _eases(lack: Size, worker: WorkerInfo) -> bool:
    return any(each > 0 and freed for each, freed in zip(lack, worker.size, strict=True))


def _lack(need: Size, scope: Scope, workers: Iterable[WorkerInfo]) -> Size:
    """What a scope lacks once the workers that are already exiting have gone."""
    exiting = (worker.size for worker in workers if worker.stage.is_exiting and worker.stage.frees_capacity)
    return minus(need, total([scope.free, *exiting], len(need)))
