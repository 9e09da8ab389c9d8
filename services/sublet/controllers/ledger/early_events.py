"""Buffers events that arrive before their Tenant or Pool, as when all three are deployed together.

An event that has waited for `WAIT_S`, or that does not fit in the buffer, is applied as it is. A submission
is then refused.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sublet.api.envelope import Cause
from sublet.api.events import EVENTS, DemandEvent, QueueDepth, TaskSubmitted
from sublet.api.exact_json import INTERNAL
from sublet.api.policy import key_of
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.tasks.gang_store import add_count
from sublet.controllers.ledger.tasks.store import TaskStore

WAIT_S = 60
MOST_BYTES_PER_TENANT = 8 * 2**20
MOST_BYTES = 4 * MOST_BYTES_PER_TENANT
_OVERHEAD_BYTES = 512


@dataclass(frozen=True, slots=True)
class EarlyEvent:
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
        return sys.getsizeof(self.text) + _OVERHEAD_BYTES


class EarlyEvents:
    def __init__(self, store: Store, context: StepContext, tasks: TaskStore, router: PoolRouter) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._router = router
        self._stored = store.table("early", EarlyEvent)
        self._in_order = {number: self._stored[number] for number in sorted(self._stored, key=int)}
        self._last_number = max(map(int, self._in_order), default=0)
        self._bytes = 0
        self._bytes_of: Counter[str] = Counter()
        self._submissions: Counter[str] = Counter()
        for early in self._in_order.values():
            self._count(early, +1)

    def defer(self, event: DemandEvent, at: float, cause: Cause) -> bool:
        """Buffer the event if it must wait, and return whether it was buffered."""
        if not self._must_wait(event):
            return False
        text = event.model_dump_json(exclude_defaults=True, context=INTERNAL)
        early = EarlyEvent(event.name, text, at, cause, self._context.now.time + WAIT_S)
        if early.size > min(MOST_BYTES - self._bytes, MOST_BYTES_PER_TENANT - self._bytes_of[event.tenant]):
            return False
        self._last_number += 1
        self._stored[str(self._last_number)] = self._in_order[str(self._last_number)] = early
        self._count(early, +1)
        return True

    def next_due(self) -> float | None:
        return next((early.until for early in self._in_order.values()), None)

    def release(self, *, policy_changed: bool) -> Iterator[EarlyEvent]:
        """Remove and yield the events that need wait no longer, in order of arrival."""
        watermark = self._context.now.watermark
        if not policy_changed and ((due := self.next_due()) is None or due > watermark):
            return
        for number, early in list(self._in_order.items()):
            if early.until <= watermark or (policy_changed and not self._must_wait(early.event)):
                del self._stored[number], self._in_order[number]
                self._count(early, -1)
                yield early
            elif not policy_changed:
                return

    def _must_wait(self, event: DemandEvent) -> bool:
        policy = self._cache.policy
        if isinstance(event, QueueDepth):
            return key_of(event.tenant, event.pool) not in policy.pool_keyed
        if isinstance(event, TaskSubmitted):
            return self._router.lacks_a_pool(event)
        has_pools = bool(policy.pools_of.get(event.tenant))
        if has_pools and not self._submissions:
            return False
        # A cancellation must not overtake its submission.
        key = key_of(event.tenant, event.task)
        if key in self._submissions and policy.uses_sublets_queue(event.tenant):
            return True
        return not has_pools and not ((task := self._tasks.records.get(key)) and task.is_open)

    def _count(self, early: EarlyEvent, change: int) -> None:
        event = early.event
        self._bytes += change * early.size
        add_count(self._bytes_of, event.tenant, change * early.size)
        if isinstance(event, TaskSubmitted):
            add_count(self._submissions, key_of(event.tenant, event.task), change)
