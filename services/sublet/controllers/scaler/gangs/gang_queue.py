"""One grid's pending gangs, and which of them stay admitted from one plan to the next."""

from collections import defaultdict
from collections.abc import Iterable

from sublet.controllers.framework.cache import Cache
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import Booking, TenantInfo
from sublet.controllers.scaler.gangs.allocations import AllocationStore
from sublet.controllers.scaler.gangs.pending import PendingGang


class GangQueue:
    def __init__(self, grid: GridCache, cache: Cache, store: AllocationStore) -> None:
        self._grid = grid
        self._cache = cache
        self._store = store
        self.pending: dict[str, PendingGang] = {}
        self._starting: dict[str, PendingGang] = {}
        """Gangs that have seats but do not run yet. One that loses its seats keeps its growing backoff."""
        self._by_tenant: list[list[PendingGang]] | None = None
        self.sync(cache.gangs)
        self._admitted = [g for key, g in self.pending.items() if key in store.by_gang or key in store.claims]
        for gang in self._admitted:
            gang.admitted = True
            for name, due in store.claims.get(gang.key, ()):
                grid.state.book(Booking(gang.stand_in, grid.nodes.node(name), due))

    def __contains__(self, gang: PendingGang) -> bool:
        return self.pending.get(gang.key) is gang

    def sync(self, keys: Iterable[str]) -> None:
        """Update the gangs with these keys, after a change to them or to their allocations."""
        for key in keys:
            known = self.pending.pop(key, None) or self._starting.pop(key, None)
            spec = self._cache.gangs.get(key)
            if spec and not spec.running and (pool := self._grid.pools.get(spec.pool)):
                allocation = self._store.by_gang.get(key)
                seated = allocation is not None and allocation.seated and allocation.is_for(spec)
                gang = known if known and known.spec == spec else PendingGang(key, spec, pool, self._cache)
                (self._starting if seated else self.pending)[key] = gang
            self._by_tenant = None

    @property
    def admitted(self) -> list[PendingGang]:
        return [gang for gang in self._admitted if gang in self]

    @property
    def by_tenant(self) -> list[list[PendingGang]]:
        """Each tenant's pending gangs, in order."""
        if self._by_tenant is None:
            queues: defaultdict[TenantInfo, list[PendingGang]] = defaultdict(list)
            for gang in sorted(self.pending.values(), key=lambda each: each.order):
                queues[gang.pool.tenant].append(gang)
            self._by_tenant = list(queues.values())
        return self._by_tenant

    def set_admitted(self, gangs: Iterable[PendingGang], time: float) -> list[float]:
        """All other gangs release what they have. Return when those of them that lose nodes may retry."""
        admitted = dict.fromkeys(gangs)
        retry_at = []
        for gang in [each for each in self._admitted if each not in admitted]:
            gang.admitted = False
            gang.release_bookings(self._grid.state)
            if (allocation := self._store.by_gang.get(gang.key)) and not allocation.seated:
                self._store.drop(gang.key, time)
                gang.back_off(time)
                retry_at.append(gang.backoff_until)
        self.save_bookings()
        self._admitted = list(admitted)
        for gang in admitted:
            gang.admitted = True
        return retry_at

    def save_bookings(self) -> None:
        """Store the claims, and keep the pools that have moved away off the nodes that are still booked."""
        for gang in self._admitted:
            if gang.vacated:
                booked = {booking.node.name for booking in gang.bookings}
                gang.vacated = {(pool, node) for pool, node in gang.vacated if node in booked}
            claims = [(booking.node.name, booking.due) for booking in gang.stand_in.claims]
            if not claims:
                self._store.claims.pop(gang.key, None)
            elif claims != self._store.claims.get(gang.key):
                self._store.claims[gang.key] = claims
        self._grid.nodes.close({pair for gang in self._admitted for pair in gang.vacated})
