"""Keeps each pool's `PoolSizing` current, and records how much each tenant borrows."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import chain, groupby

from sublet.controllers.framework.controller import earliest
from sublet.controllers.framework.keys import pool_of
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.whole_pool import WholePool
from sublet.controllers.scaler.quota.demand import Entitlement, TenantDemand
from sublet.controllers.scaler.quota.entitlements import Divider
from sublet.controllers.scaler.quota.history import HALF_LIFE_S, PERIOD_S, UseHistory, period_start
from sublet.controllers.scaler.quota.in_force import ReservationsInForce
from sublet.controllers.scaler.quota.usage import dominant_share
from sublet.controllers.scaler.scheduling.pod_queues import review_queues
from sublet.controllers.scaler.scheduling.requests import (
    Requests,
    backlog_beyond_share,
    by_part,
    requests_of,
    usable_workers,
)
from sublet.controllers.scaler.sizes import Size, total

_UNUSED_TURN = 0.01
"""The dominant share that a tenant counts as borrowing while no node has room for its share."""


class ShareUpdater:
    """Divides the grid's capacity again only when the result could differ."""

    def __init__(self, grid: GridCache, reservations: ReservationsInForce, history: UseHistory) -> None:
        self.reservations = reservations
        self._history = history
        self._nodes = grid.nodes
        self._state = state = grid.state
        self._capacity = state.nothing
        self._index = {tenant: index for index, tenant in enumerate(state.tenants)}
        self._pools: dict[TenantInfo, list[WholePool]] = {}
        self._siblings: dict[TenantInfo, dict[str, list[PoolInfo]]] = {}
        """For a tenant with several Pools, the parts of each. Their turns go by their recent use."""
        self._with_pod_sets: set[TenantInfo] = set()
        self._requests: dict[WholePool, Requests] = {}
        self._dedicated: dict[PoolInfo, int] = {}
        for tenant in state.tenants:
            self._list_pools(tenant)
        self._demands = [tenant.quota.demand((), None, 0) for tenant in state.tenants]
        self._outdated = dict.fromkeys(state.tenants)
        """The tenants whose entry in `_demands` must be made again."""
        self._to_apply = dict.fromkeys(state.tenants)
        """The tenants whose pools must be sized again, even if their entitlement stays the same."""
        self._must_divide = True
        self._divider = Divider()
        self._divisions: deque[tuple[tuple[Size, list[TenantDemand]], list[Entitlement]]] = deque(maxlen=4)
        """The latest results. While a claim finds no place, each plan sets the same caps and lifts them."""
        self._time = 0.0
        self._period: float | None = None
        self._history_moves = False
        """Whether any recent use will be another in a later period."""
        self._recorded: dict[TenantInfo, tuple[Size, Size, bool]] = {}
        self._passed_over: set[TenantInfo] = set()
        self._caps: Mapping[PoolInfo, int] = {}
        self.starving: deque[WholePool] = deque()
        """The Pools that have wanted a worker, and had none, for an hour or more. The longest is first."""
        self._short: set[WholePool] = set()
        """The pools that want more than their share."""

    @property
    def due(self) -> float | None:
        """Recent use matters only while somebody waits, so otherwise it needs no timer."""
        has_turns = self._short and self._history_moves
        return earliest([self.reservations.due, period_start(self._time) + PERIOD_S if has_turns else None])

    def _list_pools(self, tenant: TenantInfo) -> None:
        self._pools[tenant] = list({pool.whole: None for pool in tenant.pools})
        self._dedicated.update((pool, 0) for pool in tenant.pools if pool not in self._dedicated)
        siblings = {key: list(parts) for key, parts in groupby(tenant.pools, lambda pool: pool_of(pool.key))}
        self._siblings[tenant] = siblings if len(siblings) > 1 else {}
        if any(pool.pods for pool in tenant.pools):
            self._with_pod_sets.add(tenant)

    def _follow_pod_sets(self) -> None:
        for tenant in self._state.with_new_pools:
            before = self._pools[tenant]
            self._list_pools(tenant)
            self._on_quota_change(tenant)
            for pool in set(before).difference(self._pools[tenant]):
                self._requests.pop(pool, None)
                self._short.discard(pool)
                for part in pool.parts:
                    del self._dedicated[part]
                if pool in self.starving:
                    self.starving.remove(pool)
        self._state.with_new_pools.clear()

    def demands(self) -> list[TenantDemand]:
        """One for each of the state's tenants."""
        for tenant in self._outdated:
            requests = tuple([each for pool in self._pools[tenant] for each in self._requests.get(pool, ())])
            wants = any(each.workers for each in requests) or any(tenant.quota.committed)
            since = self._history.wanting_since(tenant.name, self._time, wants=wants) if requests else 0
            parent = self._index[tenant.parent] if tenant.parent else None
            self._demands[self._index[tenant]] = tenant.quota.demand(requests, parent, since)
        self._outdated.clear()
        return self._demands

    def commit(self, tenant: TenantInfo, committed: Size) -> None:
        """Set what the tenant's gangs and holds have, which comes off the top of its quota."""
        if tenant.quota.commit(committed):
            self._on_quota_change(tenant)

    def await_dedicated(self, pool: PoolInfo, workers: int) -> None:
        if pool.sizing.awaited != workers:
            pool.sizing.awaited = workers
            self._state.stale_sizing[pool] = None

    def cap(self, caps: Mapping[PoolInfo, int], time: float) -> None:
        """Divide again, so that what these parts want beyond their caps goes to other flavors."""
        self._state.stale_sizing.update(dict.fromkeys([*self._caps, *caps]))
        self._caps = caps
        self.update(time)

    def would_shift(self, caps: Mapping[PoolInfo, int]) -> bool:
        """Whether these caps would leave any other part of their Pools a share that it has yet to claim."""
        demands, capped = list(self.demands()), {part.whole for part in caps}
        tenants = {self._index[part.tenant]: part.tenant for part in caps}
        for i, tenant in tenants.items():
            requests = (
                self._requests_of(pool, usable_workers(pool), caps)
                if pool in capped
                else self._requests[pool]
                for pool in self._pools[tenant]
            )
            demands[i] = demands[i]._replace(requests=tuple(chain.from_iterable(requests)))
        entitlements = self._divide(demands)
        return any(
            share + part.workers.dedicated > part.workers.replicas + len(part.claims)
            for i, tenant in tenants.items()
            for part, share in zip(
                tenant.pools, by_part(demands[i].requests, entitlements[i].shares), strict=True
            )
            if part.whole in capped and part not in caps
        )

    def pass_over(self, stranded: Iterable[PoolInfo]) -> None:
        """A turn that cannot be used still counts, or the share would be kept from others for ever."""
        levels: set[TenantInfo] = set()
        for pool in stranded:
            level: TenantInfo | None = pool.tenant
            while level:
                levels.add(level)
                level = level.parent
        changed, self._passed_over = levels ^ self._passed_over, levels
        self._record_use(sorted(changed, key=self._index.__getitem__))

    def update(self, time: float) -> None:
        state, reservations = self._state, self.reservations
        self._time = time
        self._follow_pod_sets()
        if reservations.update(state.axes, self._nodes.reservable, time):
            state.dirty.add_all()
            for tenant in state.tenants:
                if tenant.quota.put_in_force(reservations.statuses[tenant.name].in_force):
                    self._on_quota_change(tenant)
        if self._period != period_start(time):
            self._begin_period()
        if self._capacity != state.capacity.size:
            self._capacity = state.capacity.size
            self._must_divide = True
            self._recorded.clear()
        stale = {pool.whole: None for pool in state.stale_sizing}
        state.stale_sizing.clear()
        if self._with_pod_sets:
            for tenant in {pool.first.tenant: None for pool in stale if pool.first.pods}:
                review_queues(tenant, state)
                stale.update(dict.fromkeys(self._pools[tenant]))
        for pool in stale:
            self._update_request(pool)
            state.dirty.add(pool.first.tenant)
        while self._must_divide:
            self._must_divide = False
            for tenant, entitlement in zip(state.tenants, self._divide(self.demands()), strict=True):
                old = tenant.quota.entitlement
                if (entitlement is not old and entitlement != old) or tenant in self._to_apply:
                    self._apply(tenant, entitlement)
        self._record_use(state.dirty.tenants)

    def _divide(self, demands: list[TenantDemand]) -> list[Entitlement]:
        question = self._capacity, list(demands)
        for earlier, entitlements in self._divisions:
            if earlier == question:
                return entitlements
        self._divisions.appendleft((question, entitlements := self._divider.divide(*question)))
        return entitlements

    def _on_quota_change(self, tenant: TenantInfo) -> None:
        self._outdated[tenant] = self._to_apply[tenant] = None
        self._must_divide = True

    def _begin_period(self) -> None:
        history, time = self._history, self._time
        self._period = period_start(time)
        keys = []
        for tenant, pools in self._pools.items():
            keys.append(tenant.name)
            if tenant.quota.remember(history.recent(tenant.name, time)):
                self._outdated[tenant] = None
                self._must_divide = True
            keys += self._siblings[tenant]
            for pool in pools if self._siblings[tenant] else ():
                self._update_request(pool)
        self._history_moves = any(history.will_change(key, time) for key in keys)
        since = {pool: self._without_worker_since(pool) for pool in self._requests}
        starving = [pool for pool in since if since[pool] <= time - HALF_LIFE_S]
        self.starving = deque(sorted(starving, key=since.__getitem__))

    def _without_worker_since(self, pool: WholePool) -> float:
        lacks = pool.needed > 0 and not pool.replicas and pool.first.is_preemptible
        since = self._history.wanting_since(pool.first.key, self._time, wants=lacks)
        return since if lacks else self._time

    def _update_request(self, pool: WholePool) -> None:
        tenant, workers = pool.first.tenant, usable_workers(pool)
        pool.sizing.needed = max(workers, pool.minimum) + pool.dedicated
        if tenant.quota.holding != self._demands[self._index[tenant]].holding:
            self._outdated[tenant] = None
        for part in pool.parts:
            if self._dedicated[part] != part.workers.dedicated:
                self._dedicated[part] = part.workers.dedicated
                self._on_quota_change(tenant)
        old, new = self._requests.get(pool), self._requests_of(pool, workers, self._caps)
        (self._short.add if new[0].workers + pool.dedicated > pool.share else self._short.discard)(pool)
        if new == old:
            return
        # While a pool wants more than its share, the length of its backlog makes no difference. A long one
        # is not even passed on, so that what is cached for the tenant and its departments still holds.
        backlog = backlog_beyond_share(pool, old, new) if old else 0
        if backlog < 2:
            self._requests[pool] = new
            self._outdated[tenant] = None
            self._must_divide |= backlog < 1
            if old and [each.size for each in old] != [each.size for each in new]:
                self._to_apply[tenant] = None

    def _requests_of(self, pool: WholePool, workers: int, caps: Mapping[PoolInfo, int]) -> Requests:
        key = pool_of(pool.first.key)
        recent = self._history.recent(key, self._time) if self._siblings[pool.first.tenant] else 0
        return requests_of(pool, workers, recent, caps)

    def _apply(self, tenant: TenantInfo, entitlement: Entitlement) -> None:
        self._to_apply.pop(tenant, None)
        requests = self._demands[self._index[tenant]].requests
        self._state.entitle(tenant, entitlement, [each.size for each in requests])
        counts = [entitlement.minimums, entitlement.shares, entitlement.covered or entitlement.shares]
        if len(requests) > len(tenant.pools):
            counts = [by_part(requests, each) for each in counts]
        for pool, minimum, share, covered in zip(tenant.pools, *counts, strict=True):
            pool.sizing.minimum = minimum
            pool.sizing.share = share + pool.workers.dedicated
            pool.sizing.covered = covered + pool.workers.dedicated
        if tenant in self._with_pod_sets:
            review_queues(tenant, self._state)
        for whole in self._pools[tenant]:
            self._update_request(whole)

    def _record_use(self, tenants: Iterable[TenantInfo]) -> None:
        history, capacity, time = self._history, self._capacity, self._time
        for tenant in tenants:
            level: TenantInfo | None = tenant
            while level and self._recorded.get(level) != (
                use := (level.quota.used, level.quota.entitlement.reservation, level in self._passed_over)
            ):
                self._recorded[level] = use
                share = max(level.quota.borrowed_share(capacity), _UNUSED_TURN * (level in self._passed_over))
                self._history_moves |= history.record(level.name, share, time)
                level = level.parent
            for key, parts in self._siblings[tenant].items():
                held = total([part.workers.held for part in parts], len(capacity))
                self._history_moves |= history.record(key, dominant_share(held, capacity), time)
