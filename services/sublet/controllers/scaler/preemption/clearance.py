"""Which notices may end in an eviction: only those whose room a pod waits for, and one that can run.

A claimant's pods are made, behind the gate, as soon as its notices are served. Until its template has had a
Ready pod, one pod goes first.
"""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.departures import RoomClaim
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.framework.store import Store
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.pod_health.limits import empty_seats
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.preemption.cancellation import drop_own_unneeded, drop_unneeded
from sublet.controllers.scaler.reported import Reported
from sublet.controllers.scaler.scheduling.shares import wanted
from sublet.controllers.workloads import kind_of


class Clearances:
    """Both tables are stored, so that a restart neither remakes the pods nor clears other victims."""

    def __init__(self, store: Store, cache: Cache, monitor: HealthMonitor) -> None:
        self._cache, self._monitor = cache, monitor
        self._cleared = Reported(store.table("clearances", str))
        self.pods_ahead = Reported(store.table("pods-ahead", int))

    def review(
        self, surveys: Iterable[GridCache], allocations: Collection[GangAllocation], time: float
    ) -> None:
        """Once every grid has been planned."""
        cleared, ahead = dict[str, str](), dict[str, int]()
        for survey in surveys:
            review = _Review(survey, self._cache, self._monitor, allocations, self.pods_ahead.rows)
            cleared |= review.cleared(self._cleared.rows, time)
            ahead |= review.pods_ahead()
        self._cleared.replace(cleared)
        self.pods_ahead.replace(ahead)

    def add_to(self, report: PlanReport) -> None:
        report.clearances = self._cleared.take(full=report.full)
        report.pods_ahead = self.pods_ahead.take(full=report.full)


class _Review:
    """Of one grid, after one plan."""

    def __init__(
        self,
        survey: GridCache,
        cache: Cache,
        monitor: HealthMonitor,
        allocations: Iterable[GangAllocation],
        ahead: Container[str],
    ) -> None:
        self._had_pods_ahead = ahead
        self._survey, self._room, self._cache, self._monitor = survey, survey.room, cache, monitor
        self._claimants = [pool for pool in (*self._room.gangs, *self._room.agenda.pools) if pool.claims]
        self._has_notices = any(pool.noticed for pool in self._room.agenda.pools)
        self._displaced = [
            (worker, claim)
            for pool in self._room.agenda.pools
            for worker in pool.draining.values()
            if (claim := worker.claim) and claim.has_claimant
        ]
        """Those that make way for a hold, and the workers of borrowed holds that are reclaimed."""
        self._bare = {
            name for allocation in allocations if allocation.gang.placement.bare for name in allocation.hosts
        }

    def pods_ahead(self) -> dict[str, int]:
        ahead = Counter(
            {claim.pool: 1 for worker, claim in self._displaced if self._needs_a_pod(worker, claim)}
        )
        for pool in self._claimants:
            # While nobody is under notice, a claim costs nobody any work, and will soon have a seat.
            if self._has_notices or pool.key in self._had_pods_ahead:
                ahead[pool.key] += len(pool.claims)
        for pool in self._room.agenda.pools:
            if pool.pod_limit < UNLIMITED and not pool.paused and self._asks_again(pool):
                ahead[pool.key] = max(ahead[pool.key], pool.pod_limit + 1 - pool.replicas)
        return dict(+ahead)

    def cleared(self, before: Mapping[str, str], time: float) -> dict[str, str]:
        """By victim, the pool whose pod waits for its room. Those cleared `before` stay so if they can."""
        room = self._room
        cleared = {
            worker.key: claim.pool
            for worker, claim in self._displaced
            if self._can_use(claim.pool, trial=False) or not self._needs_a_pod(worker, claim)
        }
        if not self._has_notices:
            return cleared
        checkpoint, taken, limited = room.checkpoint(), Counter[str](), list[PoolInfo]()
        for pool in self._claimants:
            is_gang = pool is not self._survey.pools[pool.key]
            usable = max(0, self._can_use(pool.key, trial=not is_gang) - taken[pool.key])
            if usable < len(pool.claims):
                limited.append(pool)
                for booking in pool.claims[0 if is_gang else usable :][::-1]:
                    room.unbook(booking)
            taken[pool.key] += len(pool.claims)
        for pool in limited:
            drop_own_unneeded(room, pool, time, but=before)
            drop_own_unneeded(room, pool, time)
        if limited:
            drop_unneeded(room, time, notices=True)
        for worker in (worker for pool in room.agenda.pools for worker in pool.noticed):
            if (claimant := self._claimant_of(worker, taken)) is not None:
                cleared[worker.key] = claimant
        room.undo(checkpoint)
        return cleared

    def _needs_a_pod(self, worker: WorkerInfo, claim: RoomClaim) -> bool:
        """A bare hold has no pods."""
        return claim.reason == "Reclaim" or worker.node is None or worker.node.name not in self._bare

    def _asks_again(self, pool: PoolInfo) -> bool:
        """A pool whose pods are refused asks for one more, which shows when the cause is mended."""
        shape = self._cache.shapes.get(pool.key)
        is_refused = self._cache.refusal_of(pool.key) or (shape and shape.failure)
        # A probe would take the quota that a seat's Job waits for.
        competes = not kind_of(pool.spec).admits_gated_pods and len(empty_seats(pool, self._cache)) > 0
        return bool(is_refused) and wanted(pool) > pool.pod_limit and not competes

    def _can_use(self, key: str, *, trial: bool) -> int:
        """For how many more workers of this pool others may lose their work."""
        pool, health = self._survey.pools.get(key), self._monitor.health_of(key)
        if pool is None or health.is_failing or self._cache.shape_of(key).failure:
            return 0
        pods = len(health.gated) - (
            len(empty_seats(pool, self._cache)) if kind_of(pool.spec).admits_gated_pods else 0
        )
        if trial:
            pods = min(pods, self._monitor.seats_to_try(pool))
        return max(0, pods)

    def _claimant_of(self, worker: WorkerInfo, claims: Counter[str]) -> str | None:
        if worker.claim is not None and claims[worker.claim.pool]:
            return worker.claim.pool
        shorts = (self._room.short(place, FOR_CLAIMS, worker.due, worker.size) for place in worker.places)
        return next((booking.pool.key for short in shorts for booking in short), None)
