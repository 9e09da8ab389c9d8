"""Checks that no borrower is passed over for ever.

A pool starves if it has had an open task and no worker for long enough that its past use is forgotten, and
a node would have a place for it but for borrowers that began their tasks even later. So long tasks, a worker
that fits nowhere, limits and pauses are no starvation.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from sublet.api.units import format_time
from sublet.history.audit.borrowing import may_be_borrowed
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.model import AuditModel, staying
from sublet.history.audit.objects import AuditedPool, AuditedWorker
from sublet.history.audit.room import RoomSearch, is_unobstructed, nodes_for

HALF_LIFE_S = 3600
"""How fast past borrowing is forgotten."""
COLLECTING_TASKS = 20
"""Collecting the room of several workers alternates with lending it, and may take this many tasks' time."""


class StarvationCheck:
    def __init__(self, model: AuditModel) -> None:
        self._model = model
        self._since: dict[AuditedPool, float] = {}
        self._borrowed_at: defaultdict[str, float] = defaultdict(lambda: -math.inf)
        """By level above a waiting pool, when it was last seen to borrow, and so to have had its turn."""

    def on_time(self, time: float, lacking: list[AuditedPool]) -> Iterator[Suspicion]:
        model = self._model
        borrowers = (pool for pool in lacking if not (pool.pods and pool.pods.unpreemptible))
        waiting = [pool for pool in borrowers if not pool.granted and self._is_next_in_its_team(pool)]
        self._since = {p: self._since.get(p, model.time) for p in waiting if is_unobstructed(model, p)}
        for level in {level for pool in self._since for level in model.quotas.path[pool.tenant]}:
            held = model.held(level, staying)
            reserved = model.covered(level)
            if any(may_be_borrowed(size, held, reserved) for size, _ in held):
                self._borrowed_at[level] = time
        for pool, since in self._since.items():
            if model.time > since + 2 * HALF_LIFE_S and (node := self._node_denied(pool, since)):
                wait = f"Pool {pool.name} has had an open task and no worker since {format_time(since)}"
                yield Suspicion(Rule.STARVED, f"{wait}, while other borrowers take turns on {node}.")
        if time >= model.quotas.until:
            self._since.clear()

    def _is_next_in_its_team(self, pool: AuditedPool) -> bool:
        return not any(
            other.spec.priority > pool.spec.priority and (other.wanted or other.may_want_more)
            for other in self._model.pools_of(pool.tenant)
        )

    def _patience_s(self, pool: AuditedPool) -> float:
        """How long it takes until even the heaviest past use counts for less than one worker of a rival."""
        model = self._model
        quotas = model.quotas
        weights = [quotas.policy.tenant_named[each].spec.weight for each in quotas.neighbours[pool.tenant]]
        workers = sum(
            each.most_workers for each in model.pools_of(*quotas.subtree[quotas.path[pool.tenant][-1]])
        )
        halvings = 2 + math.log2(max(weights) / min(weights) * (1 + workers))
        return halvings * HALF_LIFE_S + model.patience_s(pool.tenant)

    def _node_denied(self, pool: AuditedPool, since: float) -> str | None:
        model = self._model
        patience_s = self._patience_s(pool)
        if model.time <= since + patience_s:
            return None

        def was_due_at(worker: AuditedWorker) -> float:
            """From when the pool should have come before this worker."""
            if worker.pool.tenant == pool.tenant:
                return since + patience_s
            branch = model.quotas.levels_apart(pool.tenant, worker.pool.tenant)[-1]
            return max(since, self._borrowed_at[branch]) + patience_s

        def has_jumped_the_line(worker: AuditedWorker) -> bool:
            if worker.was_leaving or worker.pool.spec.paused or not worker.tasks:
                return False
            return min(worker.tasks.values()) > was_due_at(worker)

        for node, _ in nodes_for(model, pool):
            search = RoomSearch(model, pool, node)
            if search.succeeds(has_jumped_the_line) and not search.invites_a_claim():
                due_at = max(map(was_due_at, search.victims), default=since + patience_s)
                collecting_s = COLLECTING_TASKS * model.tasks.longest_s * (len(search.victims) != 1)
                if model.time > due_at + collecting_s:
                    return node
        return None
