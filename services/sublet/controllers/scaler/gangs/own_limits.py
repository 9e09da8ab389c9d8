"""The rules that hold a gang of a tenant's own pods back, beyond those for any gang."""

from collections.abc import Iterator

from sublet.controllers.framework.cache import Cache
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.gangs.pending import PendingGang
from sublet.controllers.scaler.preemption.unpreemptible import is_contested, unpreemptible_usage
from sublet.controllers.scaler.sizes import Size, fits, plus

_ADMITTED_WITHIN_S = 30
"""How long a gang waits for an earlier pod that has a seat. An admitted gang could take the empty seat."""


class OwnGangLimits:
    """Lasts for one plan."""

    def __init__(self, state: GridState, cache: Cache, time: float) -> None:
        self._time = time
        self._state = state
        self._cache = cache
        self._unpreemptible: dict[TenantInfo, Size] = {}
        self._behind: dict[PoolInfo, int] = {}
        self.retry_at: list[float] = []

    def passes_reservation(self, gang: PendingGang) -> bool:
        """Whether the gang is not preemptible, and does not fit in the reservation with all such pods."""
        if not self._is_guarded(gang):
            return False
        tenant = gang.pool.tenant
        used = plus(unpreemptible_usage(tenant), self._unpreemptible.get(tenant, self._state.nothing))
        return not tenant.quota.room_by_name(gang.whole, used)

    def lets_pods_go_first(self, gang: PendingGang) -> bool:
        """Whether earlier single pods wait for room that the gang would take. No later one then passes it."""
        if not gang.spec.members or gang.admitted or not any(self._sets_ahead(gang)):
            return False
        rank = self._rank(gang)
        for pool in self._rivals(gang):
            self._behind[pool] = min(rank, self._behind.get(pool, rank))
        return True

    def on_admission(self, gang: PendingGang) -> None:
        if self._is_guarded(gang):
            tenant = gang.pool.tenant
            self._unpreemptible[tenant] = plus(
                self._unpreemptible.get(tenant, self._state.nothing), gang.whole
            )

    def apply(self) -> None:
        """Hold back the single pods that would take what the gangs wait for."""
        for pool in self._state.pools:
            if pool.pods and pool.is_first and pool.pods.behind != self._behind.get(pool):
                pool.pods.behind = self._behind.get(pool)
                self._state.stale_sizing[pool] = None
        for tenant in self._state.tenants:
            if tenant.awaited_unpreemptible != (awaited := self._unpreemptible.get(tenant, ())):
                tenant.awaited_unpreemptible = awaited
                self._state.stale_sizing.update(dict.fromkeys(tenant.pools))

    def _is_guarded(self, gang: PendingGang) -> bool:
        if not gang.spec.members:
            return False
        running = gang.pool.tenant.gangs.get(gang.spec.members[0].gang)
        is_preemptible = all(p.pool.is_preemptible for p in gang.parts) and not (
            running and running.unpreemptible
        )
        return not is_preemptible and any(is_contested(part.pool, self._state) for part in gang.parts)

    def _rank(self, gang: PendingGang) -> int:
        """The pods that a running gang lacks are as old as the gang."""
        pods, running = self._cache.worker_pods, gang.pool.tenant.gangs.get(gang.spec.members[0].gang)
        keys = [*(member.key for member in gang.spec.members), *(running.workers if running else ())]
        return min(pods[key].rank for key in keys if key in pods)

    def _rivals(self, gang: PendingGang) -> Iterator[PoolInfo]:
        """The Pool's sets of single pods that could run in the gang's room."""
        whole, nodes = gang.whole, [part.pool.nodes.suitable.keys() for part in gang.parts]
        for pool in gang.pool_parts:
            is_waiting = pool.pods and pool.pods.gated and not pool.pods.in_gangs
            if (
                is_waiting
                and fits(pool.size, whole)
                and not all(n.isdisjoint(pool.nodes.suitable) for n in nodes)
            ):
                yield pool.whole.first

    def _sets_ahead(self, gang: PendingGang) -> Iterator[PoolInfo]:
        """A pod that a limit holds back may wait for ever, and so holds up no gang."""
        for pool in self._rivals(gang):
            assert pool.pods is not None
            rank, gated = self._rank(gang), pool.pods.gated
            seats = pool.whole.empty_seats()
            is_next = pool.whole.needed > pool.whole.replicas or pool.pods.limit == "MaxReplicas"
            if is_next and len(seats) < len(gated) and gated[len(seats)] < rank:
                yield pool
            elif seats and gated[0] < rank:
                self.retry_at.append(until := max(seat.idle_since for seat in seats) + _ADMITTED_WITHIN_S)
                if until > self._time:
                    yield pool
