"""A Pool as a whole: how many workers it has and how many it wants, whatever their flavors.

A worker counts in the flavor of its node, so one Pool's workers can differ in size. So the planner sees
such a Pool as several `PoolInfo`s, its parts, each with one size and the nodes of one flavor. Most Pools have
only one part.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.calendar import SOMEDAY

if TYPE_CHECKING:
    from sublet.controllers.scaler.cache.model import PoolInfo, PoolSizing, WorkerInfo


class WholePool:
    __slots__ = ("first", "is_split", "parts", "sizing", "turn")

    def __init__(self, parts: Sequence["PoolInfo"], sizing: "PoolSizing") -> None:
        self.parts = parts
        """In the order in which the Pool prefers their flavors."""
        self.first = parts[0]
        """Every part has the same key, spec, demand, template and pod limit, so any can answer for those."""
        self.is_split = len(parts) > 1
        self.sizing = sizing
        """Where `ShareUpdater` writes `needed`. A Pool with one part shares this object with that part."""
        self.turn: PoolInfo | None = None
        """The part in which a starving Pool is due one worker, until that has a task. Set by `Relocator`."""

    # What it has

    @property
    def replicas(self) -> int:
        return sum([p.workers.replicas for p in self.parts]) if self.is_split else self.first.workers.replicas

    @property
    def staying(self) -> int:
        return sum([p.workers.staying for p in self.parts]) if self.is_split else self.first.workers.staying

    @property
    def busy(self) -> int:
        return sum([p.workers.busy for p in self.parts]) if self.is_split else self.first.workers.busy

    @property
    def dedicated(self) -> int:
        if not self.is_split:
            return self.first.workers.dedicated
        return sum([part.workers.dedicated for part in self.parts])

    @property
    def claims(self) -> int:
        return sum([len(part.claims) for part in self.parts])

    @property
    def loans(self) -> int:
        return sum([len(part.loans) for part in self.parts])

    def workers(self) -> list["WorkerInfo"]:
        return [worker for part in self.parts for worker in part.workers.all.values()]

    def unbound(self) -> list["WorkerInfo"]:
        return [worker for part in self.parts for worker in part.workers.unbound.values()]

    def draining(self) -> list["WorkerInfo"]:
        return [worker for part in self.parts for worker in part.workers.draining.values()]

    def empty_seats(self) -> list["WorkerInfo"]:
        return [worker for worker in self.unbound() if worker.is_seat and worker.stage.is_replica]

    def left_for(self, part: "PoolInfo", workers: int) -> int:
        """How many of the Pool's `workers` the other parts neither have nor are sure to get.

        A loan that waits for a busy worker may never come true, so it keeps no other flavor from being used.
        """
        for other in self.parts:
            if other is not part:
                workers -= other.workers.replicas + len(other.claims)
                if other.loans:
                    workers -= sum([loan.due < SOMEDAY for loan in other.loans])
        return max(0, workers)

    # What it may have

    @property
    def needed(self) -> int:
        """Enough for the Pool's tasks and for its reserved minimum."""
        return self.sizing.needed

    @property
    def share(self) -> int:
        return sum([part.sizing.share for part in self.parts]) if self.is_split else self.first.sizing.share

    @property
    def minimum(self) -> int:
        """As much of `minReplicas` as lies inside the reservation."""
        return sum([part.sizing.minimum for part in self.parts])

    @property
    def min_replicas(self) -> int:
        pool = self.first
        if pool.paused or not pool.spec.min_replicas:
            return 0
        return min(pool.spec.min_replicas, self.max_replicas, pool.pod_limit.pods)

    @property
    def max_replicas(self) -> int:
        most = self.first.spec.max_replicas
        return UNLIMITED if most is None else most - sum([part.sizing.awaited for part in self.parts])

    # What it wants

    def workers_for_tasks(self) -> int:
        """Enough workers for the open tasks, and at least the busy ones. Dedicated workers come on top."""
        if pods := self.first.pods:
            return pods.wanted
        tasks, draining = self.first.demand.open_tasks, 0
        # A draining worker takes no new task, so its empty slots do not count.
        for worker in self.draining():
            if worker.allocation is None:
                tasks -= len(worker.activity.tasks)
                draining += worker.busy
        count = max(draining + self.workers_for(max(0, tasks)), self._workers_to_keep(), self.fallback)
        return max(0, min(count, self.max_replicas - self.dedicated))

    def workers_for(self, tasks: int) -> int:
        """The workers that so many tasks justify, up to as many as the queue can keep busy."""
        pool = self.first
        return min(math.ceil(tasks / pool.spec.tasks_for_a_worker), pool.demand.max_workers or UNLIMITED)

    @property
    def fallback(self) -> int:
        """The workers that stand in for a demand that cannot be read. They compete as tasks would."""
        return (self.first.spec.fallback_replicas or 0) if self.first.demand.falls_back else 0

    def _workers_to_keep(self) -> int:
        """The workers that the pool keeps however few its tasks are."""
        pool, demand, dedicated = self.first, self.first.demand, self.dedicated
        if demand.holds:
            return self.replicas - dedicated
        if not pool.drains_blindly:
            return self.busy - dedicated
        if demand.rebalances:
            return 0
        named = (w for w in self.workers() if w.activity.is_working and w.stage.is_replica)
        # A count of running tasks shows how many workers are busy, though not which.
        counted = math.ceil(demand.running_tasks / pool.spec.worker.concurrency)
        return max(sum(w.allocation is None for w in named), min(counted, self.replicas - dedicated))

    def has_backlog(self) -> bool:
        """Whether it has far more tasks than its share, its workers and its bookings can take."""
        pool, replicas = self.first, self.replicas
        planned = max(self.share, replicas + sum([len(p.claims) + len(p.loans) for p in self.parts]))
        most = min(self.max_replicas, pool.demand.max_workers or UNLIMITED)
        is_short = self.needed > planned or replicas >= most
        return is_short and pool.demand.open_tasks > 2 * planned * pool.spec.tasks_for_a_worker

    def wanted_workers(self) -> int:
        """All the workers that the pool would have if nothing were in its way."""
        minimum = min(self.first.spec.min_replicas, self.max_replicas)
        return max(self.workers_for_tasks() + self.dedicated, minimum)
