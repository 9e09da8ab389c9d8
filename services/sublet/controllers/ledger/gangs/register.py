"""What is stored of each open task that has a placement. It follows the book, however a task changes."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Annotated

from sublet.api.envelope import Cause
from sublet.api.events import Placement, TaskSubmitted
from sublet.api.exact_json import ExactJson
from sublet.controllers.framework.messages.gangs import Gang, GangAllocation
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.gangs.admission import takes_any_pool
from sublet.controllers.ledger.task import Task

MOST_SELECTS = 256
"""Different ones among a tenant's open tasks. The reserver keeps each one's nodes up to date."""
MOST_FORMER_WORKERS = 10_000


@dataclass(slots=True)
class Progress:
    """Of one attempt in Sublet's own queue. Workers go by their pods' names."""

    claims: dict[str, str] = field(default_factory=dict)
    addresses: list[str] = field(default_factory=list)
    succeeded: set[str] = field(default_factory=set)
    result: ExactJson = None
    peak_memory: float | None = None


@dataclass(slots=True)
class Entry:
    gang: Gang
    event: TaskSubmitted
    """Without its payload."""
    allocation: Annotated[GangAllocation | None, stored_as("site")] = None
    """Once it is seated."""
    seated_at: float = 0
    progress: Progress = field(default_factory=Progress)
    former: tuple[str, ...] = ()
    """The latest workers of its earlier rounds."""


class Register:
    def __init__(self, store: Store) -> None:
        self.entries = store.table("gangs", Entry)
        self.spent = store.table("spent", bool)
        """The ids of the allocations that the ledger is done with, while anything is left of them."""
        self.task_at = {entry.allocation.id: key for key, entry in self.entries.items() if entry.allocation}
        """By the id of its allocation."""
        self.changed: dict[str, None] = {}
        """The tasks whose entries have been written since the last report."""
        self.moved: list[tuple[str, GangAllocation]] = []
        """The allocations that they have taken or left since then."""
        self._last_number = max((entry.gang.number for entry in self.entries.values()), default=0)
        self._selects: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By tenant, how many entries have each."""
        for entry in self.entries.values():
            self._count_select(entry, +1)

    def has_room_for(self, tenant: str, select: str | None) -> bool:
        selects = self._selects.get(tenant, ())
        return select is None or select in selects or len(selects) < MOST_SELECTS

    def _count_select(self, entry: Entry, change: int) -> None:
        if (select := entry.gang.placement.select) is not None:
            selects = self._selects[entry.event.tenant]
            selects[select] += change
            if not selects[select]:
                del selects[select]

    def add(self, key: str, event: TaskSubmitted, pool: str, cause: Cause, time: float) -> None:
        self._last_number += 1
        placement = event.placement or Placement()
        gang = Gang(pool, placement, event.token, event.priority, time, self._last_number, cause)
        entry = Entry(
            replace(gang, any_pool=takes_any_pool(event)), event.model_copy(update={"payload": None})
        )
        self._count_select(entry, +1)
        self.save(key, entry)

    def save(self, key: str, entry: Entry) -> None:
        self.entries[key], self.changed[key] = entry, None

    def remove(self, key: str) -> None:
        if key in self.entries:
            self.leave_allocation(key)
            self._count_select(self.entries.pop(key), -1)

    def follow(self, key: str, task: Task) -> None:
        if not task.is_open or task.pool is None:
            self.remove(key)
            return
        entry, running = self.entries[key], task.state == "running"
        if entry.gang.running and not running:
            entry.former = (*entry.former, *task.workers)[-MOST_FORMER_WORKERS:]
            self.next_round(key)
        elif entry.gang.pool != task.pool:
            self.next_round(key)
        entry.gang = replace(entry.gang, pool=task.pool, running=running)
        self.save(key, entry)

    def take_allocation(self, key: str, allocation: GangAllocation, time: float) -> None:
        entry = self.entries[key]
        if entry.allocation is None:
            entry.seated_at, self.task_at[allocation.id] = time, key
            self.moved.append((key, allocation))
        entry.allocation = allocation
        self.save(key, entry)

    def leave_allocation(self, key: str) -> None:
        entry = self.entries[key]
        if (allocation := entry.allocation) is not None:
            del self.task_at[allocation.id]
            self.spent[allocation.id] = True
            self.moved.append((key, allocation))
        entry.allocation, entry.progress = None, Progress()
        self.save(key, entry)

    def next_round(self, key: str) -> None:
        entry = self.entries[key]
        entry.gang = replace(entry.gang, round=entry.gang.round + 1)
        self.leave_allocation(key)
