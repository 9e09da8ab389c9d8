"""How much of each reservation is in force, in one resource of one grid.

A reservation that has once been wholly covered stands. Those that stand come first, and shrink in proportion
when nodes are short. What is new or raised is covered from the rest, in order of arrival.
"""

from collections.abc import Mapping
from dataclasses import dataclass

TOGETHER_S = 2
"""One `kubectl apply` writes its objects one by one, and they are to count as having arrived together."""


@dataclass(frozen=True, slots=True)
class Tranche:
    """The part of a reservation that lies above the tier before it."""

    up_to: int
    since: float | None = None
    """When it was asked for. `None` once it stands."""


Tranches = Mapping[str, list[Tranche]]
"""By tenant, oldest first."""


def ask(tiers: Tranches, peaks: Mapping[str, int], time: float) -> Tranches:
    """The tiers once each tenant reserves at most its peak."""
    since = next((each for each in arrivals(tiers) if time < each + TOGETHER_S), time)
    return {name: _resized(tiers.get(name, []), peak, since) for name, peak in peaks.items()}


def promote(tiers: Tranches, total: int | None, time: float) -> Tranches:
    """Let stand what is wholly covered, even at the peaks of all schedules. With no `total`, all is."""
    for since in arrivals(tiers):
        needed = sum(_level(own, since) for own in tiers.values())
        if total is not None and (time < since + TOGETHER_S or needed > total):
            break
        tiers = {
            name: [Tranche(_level(own, since)), *(t for t in own if t.since is not None and t.since > since)]
            for name, own in tiers.items()
        }
    return tiers


def in_force(tiers: Tranches, reserved: Mapping[str, int], total: int) -> dict[str, int]:
    covered = dict.fromkeys(reserved, 0)
    for since in (None, *arrivals(tiers)):
        more = {
            name: min(asked, _level(tiers[name], since)) - covered[name] for name, asked in reserved.items()
        }
        needed = sum(more.values())
        for name, amount in more.items():
            covered[name] += amount if needed <= total else amount * total // needed
        if (total := total - needed) < 0:
            break
    return covered


def standing(own: list[Tranche]) -> int:
    return _level(own, None)


def arrivals(tiers: Tranches) -> list[float]:
    return sorted({tier.since for own in tiers.values() for tier in own if tier.since is not None})


def _level(own: list[Tranche], since: float | None) -> int:
    """What the tenant had asked for by then."""
    older = (t for t in own if t.since is None or (since is not None and t.since <= since))
    return max((tier.up_to for tier in older), default=0)


def _resized(own: list[Tranche], peak: int, since: float) -> list[Tranche]:
    kept = [tier for tier in own if tier.up_to < peak]
    top = own[len(kept)].since if len(kept) < len(own) else since
    return [*kept, Tranche(peak, top)] if peak else []
