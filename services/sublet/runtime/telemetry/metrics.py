"""Every metric. Prometheus writes `_` for `.`, and adds the unit `_seconds` and a counter's `_total`.

A label's values are bounded: names come from the policy, and never from an event. Only a leader has series
other than `sublet.leader`, so a sum over all processes counts nothing twice.
"""

from collections.abc import Mapping
from enum import Enum
from typing import Literal, NamedTuple


class Metric(Enum):
    # By service and shard.
    LEADER = "sublet.leader", "1 while this process leads the shard, and 0 otherwise."
    STALENESS = "sublet.staleness", "The age of the newest moment up to which all input is read.", "s"
    LAG = "sublet.lag", "Records on the bus that are still to be read."
    DEAD_LETTERS = "sublet.dead_letters", "Records that could not be read as events.", "", "counter"
    WITHOUT_WEBHOOK = "sublet.pools.without_webhook", "Pools whose pods the webhook has ceased to gate."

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
    IN_FORCE = "sublet.room.in_force", "As much of that reservation as is in force."
    HELD = "sublet.room.held", "What the tenant's workers hold, until they are gone."
    BORROWED = "sublet.room.borrowed", "What they hold beyond the reservation in force."

    # By grid and tenant.
    PROMISE_OVERDUE = "sublet.promise.overdue", "How long past the promise it has waited for its room.", "s"

    # By grid.
    CAPACITY = "sublet.room.capacity", "What there is for workers, by `resource`."
    EVICTIONS = "sublet.evictions", "Evictions, by `reason`.", "", "counter"
    RECLAIM = "sublet.reclaim.duration", "From a claim for one worker to its room.", "s", "histogram"
    OVERDUE = "sublet.reclaim.overdue", "How late the latest worker is in giving up claimed room.", "s"
    HOT_NODES = "sublet.nodes.hot", "Nodes that are over a high mark."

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
        self.title, self.description, self.unit, self.kind = title, description, unit, kind


RECLAIM_BUCKETS_S = (1, 2.5, 5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1800, 3600)

Labels = Mapping[str, str]


class Sample(NamedTuple):
    metric: Metric
    value: float
    labels: Labels
