"""The rule for how much of each reservation is in force, in one resource of one grid.

A reservation is established once the nodes have wholly covered it. Established reservations come first, and
shrink in proportion when nodes are short. What is new or raised is covered from the rest, oldest first.
"""

from collections.abc import Mapping
from dataclasses import dataclass

TOGETHER_S = 2
"""One `kubectl apply` writes its objects one by one, so changes this close count as arriving together."""


@dataclass(frozen=True, slots=True)
class Tranche:
    """The part of a reservation that lies above the tranche before it."""

    up_to: int
    since: float | None = None
    """When the tenant asked for this part, or `None` once it is established."""


Tranches = Mapping[str, list[Tranche]]
"""Each tenant's tranches, oldest first."""


def resize(tranches: Tranches, peaks: Mapping[str, int], time: float) -> Tranches:
    """Cut or extend each tenant's tranches to the most that it ever reserves."""
    since = next((each for each in arrivals(tranches) if time < each + TOGETHER_S), time)
    return {name: _resized(tranches.get(name, []), peak, since) for name, peak in peaks.items()}


def establish(tranches: Tranches, capacity: int | None, time: float) -> Tranches:
    """Establish what is wholly covered, even at the peaks of all schedules. With no `capacity`, all is."""
    for since in arrivals(tranches):
        needed = sum(asked_by(own, since) for own in tranches.values())
        if capacity is not None and (time < since + TOGETHER_S or needed > capacity):
            break
        tranches = {name: _established_until(own, since) for name, own in tranches.items()}
    return tranches


def in_force(tranches: Tranches, reserved: Mapping[str, int], capacity: int) -> dict[str, int]:
    covered = dict.fromkeys(reserved, 0)
    for since in (None, *arrivals(tranches)):
        asked = {name: min(amount, asked_by(tranches[name], since)) for name, amount in reserved.items()}
        more = {name: asked[name] - covered[name] for name in asked}
        needed = sum(more.values())
        for name, amount in more.items():
            covered[name] += amount if needed <= capacity else amount * capacity // needed
        if (capacity := capacity - needed) < 0:
            break
    return covered


def arrivals(tranches: Tranches) -> list[float]:
    return sorted({each.since for own in tranches.values() for each in own if each.since is not None})


def asked_by(own: list[Tranche], since: float | None) -> int:
    """What a tenant had asked for by this time. With `None`, what is established."""
    older = (t for t in own if t.since is None or (since is not None and t.since <= since))
    return max((each.up_to for each in older), default=0)


def _established_until(own: list[Tranche], since: float) -> list[Tranche]:
    return [Tranche(asked_by(own, since)), *(t for t in own if t.since is not None and t.since > since)]


def _resized(own: list[Tranche], peak: int, since: float) -> list[Tranche]:
    kept = [each for each in own if each.up_to < peak]
    top = own[len(kept)].since if len(kept) < len(own) else since
    return [*kept, Tranche(peak, top)] if peak else []
