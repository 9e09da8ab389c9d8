"""One grid's gangs that have no seats yet, and what those that have their turn keep from plan to plan."""

from collections import defaultdict
from collections.abc import Iterable

from sublet.controllers.framework.cache import Roster
from sublet.controllers.scaler.gangs.applicant import Applicant
from sublet.controllers.scaler.gangs.muster import bookings_of, give_up_bookings
from sublet.controllers.scaler.gangs.sites import Sites
from sublet.controllers.scaler.parts import Booking, Tenant
from sublet.controllers.scaler.survey import Survey


class Waitlist:
    def __init__(self, survey: Survey, roster: Roster, sites: Sites) -> None:
        self._survey, self._roster, self._sites = survey, roster, sites
        self.applicants: dict[str, Applicant] = {}
        self._seated: dict[str, Applicant] = {}
        """Until they run, since one that loses its seats must rest for longer each time."""
        self._lines: list[list[Applicant]] | None = None
        self.see(roster.gangs)
        self._had_turns = [a for key, a in self.applicants.items() if key in sites.of or key in sites.claims]
        for applicant in self._had_turns:
            applicant.has_turn = True
            for name, due in sites.claims.get(applicant.key, ()):
                survey.room.book(Booking(applicant.pool, survey.terrain.node(name), due))

    def see(self, keys: Iterable[str]) -> None:
        """These gangs, or their sites, have changed."""
        for key in keys:
            gang, site = self._roster.gangs.get(key), self._sites.of.get(key)
            host = self._survey.pools.get(gang.pool) if gang else None
            known = self.applicants.pop(key, None) or self._seated.pop(key, None)
            if gang is not None and host is not None and not gang.running:
                seated = site is not None and site.seated and site.is_for(gang)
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
            lines: defaultdict[Tenant, list[Applicant]] = defaultdict(list)
            for applicant in sorted(self.applicants.values(), key=lambda each: each.order):
                lines[applicant.host.tenant].append(applicant)
            self._lines = list(lines.values())
        return self._lines

    def give_turns(self, applicants: Iterable[Applicant], time: float) -> list[float]:
        """All others give up what they have. Returns when those of them that have lost nodes ask again."""
        having, rested_at = dict.fromkeys(applicants), []
        for applicant in [each for each in self._had_turns if each not in having]:
            applicant.has_turn = False
            give_up_bookings(applicant, self._survey.room)
            site = self._sites.of.get(applicant.key)
            if site is not None and not site.seated:
                self._sites.drop(applicant.key, time)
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
                self._sites.claims.pop(applicant.key, None)
            elif claims != self._sites.claims.get(applicant.key):
                self._sites.claims[applicant.key] = claims
        self._survey.terrain.close({pair for applicant in self._had_turns for pair in applicant.made_way})
