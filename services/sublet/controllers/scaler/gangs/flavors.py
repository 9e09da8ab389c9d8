"""Chooses the one flavor that a gang takes: its tenant's reservation in any, and then the Pool's order."""

from collections.abc import Callable
from dataclasses import dataclass

from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import SOMEDAY
from sublet.controllers.scaler.gangs.allocations import AllocationStore
from sublet.controllers.scaler.gangs.feasibility import FeasibilityCache
from sublet.controllers.scaler.gangs.pending import PendingGang
from sublet.controllers.scaler.quota.gangs import GangVerdict

_VERDICT_RANKS = {
    GangVerdict.RESERVED: 0,
    GangVerdict.DEPARTMENT: 1,
    GangVerdict.FAIR_SHARE: 2,
    GangVerdict.OVERDUE: 2,
    GangVerdict.NEXT: 3,
    GangVerdict.BEHIND: 4,
    GangVerdict.BEYOND_SHARE: 5,
}


@dataclass
class FlavorChooser:
    """Lasts for one plan."""

    _state: GridState
    _store: AllocationStore
    _feasibility: FeasibilityCache
    _judge: Callable[[PendingGang, PendingGang], GangVerdict]
    """The verdict on a gang if it took one of its `variants`."""
    _time: float

    def choose(self, gang: PendingGang) -> None:
        """An admitted gang keeps its flavor, unless it can start sooner in one that it has never left."""
        current = next((each for each in gang.variants if each.flavor == gang.flavor), gang)
        possible = [each for each in gang.variants if self._has_nodes(each)]
        if not (gang.admitted and (current in possible or gang.key in self._store.by_gang)):
            # With no possible flavor, one that only `select` rules out gives the better reason for waiting.
            unmatched = (each for each in gang.variants if self._has_nodes(each, use_select=False))
            best = (
                min(possible, key=lambda each: self._rank(gang, each)) if possible else next(unmatched, None)
            )
        elif self._waits_for_busy_workers(gang):
            rank = _VERDICT_RANKS[GangVerdict.OVERDUE if gang.unschedulable else self._judge(gang, current)]
            others = [e for e in possible if e is not current and not gang.given_up[e.flavor]]
            best = min(others, key=lambda each: self._rank(gang, each), default=None)
            if best is None or self._rank(gang, best)[:2] >= (rank, True):
                return
            gang.given_up[gang.flavor] += 1
        else:
            return
        if best is not None and best is not current:
            gang.take(best, self._state)

    def _rank(self, gang: PendingGang, variant: PendingGang) -> tuple[int, bool, int]:
        """A tie goes to the first in the Pool's order."""
        is_free = variant.fits_unwanted(self._feasibility.of(variant, self._time).nodes, self._state)
        return _VERDICT_RANKS[self._judge(gang, variant)], not is_free, gang.given_up[variant.flavor]

    def _has_nodes(self, variant: PendingGang, *, use_select: bool = True) -> bool:
        return bool(variant.domains(self._feasibility.of(variant, self._time, use_select=use_select).nodes))

    def _waits_for_busy_workers(self, gang: PendingGang) -> bool:
        """Whether the gang waits for something that has no deadline."""
        if (hold := self._store.by_gang.get(gang.key)) is None:
            return gang.unschedulable or any(booking.due >= SOMEDAY for booking in gang.bookings)
        nodes = filter(None, map(self._state.nodes.get, hold.hosts))
        return any(w.busy and not w.stage.has_notice for node in nodes for w in node.workers.values())
