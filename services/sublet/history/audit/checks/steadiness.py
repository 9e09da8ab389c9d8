"""Checks that a steady demand ends in a steady state.

Demand is steady while no pool's number of open tasks changes, other than deep in a backlog, and nothing is
seen to change in the policy, the reservations in force or the cluster. Once that has lasted long enough,
evictions must have stopped, and so must the adding of workers that are removed before they run a task.
"""

import math
from collections import Counter
from collections.abc import Iterator

from sublet.api.events import Eviction
from sublet.api.units import format_time
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.checks.overdue import POD_START_S
from sublet.history.audit.model import AuditModel
from sublet.history.audit.objects import AuditedPool, AuditedWorker

SETTLING_RECLAIMS = 5
"""How many reclaims may follow from one another, as when a victim's team then claims its own reservation."""
SETTLING_TASKS = 3
"""How many tasks in a row may have to finish before reserved workers have moved out of a claim's way."""
UNSEEN_CAUSES = 2
"""How many rounds of evictions are put down to changes of nodes, unless the nodes are known."""
UNUSED_WORKERS = 10
"""How many times a pool may lose a worker that ran nothing, as to a gang whose turns grow longer."""


class SteadinessCheck:
    def __init__(self, model: AuditModel) -> None:
        self._model = model
        self._since = -math.inf
        self._open: dict[AuditedPool, tuple[int, bool]] = {}
        """By pool, its open tasks at the last instant, and whether they were a deep backlog."""
        self._placed = 0
        self._rounds: list[float] = []
        """When each round of evictions began that came after the grid should have settled."""
        self._unused: Counter[AuditedPool] = Counter()
        self._unused_at = -math.inf

    def on_time(self, time: float) -> None:
        """Note whether the demand changed in the instant that is ending."""
        model = self._model
        if self._has_changed() or time >= model.quotas.until:
            self._since = time if time >= model.quotas.until else model.time
            self._rounds.clear()
            self._unused.clear()
        self._open = {pool: (len(pool.open), _has_deep_backlog(pool)) for pool in model.current_pools}
        self._placed = sum(map(len, model.tasks.placed.values()))

    def on_eviction(self, worker: AuditedWorker, event: Eviction) -> Iterator[Suspicion]:
        model = self._model
        if event.reason != "Reclaim" or not self._should_have_settled(worker.pool):
            return
        if not self._rounds or model.time > self._rounds[-1] + POD_START_S:
            self._rounds.append(model.time)
        if len(self._rounds) > (0 if model.described else UNSEEN_CAUSES):
            yield Suspicion(Rule.STEADY, f"{worker.name} is evicted, {self._though()}.")

    def on_ending(self, worker: AuditedWorker) -> Iterator[Suspicion]:
        pool = worker.pool
        if worker.has_worked or worker.gang or self._model.time == self._unused_at:
            return
        if (pool.reports_starts or not pool.open) and self._should_have_settled(pool):
            self._unused_at = self._model.time
            self._unused[pool] += 1
            if self._unused[pool] > UNUSED_WORKERS:
                message = f"Pool {pool.name} keeps adding and removing workers that run nothing"
                yield Suspicion(Rule.STEADY, f"{message}, {self._though()}.")

    def _though(self) -> str:
        return f"though the demand has been steady since {format_time(self._since)}"

    def _has_changed(self) -> bool:
        model = self._model
        if model.disturbed_at > self._since or self._placed != sum(map(len, model.tasks.placed.values())):
            return True
        for pool in model.current_pools:
            count, was_deep = self._open.get(pool, (-1, False))
            if pool.may_want_more or (count != len(pool.open) and not (was_deep and _has_deep_backlog(pool))):
                return True
        return False

    def _should_have_settled(self, pool: AuditedPool) -> bool:
        model = self._model
        quotas = model.quotas
        grace_s = max(quotas.grace_s(each, each) for each in quotas.neighbours[pool.tenant])
        reclaim_s = grace_s + pool.grid.kill_after + POD_START_S
        settling_s = SETTLING_RECLAIMS * reclaim_s + SETTLING_TASKS * model.tasks.longest_s
        is_late = model.time > self._since + settling_s + model.patience_s(pool.tenant)
        return is_late and model.is_complete and not pool.grid.elastic and not self._has_changed()


def _has_deep_backlog(pool: AuditedPool) -> bool:
    """Whether the pool would still want more if it had twice its workers, and ten besides."""
    return len(pool.open) > (2 * pool.granted + 10) * pool.spec.tasks_for_a_worker
