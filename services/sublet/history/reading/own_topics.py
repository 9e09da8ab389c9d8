"""Knows when each tenant has had its own topic, and so which topic spoke for it at any time.

The `reservation` events say so. Only Sublet writes those, and anyone who reads the history may read them.
A producer can backdate a record to before a switch, so the ledger's dead letters count too.
"""

import math
from bisect import bisect_right, insort
from collections import defaultdict

from sublet.api.envelope import SUBLETS_SOURCES, Envelope
from sublet.api.events import DeadLetter, DemandEvent, Reservation
from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Partition, Record

_SWITCH_S = 3
"""Sublet moves its own events to the other topic within this time of the scaler's announcement."""


class OwnTopicPeriods:
    def __init__(self) -> None:
        self._states: defaultdict[str, list[tuple[float, bool, bool]]] = defaultdict(list)
        """For each tenant, in order: a time, whether it had its own topic, and whether that was a switch."""
        self.tenants: set[str] = set()
        """The tenants that have had their own topic at some time."""
        self._refused: defaultdict[Partition, set[int]] = defaultdict(set)
        """The offsets of the records on shared topics that the ledger has refused for being there."""

    def on_event(self, envelope: Envelope) -> None:
        if isinstance(event := envelope.event, Reservation):
            self._note(event.tenant, envelope.time, bool(event.own_topic), bool(event.topic_changed))

    def on_dead_letter(self, letter: DeadLetter) -> None:
        if letter.reason == "WrongTopic":
            self._refused[Partition(letter.topic, letter.partition)].add(letter.offset)

    def fill_in(self, policy: Policy) -> None:
        """A tenant with no `reservation` event left has not switched for as long as events are kept."""
        for tenant in policy.tenants:
            if tenant.name not in self._states:
                self._note(tenant.name, -math.inf, tenant.spec.own_topic, is_switch=False)

    def current(self) -> list[str]:
        return sorted(tenant for tenant in self.tenants if self._has_one(tenant, math.inf))

    def accepts_shared(self, record: Record, envelope: Envelope, written_at: float) -> bool:
        """Whether an event from a shared topic counts."""
        if not isinstance(event := envelope.event, DemandEvent) or event.tenant not in self.tenants:
            return True
        if record.offset in self._refused[record.partition]:
            return False
        margin = _SWITCH_S if envelope.source in SUBLETS_SOURCES else 0
        return not all(self._has_one(event.tenant, written_at + shift) for shift in (-margin, margin))

    def accepts_own(self, tenant: str, envelope: Envelope, written_at: float) -> bool:
        """Whether an event from the tenant's own topic counts. One that is early waits there to be read."""
        later = (is_own for time, is_own, _ in self._states[tenant] if time > written_at)
        return envelope.source in SUBLETS_SOURCES or self._has_one(tenant, written_at) or any(later)

    def _note(self, tenant: str, time: float, is_own: bool, is_switch: bool) -> None:
        insort(self._states[tenant], (time, is_own, is_switch))
        if is_own or is_switch:
            self.tenants.add(tenant)

    def _has_one(self, tenant: str, time: float) -> bool:
        states = self._states[tenant]
        if known := bisect_right(states, (time, True, True)):
            return states[known - 1][1]
        _, is_own, is_switch = states[0]
        return is_own != is_switch
