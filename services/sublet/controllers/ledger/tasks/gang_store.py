"""The extra record of each open task that has a placement: its gang, its allocation and its progress."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Annotated

from sublet.api.envelope import Cause
from sublet.api.events import Placement, TaskSubmitted
from sublet.api.exact_json import ExactJson
from sublet.controllers.framework.messages.gangs import Gang, GangAllocation
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.routing.limits import takes_any_pool
from sublet.controllers.ledger.tasks.record import TaskRecord

MOST_SELECTS = 256
"""How many different `select` expressions a tenant's open tasks may have. The reserver evaluates each one."""
MOST_FORMER_WORKERS = 10_000


@dataclass(slots=True)
class GangProgress:
    """The state of one attempt. Workers are keyed by pod name."""

    claims: dict[str, str] = field(default_factory=dict)
    addresses: list[str] = field(default_factory=list)
    succeeded: set[str] = field(default_factory=set)
    result: ExactJson = None
    peak_memory: float | None = None


@dataclass(slots=True)
class GangRecord:
    gang: Gang
    event: TaskSubmitted
    """The submission, without its payload."""
    allocation: Annotated[GangAllocation | None, stored_as("site")] = None
    """Set once the scaler has given the allocation its seats."""
    seated_at: float = 0
    progress: GangProgress = field(default_factory=GangProgress)
    former: tuple[str, ...] = ()
    """The workers of its most recent earlier rounds."""


class GangStore:
    def __init__(self, store: Store) -> None:
        self.records = store.table("gangs", GangRecord)
        self.spent = store.table("spent", bool)
        """The ids of the allocations that their gangs have left, until their workers are gone too."""
        self.task_at = {each.allocation.id: key for key, each in self.records.items() if each.allocation}
        self.changed: dict[str, None] = {}
        self.moved: list[tuple[str, GangAllocation]] = []
        """The allocations that gangs have taken or left since the last report."""
        self._last_number = max((record.gang.number for record in self.records.values()), default=0)
        self._selects: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for record in self.records.values():
            self._count_select(record, +1)

    def allows_select(self, tenant: str, select: str | None) -> bool:
        selects = self._selects.get(tenant, ())
        return select is None or select in selects or len(selects) < MOST_SELECTS

    def _count_select(self, record: GangRecord, change: int) -> None:
        if (select := record.gang.placement.select) is not None:
            add_count(self._selects[record.event.tenant], select, change)

    def add(self, key: str, event: TaskSubmitted, pool: str, cause: Cause, time: float) -> None:
        self._last_number += 1
        event = event.model_copy(update={"payload": None})
        placement = event.placement or Placement()
        gang = Gang(pool, placement, event.token, event.priority, time, self._last_number, cause)
        record = GangRecord(replace(gang, any_pool=takes_any_pool(event)), event)
        self._count_select(record, +1)
        self.save(key, record)

    def save(self, key: str, record: GangRecord) -> None:
        self.records[key] = record
        self.changed[key] = None

    def remove(self, key: str) -> None:
        if key in self.records:
            self.leave_allocation(key)
            self._count_select(self.records.pop(key), -1)

    def follow(self, key: str, task: TaskRecord) -> None:
        """Bring the gang's record into line with its task's state and pool."""
        if not task.is_open or task.pool is None:
            self.remove(key)
            return
        record = self.records[key]
        if has_stopped := record.gang.running and task.state != "running":
            record.former = (*record.former, *task.workers)[-MOST_FORMER_WORKERS:]
        if has_stopped or record.gang.pool != task.pool:
            self.next_round(key)
        record.gang = replace(record.gang, pool=task.pool, running=task.state == "running")
        self.save(key, record)

    def take_allocation(self, key: str, allocation: GangAllocation, time: float) -> None:
        record = self.records[key]
        if record.allocation is None:
            record.seated_at = time
            self.task_at[allocation.id] = key
            self.moved.append((key, allocation))
        record.allocation = allocation
        self.save(key, record)

    def leave_allocation(self, key: str) -> None:
        record = self.records[key]
        if (allocation := record.allocation) is not None:
            del self.task_at[allocation.id]
            self.spent[allocation.id] = True
            self.moved.append((key, allocation))
        record.allocation = None
        record.progress = GangProgress()
        self.save(key, record)

    def next_round(self, key: str) -> None:
        """Give up the allocation, and ask the scaler for a new one."""
        record = self.records[key]
        record.gang = replace(record.gang, round=record.gang.round + 1)
        self.leave_allocation(key)


def add_count(counts: Counter[str], key: str, change: int) -> None:
    """Change a count, and drop its key at zero."""
    counts[key] += change
    if not counts[key]:
        del counts[key]
