"""The order in which busy workers are evicted.

Inside a tenant, the pool with the lowest priority goes first, and then the lowest task priority. Then, and
between tenants, the worker goes that would lose the least work. A tenant that borrows more than its share
must give the capacity up anyway, so its worker goes before one that would lose up to one grace less.
Priorities never count between tenants, or a tenant could protect what it borrows by raising its own.
A pod that is not preemptible goes after all others.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from operator import attrgetter

from sublet.controllers.scaler.cache.model import WorkerInfo
from sublet.controllers.scaler.cache.state import GridState

_IRRECOVERABLE_S = 1e9
"""What the loss of a pod that is not preemptible counts as, beyond its work."""


def priority_of(worker: WorkerInfo) -> tuple[bool, int, int]:
    return not worker.is_preemptible, worker.pool.spec.priority, worker.activity.priority


def in_order_of_going(victims: Iterable[WorkerInfo]) -> list[list[WorkerInfo]]:
    """Group noticed workers by gang. Each group must be borrowed, at least in part, when its turn comes."""
    groups: dict[str | WorkerInfo, list[WorkerInfo]] = {}
    for worker in sorted(victims, key=attrgetter("due", "size")):
        groups.setdefault(worker.gang if worker.gang and worker.gang_pods else worker, []).append(worker)
    return sorted(groups.values(), key=lambda group: (group[0].due, len(group)))


class VictimOrder:
    """Lasts for one plan. A pool whose disruption budget has just refused an eviction is always last."""

    def __init__(self, state: GridState, time: float) -> None:
        self._state = state
        self._time = time
        self._work_of_gang: dict[str, float] = {}

    def inside_tenant(self, worker: WorkerInfo) -> tuple[bool, tuple[bool, int, int], float, str]:
        """The name only breaks ties."""
        return self._was_refused(worker), priority_of(worker), self.work_s(worker), worker.key

    def merge(self, queues: Sequence[Iterable[WorkerInfo]], grace_s: float) -> Iterator[WorkerInfo]:
        """Each queue has one tenant's workers, in the order that they have inside it."""
        if len(queues) == 1:
            return iter(queues[0])
        return iter(heapq.merge(*queues, key=partial(self._between_tenants, grace_s=grace_s)))

    def _between_tenants(self, worker: WorkerInfo, grace_s: float) -> tuple[bool, float, bool]:
        is_within_share = not _is_above_share(worker)
        return self._was_refused(worker), self.work_s(worker) + grace_s * is_within_share, is_within_share

    def loss(self, worker: WorkerInfo, grace_s: float) -> float:
        """A measure that can be summed over victims. Each also loses what it does during its notice."""
        return self._between_tenants(worker, grace_s)[1] + grace_s

    def work_s(self, worker: WorkerInfo) -> float:
        """What is lost with the worker, which for one of a gang is the work of them all."""
        if worker.gang is None or worker.gang_pods is None:
            work_s = self._own_work_s(worker)
            return work_s if worker.allocation is None else work_s * self._gang_sizes[worker.allocation]
        if worker.gang not in self._work_of_gang:
            self._work_of_gang[worker.gang] = sum(map(self._own_work_s, worker.with_its_gang()))
        return self._work_of_gang[worker.gang]

    def _own_work_s(self, worker: WorkerInfo) -> float:
        """A worker that is only presumed busy counts as having worked ever since that presumption began."""
        activity = worker.activity
        work_s = activity.work_at(self._time) if activity.tasks else self._time - worker.idle_since
        return work_s + (0 if worker.pool.is_preemptible else _IRRECOVERABLE_S)

    def _was_refused(self, worker: WorkerInfo) -> bool:
        return worker.pool.budget_refused_until > self._time

    @cached_property
    def _gang_sizes(self) -> Counter[str | None]:
        """To evict one worker of a gang loses the work of them all."""
        return Counter(worker.allocation for worker in self._state.dedicated.values())


def _is_above_share(worker: WorkerInfo) -> bool:
    team = worker.pool.tenant.quota
    return team.can_lose(worker.pool.size, team, above_share=True)
