"""Every metric. Prometheus writes `_` for `.`, and appends `_seconds` to a time and `_total` to a counter.

Label values come from the policy and never from an event, so the number of series is bounded. Only a leader
has a service's series, apart from `sublet.leader`, so a sum over all processes counts nothing twice.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Generic, Literal, NamedTuple, TypeVar

from sublet.controllers.framework.controller import Input, Now, Output

AnyController = TypeVar("AnyController")


class Metric(Enum):
    # By service and shard.
    LEADER = "sublet.leader", "1 while this process leads the shard, and 0 otherwise."
    STALENESS = "sublet.staleness", "The age of the newest moment up to which all input is read.", "s"
    LAG = "sublet.lag", "Records on the bus that are still to be read."
    DEAD_LETTERS = "sublet.dead_letters", "Records that could not be read as events.", "", "counter"
    WITHOUT_WEBHOOK = "sublet.pools.without_webhook", "Pools whose pods the webhook no longer gates."
    LEDGER_FULLNESS = "sublet.ledger.fullness", "A shard's open tasks, as a part of what it has room for."

    # By tenant.
    TASK_BYTES = "sublet.tasks.bytes", "The memory of its tasks, by whether their `state` is open or ended."
    TASK_BYTES_LIMIT = "sublet.tasks.bytes.limit", "The tenant's `maxOpenBytes`."

    # By tenant and pool.
    SOURCE_FAILING = "sublet.source.failing", "1 while a source cannot be read, with the cause as `reason`."

    # By topic and partition.
    OPEN_TRANSACTION = "sublet.open_transaction", "How long an open transaction has hidden events.", "s"

    # By grid, tenant and pool.
    WAITING = "sublet.tasks.waiting", "Tasks that wait for a worker."
    RUNNING = "sublet.tasks.running", "Tasks that a worker has taken."
    WORKERS = "sublet.workers", "Workers, including those that are starting."
    WANTED = "sublet.workers.wanted", "The workers that the pool's tasks and minimum call for."
    STANDING = "sublet.standing", "1, with why the pool has no more workers as `reason`."
    NOTICES = "sublet.notices.open", "Busy workers that are under notice."
    HOLDS = "sublet.holds", "Holds, by whether their `state` is draining or granted."
    LOST_WORK = "sublet.lost_work", "How long the tasks on evicted workers had run.", "s", "counter"

    # By grid, tenant and resource, in cores, bytes or pieces.
    RESERVED = "sublet.room.reserved", "The reservation that the tenant asks for."
    IN_FORCE = "sublet.room.in_force", "The part of the tenant's reservation that is in force."
    HELD = "sublet.room.held", "What the tenant's workers hold, until they are gone."
    BORROWED = "sublet.room.borrowed", "What its workers hold beyond the reservation in force."

    # By grid, department, parent and resource. Each includes all that is below the department.
    DEPARTMENT_RESERVED = "sublet.department.reserved", "The reservation that the department asks for."
    DEPARTMENT_IN_FORCE = "sublet.department.in_force", "The part of that reservation that is in force."
    DEPARTMENT_HELD = "sublet.department.held", "What the workers of the department's teams hold."
    DEPARTMENT_BORROWED = "sublet.department.borrowed", "What they hold beyond its reservation in force."

    # By grid and tenant.
    PROMISE_OVERDUE = "sublet.promise.overdue", "How long reserved capacity has been overdue.", "s"
    TENANT_LAG = "sublet.tenant.lag", "How far the tenant's events are behind the others', by `reason`.", "s"

    # By grid.
    CAPACITY = "sublet.room.capacity", "The grid's capacity for workers, by `resource`."
    EVICTIONS = "sublet.evictions", "Evictions, by `reason`.", "", "counter"
    RECLAIM = "sublet.reclaim.duration", "The time from a claim to its seat.", "s", "histogram"
    OVERDUE = "sublet.reclaim.overdue", "How far the slowest victim is past its deadline.", "s"
    HOT_NODES = "sublet.nodes.hot", "Nodes that are over a high mark."

    # By tenant and kind of traffic, for each gateway.
    THROTTLED = "sublet.gateway.throttled", "Requests that the gateway refused with 429.", "", "counter"

    # By Headroom.
    WARM_NODES = "sublet.nodes.warm", "Spare nodes that are ready."
    WARM_WANTED = "sublet.nodes.warm.wanted", "Spare nodes that there should be."

    def __init__(
        self,
        title: str,
        description: str,
        unit: str = "",
        kind: Literal["gauge", "counter", "histogram"] = "gauge",
    ) -> None:
        self.title = title
        self.description = description
        self.unit = unit
        self.kind = kind


RECLAIM_BUCKETS_S = (1, 2.5, 5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1800, 3600)

Labels = Mapping[str, str]


class Sample(NamedTuple):
    metric: Metric
    value: float
    labels: Labels


@dataclass
class Collector(Generic[AnyController]):
    """Collects one leader's metrics. A step should only leave notes, and a scrape should do the work."""

    controller: AnyController
    labels: Labels
    """The service and the shard."""
    record: Callable[[Sample], None]
    """Takes one observation for a histogram."""

    def on_step(self, inputs: Sequence[Input], outputs: Sequence[Output], now: Now) -> None:
        """Called after each step of the controller."""

    def samples(self, time: float) -> Iterable[Sample]:
        return ()
