"""Events that come before their Tenant or Pool, as when a policy and its application are applied together."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sublet.api.envelope import Cause
from sublet.api.events import CURED_BY_A_POOL, EVENTS, DemandEvent, QueueDepth, TaskSubmitted
from sublet.api.exact_json import INTERNAL
from sublet.api.policy import key_of
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.clerk import Clerk

WAIT_S = 60
MOST_BYTES_PER_TENANT = 8 * 2**20
MOST_BYTES = 4 * MOST_BYTES_PER_TENANT
_BYTES_BESIDE_THE_TEXT = 512


@dataclass(frozen=True, slots=True)
class Early:
    name: str
    text: str
    """The event as JSON, which takes a fraction of the memory of a model."""
    at: float
    cause: Cause
    until: float

    @property
    def event(self) -> DemandEvent:
        event = EVENTS[self.name].model_validate_json(self.text, context=INTERNAL)
        assert isinstance(event, DemandEvent)
        return event

    @property
    def size(self) -> int:
        return sys.getsizeof(self.text) + _BYTES_BESIDE_THE_TEXT


class EarlyEvents:
    """One that has waited in vain, or finds no room here, is taken as it is: a submission is then refused."""

    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk = clerk
        self._stored = store.table("early", Early)
        self._waiting = {number: self._stored[number] for number in sorted(self._stored, key=int)}
        self._last_number = max(map(int, self._waiting), default=0)
        self._bytes = 0
        self._bytes_of: Counter[str] = Counter()
        self._submissions: Counter[str] = Counter()
        for early in self._waiting.values():
            self._count(early, +1)

    def keeps(self, event: DemandEvent, at: float, cause: Cause) -> bool:
        if not self._must_wait(event):
            return False
        text = event.model_dump_json(exclude_defaults=True, context=INTERNAL)
        early = Early(event.name, text, at, cause, self._clerk.now.time + WAIT_S)
        size = early.size
        if self._bytes + size > MOST_BYTES or self._bytes_of[event.tenant] + size > MOST_BYTES_PER_TENANT:
            return False
        self._last_number += 1
        number = str(self._last_number)
        self._stored[number] = self._waiting[number] = early
        self._count(early, +1)
        return True

    def next_due(self) -> float | None:
        return next((early.until for early in self._waiting.values()), None)

    def release(self, heard: float, *, policy_changed: bool) -> Iterator[Early]:
        """Those that need wait no longer, in the order in which they came."""
        if not policy_changed and ((due := self.next_due()) is None or due > heard):
            return
        for number, early in list(self._waiting.items()):
            if early.until <= heard or (policy_changed and not self._must_wait(early.event)):
                del self._stored[number], self._waiting[number]
                self._count(early, -1)
                yield early
            elif not policy_changed:
                return

    def _must_wait(self, event: DemandEvent) -> bool:
        policy = self._clerk.cache.policy
        if isinstance(event, QueueDepth):
            return key_of(event.tenant, event.pool) not in policy.pool_keyed
        if isinstance(event, TaskSubmitted):
            return self._lacks_a_pool(event)
        has_pools = bool(policy.pools_of.get(event.tenant))
        if has_pools and not self._submissions:
            return False
        # A cancellation must not overtake its submission.
        key = key_of(event.tenant, event.task)
        if key in self._submissions and policy.uses_sublets_queue(event.tenant):
            return True
        return not has_pools and not ((task := self._clerk.book.tasks.get(key)) and task.is_open)

    def _lacks_a_pool(self, event: TaskSubmitted) -> bool:
        if not (slots := self._clerk.slots.get(event.tenant)):
            return True
        if event.token is None and event.placement is None and not event.requests:
            # Most tasks are like this, and need not be routed twice.
            plain = (slot.pool for slot in slots if slot.pool.spec.token is None)
            if any(event.pool in (None, pool.name) for pool in plain):
                return False
        return self._clerk.route(event).reason in CURED_BY_A_POOL

    def _count(self, early: Early, change: int) -> None:
        event = early.event
        self._bytes += change * early.size
        _add(self._bytes_of, event.tenant, change * early.size)
        if isinstance(event, TaskSubmitted):
            _add(self._submissions, key_of(event.tenant, event.task), change)


def _add(counts: Counter[str], key: str, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]
