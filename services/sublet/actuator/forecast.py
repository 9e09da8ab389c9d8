"""How many seats a claimant is about to get, so that its pods are made shortly before the deadline.

Not for the whole grace: a pod that waits at the gate counts as unavailable, in alerts and in budgets.
"""

from collections import Counter

from sublet.frame.core import Now
from sublet.frame.roster import Changes, Roster

LEAD_S = 10


class Forecast:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._later: dict[str, tuple[str, float]] = {}
        """By victim, its claimant and from when it counts."""
        self._soon: dict[str, str] = {}
        self._victims: Counter[str] = Counter()
        self._changed: dict[str, None] = {}

    def seats_for(self, pool: str) -> int:
        """One for each victim, unless the pool lacks fewer. Any more are made when their seats come."""
        if not (victims := self._victims[pool]) or (standing := self._roster.standings.get(pool)) is None:
            return 0
        return max(0, min(victims, min(standing.wanted, standing.share) - standing.workers))

    def note(self, changes: Changes) -> None:
        self._changed.update((pool, None) for pool in changes.standings if self._victims[pool])
        for key in changes.departures:
            self._later.pop(key, None)
            if (pool := self._soon.pop(key, None)) is not None:
                self._count(pool, -1)
            departure = self._roster.departures.get(key)
            claim = departure.claim if departure and departure.stage not in ("spared", "stuck") else None
            if claim and claim.reason == "Reclaim":
                self._later[key] = claim.pool, claim.since + claim.grace_s - LEAD_S

    def withdraw(self, now: Now) -> None:
        """A budget has refused an eviction. If it covers a claimant too, that one's pods are using it up."""
        self._changed.update(dict.fromkeys(self._victims))
        self._later = {key: each for key, each in self._later.items() if each[1] > now.time + LEAD_S}
        self._soon.clear()
        self._victims.clear()

    def take_changed(self, now: Now) -> list[str]:
        """The pools whose forecast may have changed."""
        for key in [key for key, (_, since) in self._later.items() if since <= now.time]:
            self._soon[key], _ = self._later.pop(key)
            self._count(self._soon[key], +1)
        changed, self._changed = self._changed, {}
        return list(changed)

    def next_due(self) -> float | None:
        return min(since for _, since in self._later.values()) if self._later else None

    def _count(self, pool: str, change: int) -> None:
        self._victims[pool] += change
        self._changed[pool] = None
