"""One grid's gangs that have no seats yet, and what those that have their turn keep from plan to plan."""

from collections import defaultdict
from collections.abc import Iterable

from sublet.controllers.framework.cache import Cache
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import Booking, TenantInfo
from sublet.controllers.scaler.gangs.applicant import Applicant
from sublet.controllers.scaler.gangs.muster import bookings_of, give_up_bookings
from sublet.controllers.scaler.gangs.sites import Sites


class Waitlist:
    def __init__(self, grid: GridCache, cache: Cache, allocations: Sites) -> None:
        self._grid, self._cache, self._allocations = grid, cache, allocations
        self.applicants: dict[str, Applicant] = {}
        self._seated: dict[str, Applicant] = {}
        """Until they run, since one that loses its seats must rest for longer each time."""
        self._lines: list[list[Applicant]] | None = None
        self.see(cache.gangs)
        self._had_turns = [
            a for key, a in self.applicants.items() if key in allocations.of or key in allocations.claims
        ]
        for applicant in self._had_turns:
            applicant.has_turn = True
            for name, due in allocations.claims.get(applicant.key, ()):
                grid.state.book(Booking(applicant.pool, grid.nodes.node(name), due))

    def see(self, keys: Iterable[str]) -> None:
        """These gangs, or their allocations, have changed."""
        for key in keys:
            gang, allocation = self._cache.gangs.get(key), self._allocations.of.get(key)
            host = self._grid.pools.get(gang.pool) if gang else None
            known = self.applicants.pop(key, None) or self._seated.pop(key, None)
            if gang is not None and host is not None and not gang.running:
                seated = allocation is not None and allocation.seated and allocation.is_for(gang)
                applicant = known if known and known.gang == gang else Applicant(key, gang, host)
                (self._seated if seated else self.applicants)[key] = applicant
            self._lines = None

    def has(self, applicant: Applicant) -> bool:
        return self.applicants.get(applicant.key) is applicant

    @property
    def having_turns(self) -> list[Applicant]:
        return list(filter(self.has, self._had_turns))

    @property
    def lines(self) -> list[list[Applicant]]:
        """One for each tenant, in order."""
        if self._lines is None:
            lines: defaultdict[TenantInfo, list[Applicant]] = defaultdict(list)
            for applicant in sorted(self.applicants.values(), key=lambda each: each.order):
                lines[applicant.host.tenant].append(applicant)
            self._lines = list(lines.values())
        return self._lines

    def give_turns(self, applicants: Iterable[Applicant], time: float) -> list[float]:
        """All others give up what they have. Returns when those of them that have lost nodes ask again."""
        having, rested_at = dict.fromkeys(applicants), []
        for applicant in [each for each in self._had_turns if each not in having]:
            applicant.has_turn = False
            give_up_bookings(applicant, self._grid.state)
            allocation = self._allocations.of.get(applicant.key)
            if allocation is not None and not allocation.seated:
                self._allocations.drop(applicant.key, time)
                applicant.rest(time)
                rested_at.append(applicant.rests_until)
        self.follow_bookings()
        self._had_turns = list(having)
        for applicant in having:
            applicant.has_turn = True
        return rested_at

    def follow_bookings(self) -> None:
        """Store the claims, and keep the pools that have made way off the nodes that are still booked."""
        for applicant in self._had_turns:
            if applicant.made_way:
                booked = {booking.node.name for booking in bookings_of(applicant)}
                applicant.made_way = {(pool, node) for pool, node in applicant.made_way if node in booked}
            claims = [(booking.node.name, booking.due) for booking in applicant.pool.claims]
            if not claims:
                self._allocations.claims.pop(applicant.key, None)
            elif claims != self._allocations.claims.get(applicant.key):
                self._allocations.claims[applicant.key] = claims
        self._grid.nodes.close({pair for applicant in self._had_turns for pair in applicant.made_way})
