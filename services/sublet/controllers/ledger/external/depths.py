"""Follows `queue-depth` events. A depth stands for all the tasks that were submitted before it."""

from collections import Counter
from dataclasses import replace

from sublet.api.envelope import Cause
from sublet.api.events import QueueDepth
from sublet.api.policy import key_of
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import Uncertainty
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.framework.timers import TenantTimers
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.external.depth_record import DepthRecord, record_of
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore

SILENT_AFTER_S = 300
MISSED_COUNTS = 3
"""A producer that reports less often than `SILENT_AFTER_S` is silent once it has missed this many reports."""
FAILOVER_S = 30
"""A reading may be stale for at least this long before it counts as silent. A standby takes over sooner."""
_STORE_EVERY_S = 60
"""How often an unchanged reading with `validFor` is stored. After a restart, it is stale until repeated."""
_CHORE = "count recent tasks"


class QueueDepths:
    def __init__(self, store: Store, context: StepContext, tasks: TaskStore, workers: WorkerStore) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._workers = workers
        self._stored = store.table("depths", DepthRecord)
        self.of = dict(self._stored)
        self.busy = Counter(key for pool, depth in self.of.items() for key in _busy_keys(pool, depth))
        """By worker, how many of the latest depths name it as busy."""
        self._stale_since: dict[str, float] = {}
        """This is not stored, so that a producer that restarts with the ledger gets its full time."""
        self._sources_removed_at: dict[str, float] = {}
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
        if event.valid_for is not None and at <= self._sources_removed_at.get(pool, -1):
            return  # The reading was on its way when its source was removed.
        recent = known and self._tasks.recent[pool].count
        depth = record_of(event, known, at, time, has_sources=self._has_sources(pool))
        is_same = known is not None and depth.says_the_same_as(known)
        if is_same and depth.valid_s and time < self._stored[pool].last_seen + _STORE_EVERY_S:
            self.of[pool] = depth
        else:
            self._save(pool, depth)
        self._watch(pool)
        if not is_same or recent != self._tasks.recent[pool].count:
            self._tasks.changed_pools[pool] = None
            self._tasks.causes[pool] = cause
        if depth.running == 0 and not depth.polled and (known is None or known.running != 0):
            for worker, worker_pod in self._cache.worker_pods.items():
                if worker_pod.pool == pool:
                    self._workers.identify(worker)

    def _is_external(self, pool: str) -> bool:
        return pool in self._cache.policy.pool_keyed and not self._context.uses_sublets_queue(pool)

    def _has_sources(self, pool: str) -> bool:
        return bool(self._cache.policy.pool_keyed[pool].spec.sources)

    def follow_policy(self) -> None:
        time, pools = self._context.now.time, self._cache.policy.pool_keyed
        keep_only(pools, self._sources_removed_at)
        for pool, depth in list(self.of.items()):
            if not self._is_external(pool):
                self._drop(pool)
            elif depth.has_sources and not self._has_sources(pool):
                self._sources_removed_at[pool] = time
                self._drop(pool)
        for pool in filter(self._is_external, pools):
            known = self.of.get(pool)
            if self._has_sources(pool) and self._context.shard.has(tenant_of(pool)):
                self._sources_removed_at.pop(pool, None)
                if known is None or (known.silent and not known.has_sources):
                    self._save(pool, DepthRecord(0, None, 0, time, has_sources=True, stale=True, unread=True))
                elif not known.has_sources:
                    self._save(pool, replace(known, has_sources=True))
            if pool in self.of:
                self._watch(pool)

    def tasks_of(self, pool: str) -> tuple[int, int] | None:
        """The numbers of open and of waiting tasks, or `None` if the pool goes by its task events alone."""
        if (depth := self.of.get(pool)) is None:
            return None
        if (recent := self._tasks.recent[pool].count) and depth.silent and not (depth.total or depth.holds):
            self._drop(pool)
            return None
        counted = (
            depth.total + recent,
            depth.total - (depth.running or 0) + min(recent, self._tasks.waiting[pool]),
        )
        # A submitter whose clock is behind dates its tasks before the depth.
        from_events = self._tasks.open_slots[pool], self._tasks.waiting[pool]
        return max(counted, from_events) if depth.silent else counted

    def is_exact(self, pool: str) -> bool:
        if (depth := self.of.get(pool)) is None or depth.silent or depth.holds:
            return False
        return depth.running is not None or depth.others_idle

    def uncertainty_of(self, pool: str) -> Uncertainty | None:
        return depth.uncertainty if (depth := self.of.get(pool)) else None

    def expire(self, pool: str) -> None:
        """Warn of a silent producer. After `taskExpiry`, a pool without sources stops keeping workers."""
        old = self.of[pool]
        if old.valid_s and not (old.stale or old.silent):
            depth = replace(old, stale=True)
        elif not old.has_sources and self._expiry_of(pool) <= self._context.watermark_of(pool):
            depth = DepthRecord(0, None, old.at, old.last_seen, old.interval_s, silent=True)
        else:
            depth = replace(old, silent=True, stale=old.holds or old.polled)
        self._save(pool, depth)
        if depth.silent and not old.silent and (why := depth.uncertainty):
            self._context.warn("DepthSilent", f"Pool {pool}: {why.message}")
        self._tasks.changed_pools[pool] = None
        self._watch(pool)

    def _expiry_of(self, pool: str) -> float:
        return self.of[pool].last_seen + self._context.tenant_spec(pool).task_expiry

    def _watch(self, pool: str) -> None:
        self._tasks.count_recent_from(pool, self.of[pool].at)
        self._recount(pool)
        self.timers.set(pool, self._next_stage_at(pool))

    def _next_stage_at(self, pool: str) -> float | None:
        depth = self.of[pool]
        if depth.silent:
            return self._expiry_of(pool) if (depth.total or depth.holds) and not depth.has_sources else None
        if depth.stale:
            since = self._stale_since.setdefault(pool, self._context.now.time)
            return since + max(FAILOVER_S, (depth.valid_s or 0) / 2)
        self._stale_since.pop(pool, None)
        patience_s = depth.valid_s or max(SILENT_AFTER_S, MISSED_COUNTS * depth.interval_s)
        return min(depth.last_seen + patience_s, self._expiry_of(pool))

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

    def _save(self, pool: str, depth: DepthRecord) -> None:
        self._index_busy(pool, self.of.get(pool), depth)
        self.of[pool] = self._stored[pool] = depth

    def _index_busy(self, pool: str, old: DepthRecord | None, new: DepthRecord | None) -> None:
        before, after = _busy_keys(pool, old), _busy_keys(pool, new)
        for worker in sorted(before ^ after):
            self.busy[worker] += 1 if worker in after else -1
            if not self.busy[worker]:
                del self.busy[worker]
            self._tasks.changed_workers[worker] = None

    def _drop(self, pool: str) -> None:
        self._index_busy(pool, self.of.pop(pool), None)
        del self._stored[pool]
        self._stale_since.pop(pool, None)
        self.timers.cancel(pool)
        self._tasks.recent.pop(pool, None)
        self._recounting.pop(pool, None)


def _busy_keys(pool: str, depth: DepthRecord | None) -> set[str]:
    tenant = tenant_of(pool)
    return {key_of(tenant, name) for name in depth.busy} if depth and depth.busy else set()
