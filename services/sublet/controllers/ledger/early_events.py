"""Buffers events that arrive before their Tenant or Pool, as when all three are deployed together.

An event that has waited for `WAIT_S`, or that does not fit in the buffer, is applied as it is. A submission
is then refused. The shared topics never speak for a Tenant that appears with `ownTopic`, so the events that
they have brought before it do not count.
"""

import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from sublet.api.envelope import Cause
from sublet.api.events import EVENTS, DemandEvent, QueueDepth, TaskSubmitted
from sublet.api.exact_json import INTERNAL
from sublet.api.gateway import Refusal
from sublet.api.policy import key_of
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.chores import cost_of_bytes
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.tasks.gang_store import add_count
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.store import TaskStore

WAIT_S = 60
MOST_BYTES_PER_TENANT = 8 * 2**20
MOST_BYTES = 4 * MOST_BYTES_PER_TENANT
LEAST_BYTES_PER_TENANT = 2**17
"""What a Tenant that exists may buffer even if others have filled the shard's buffer."""
_OVERHEAD_BYTES = 512
_CHORE = "early events", ""
"""Any producer can invent tenant names, so all tenants share one turn."""


@dataclass(frozen=True, slots=True)
class EarlyEvent:
    name: str
    text: str
    """The event as JSON, which takes a fraction of the memory of a model."""
    at: float
    cause: Cause
    until: float
    is_unproven: bool = False
    """Whether it came by the shared topics, where anyone can name a tenant, before its Tenant existed."""

    @property
    def event(self) -> DemandEvent:
        event = EVENTS[self.name].model_validate_json(self.text, context=INTERNAL)
        assert isinstance(event, DemandEvent)
        return event

    @property
    def size(self) -> int:
        return sys.getsizeof(self.text) + _OVERHEAD_BYTES


class EarlyEvents:
    def __init__(
        self,
        store: Store,
        context: StepContext,
        tasks: TaskStore,
        router: PoolRouter,
        lifecycle: TaskLifecycle,
    ) -> None:
        self._lifecycle = lifecycle
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._router = router
        self._stored = store.table("early", EarlyEvent)
        self._in_order = OrderedDict(
            (number, self._stored[number]) for number in sorted(self._stored, key=int)
        )
        self._tenant_of: dict[str, str] = {}
        self._unchecked: deque[str] = deque()
        """The events that have not been looked at since the policy changed."""
        self._last_number = max(map(int, self._in_order), default=0)
        self._bytes = 0
        self._bytes_of: Counter[str] = Counter()
        self._submissions: Counter[str] = Counter()
        for number, early in self._in_order.items():
            self._count(number, early, +1)

    def defer(self, event: DemandEvent, at: float, cause: Cause, *, is_shared: bool) -> bool:
        """Buffer the event if it must wait, and return whether it was buffered."""
        if not self._must_wait(event):
            return False
        text = event.model_dump_json(exclude_defaults=True, context=INTERNAL)
        is_known = event.tenant in self._cache.policy.tenant_named
        until = self._context.now.time + WAIT_S
        early = EarlyEvent(event.name, text, at, cause, until, is_unproven=is_shared and not is_known)
        size = self._bytes_of[event.tenant] + early.size
        is_assured = size <= LEAST_BYTES_PER_TENANT and is_known
        if size > MOST_BYTES_PER_TENANT or (self._bytes + early.size > MOST_BYTES and not is_assured):
            return False
        self._last_number += 1
        number = str(self._last_number)
        self._stored[number] = self._in_order[number] = early
        self._count(number, early, +1)
        if self._unchecked:  # It may only wait behind a submission that is about to be released.
            self._unchecked.append(number)
        return True

    def next_due(self) -> float | None:
        return next((early.until for early in self._in_order.values()), None)

    def release(self, *, policy_changed: bool) -> Iterator[EarlyEvent]:
        """Remove and yield the events that need wait no longer, each tenant's in order of arrival."""
        turns, watermark = self._context.turns, self._context.now.watermark
        if policy_changed:
            # The tenants with few events go first, so that they do not wait behind a flood.
            self._unchecked = deque(sorted(self._in_order, key=lambda n: self._bytes_of[self._tenant_of[n]]))
        while self._unchecked and turns.allows(*_CHORE):
            early = self._in_order[number := self._unchecked.popleft()]
            turns.spend(*_CHORE, 1 + cost_of_bytes(early.size))
            if early.is_unproven and not self._cache.uses_shared_topics(self._tenant_of[number]):
                self._refuse(self._remove(number))
            elif not self._must_wait(early.event):
                yield self._remove(number)
        while not self._unchecked and (due := self.next_due()) is not None and due <= watermark:
            if not turns.allows(*_CHORE):
                return
            early = self._remove(next(iter(self._in_order)))
            turns.spend(*_CHORE, 1 + cost_of_bytes(early.size))
            yield early

    def _refuse(self, early: EarlyEvent) -> None:
        """This leaves no record, so the tenant can still submit a task of that name."""
        if isinstance(event := early.event, TaskSubmitted):
            message = f"Tenant {event.tenant} has ownTopic, so write its events to its own topic."
            self._lifecycle.refuse_name(event, Refusal(reason="WrongTopic", message=message), early.cause)

    def _remove(self, number: str) -> EarlyEvent:
        del self._stored[number]
        self._count(number, early := self._in_order.pop(number), -1)
        return early

    def _must_wait(self, event: DemandEvent) -> bool:
        policy = self._cache.policy
        if isinstance(event, QueueDepth):
            return key_of(event.tenant, event.pool) not in policy.pool_keyed
        if isinstance(event, TaskSubmitted):
            return self._router.lacks_a_pool(event)
        has_pools = bool(policy.task_pools_of.get(event.tenant))
        if has_pools and not self._submissions:
            return False
        # A cancellation must not overtake its submission.
        key = key_of(event.tenant, event.task)
        if key in self._submissions and policy.uses_sublets_queue(event.tenant):
            return True
        return not has_pools and not ((task := self._tasks.records.get(key)) and task.is_open)

    def _count(self, number: str, early: EarlyEvent, change: int) -> None:
        event = early.event
        if change > 0:
            self._tenant_of[number] = event.tenant
        else:
            del self._tenant_of[number]
        self._bytes += change * early.size
        add_count(self._bytes_of, event.tenant, change * early.size)
        if isinstance(event, TaskSubmitted):
            add_count(self._submissions, key_of(event.tenant, event.task), change)
