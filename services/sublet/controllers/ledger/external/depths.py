"""Follows `queue-depth` events. A depth stands for all the tasks that were submitted before it."""

from dataclasses import dataclass, replace
from typing import Annotated

from sublet.api.envelope import Cause
from sublet.api.events import QueueDepth
from sublet.api.policy import key_of
from sublet.api.units import format_time
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import Uncertainty
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import TenantTimers
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore

SILENT_AFTER_S = 300
MISSED_COUNTS = 3
"""A producer that reports less often than `SILENT_AFTER_S` is silent once it has missed this many reports."""
_CHORE = "count recent tasks"


@dataclass(frozen=True, slots=True)
class DepthRecord:
    waiting: int
    running: int | None
    at: float
    last_seen: Annotated[float, stored_as("heard")]
    interval_s: float = 0
    """The time since the previous depth."""
    silent: bool = False

    @property
    def total(self) -> int:
        return self.waiting + (self.running or 0)


class QueueDepths:
    def __init__(self, store: Store, context: StepContext, tasks: TaskStore, workers: WorkerStore) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._workers = workers
        self.of = store.table("depths", DepthRecord)
        self.timers = TenantTimers()
        self._warned_of: str | None = None
        self._recounting: dict[str, None] = {}
        """The pools whose count of recent tasks has not yet caught up with the date of their depth."""

    def update(self, event: QueueDepth, at: float, cause: Cause) -> None:
        if not self._is_external(pool := key_of(event.tenant, event.pool)):
            if self._warned_of != pool:
                self._warned_of = pool
                message = f"A queue-depth for {pool!r} is ignored: that is no pool with an external queue."
                self._context.warn("UnknownPool", message)
            return
        # A timestamp in the future would shut out every depth until then.
        at = min(at, time := self._context.now.time)
        if (known := self.of.get(pool)) is not None and at < known.at and not known.silent:
            return
        before = known and (known.waiting, known.running, known.silent, self._tasks.recent[pool].count)
        interval_s = time - known.last_seen if known and not known.silent else 0
        self.of[pool] = DepthRecord(event.waiting, event.running, at, time, interval_s)
        self._watch(pool)
        if before != (event.waiting, event.running, False, self._tasks.recent[pool].count):
            self._tasks.changed_pools[pool] = None
            self._tasks.causes[pool] = cause
        if event.running == 0 and (known is None or known.running != 0):
            for worker, worker_pod in self._cache.worker_pods.items():
                if worker_pod.pool == pool:
                    self._workers.identify(worker)

    def _is_external(self, pool: str) -> bool:
        return pool in self._cache.policy.pool_keyed and not self._context.uses_sublets_queue(pool)

    def follow_policy(self) -> None:
        for pool in list(self.of):
            if self._is_external(pool):
                self._watch(pool)
            else:
                self._drop(pool)

    def tasks_of(self, pool: str) -> tuple[int, int] | None:
        """The numbers of open and of waiting tasks, or `None` if the pool goes by its task events alone."""
        if (depth := self.of.get(pool)) is None:
            return None
        if (recent := self._tasks.recent[pool].count) and depth.silent and not depth.total:
            self._drop(pool)
            return None
        counted = depth.total + recent, depth.waiting + min(recent, self._tasks.waiting[pool])
        # A submitter whose clock is behind dates its tasks before the depth.
        from_events = self._tasks.open_slots[pool], self._tasks.waiting[pool]
        return max(counted, from_events) if depth.silent else counted

    def is_exact(self, pool: str) -> bool:
        return (depth := self.of.get(pool)) is not None and depth.running is not None and not depth.silent

    def uncertainty_of(self, pool: str) -> Uncertainty | None:
        if (depth := self.of.get(pool)) is None or not depth.silent:
            return None
        message = (
            f"No queue-depth has come since {format_time(depth.last_seen)}, so tasks may be waiting with no "
            "worker. Check the program that sends it."
        )
        return Uncertainty("DepthSilent", message)

    def expire(self, pool: str) -> None:
        """Warn of a silent producer. After `taskExpiry`, its last depth stops keeping workers."""
        depth = self.of[pool]
        self.of[pool] = replace(depth, silent=True)
        if depth.last_seen + self._context.tenant_spec(pool).task_expiry <= self._context.watermark_of(pool):
            self.of[pool] = replace(depth, waiting=0, running=None, silent=True)
        if not depth.silent and (why := self.uncertainty_of(pool)):
            self._context.warn(why.reason, f"Pool {pool}: {why.message}")
        self._tasks.changed_pools[pool] = None
        self._watch(pool)

    def _watch(self, pool: str) -> None:
        depth, expiry_s = self.of[pool], self._context.tenant_spec(pool).task_expiry
        self._tasks.count_recent_from(pool, depth.at)
        self._recount(pool)
        if not depth.silent:
            patience_s = max(SILENT_AFTER_S, MISSED_COUNTS * depth.interval_s)
            self.timers.set(pool, depth.last_seen + min(patience_s, expiry_s))
        elif depth.total:
            self.timers.set(pool, depth.last_seen + expiry_s)

    def advance(self) -> None:
        for pool in list(self._recounting):
            self._recount(pool)

    def _recount(self, pool: str) -> None:
        recent, turns, tenant = self._tasks.recent[pool], self._context.turns, tenant_of(pool)
        while recent.is_behind and turns.allows(_CHORE, tenant):
            turns.spend(_CHORE, tenant, recent.catch_up())
        if pool in self._recounting:
            del self._recounting[pool]
            self._tasks.changed_pools[pool] = None
        if recent.is_behind:
            self._recounting[pool] = None

    def _drop(self, pool: str) -> None:
        del self.of[pool]
        self.timers.cancel(pool)
        self._tasks.recent.pop(pool, None)
        self._recounting.pop(pool, None)
