"""Applications that say how long their queue is. A count stands for all that was submitted before it."""

from dataclasses import dataclass, replace

from sublet.api.envelope import Cause
from sublet.api.events import QueueDepth
from sublet.api.policy import key_of
from sublet.api.units import format_time
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import Uncertainty
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.alarms import Alarms
from sublet.controllers.ledger.clerk import Clerk

SILENT_AFTER_S = 300
MISSED_COUNTS = 3
"""A producer that sends counts less often is silent once it has missed this many."""


@dataclass(frozen=True, slots=True)
class Depth:
    waiting: int
    running: int | None
    at: float
    heard: float
    interval_s: float = 0
    """Since the count before it."""
    silent: bool = False

    @property
    def total(self) -> int:
        return self.waiting + (self.running or 0)


class Depths:
    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk = clerk
        self.of = store.table("depths", Depth)
        self._alarms = Alarms()
        self._warned_of: str | None = None

    def hear(self, event: QueueDepth, at: float, cause: Cause) -> None:
        clerk, pool = self._clerk, key_of(event.tenant, event.pool)
        if not self._is_external(pool):
            if self._warned_of != pool:
                self._warned_of = pool
                message = f"A queue-depth for {pool!r} is ignored: that is no pool with an external queue."
                clerk.outputs.append(OperatorWarning("UnknownPool", message))
            return
        # A time in the future would shut out every count until then.
        at, known = min(at, clerk.now.time), self.of.get(pool)
        if known is not None and at < known.at and not known.silent:
            return
        before = known and (known.waiting, known.running, known.silent, clerk.book.recent(pool))
        interval_s = clerk.now.time - known.heard if known and not known.silent else 0
        self.of[pool] = Depth(event.waiting, event.running, at, clerk.now.time, interval_s)
        self._watch(pool)
        if before != (event.waiting, event.running, False, clerk.book.recent(pool)):
            clerk.book.changed_pools[pool], clerk.causes[pool] = None, cause
        if event.running == 0 and (known is None or known.running != 0):
            for worker in [
                key for key, worker_pod in clerk.cache.worker_pods.items() if worker_pod.pool == pool
            ]:
                clerk.name(worker)

    def _is_external(self, pool: str) -> bool:
        cache = self._clerk.cache
        return pool in cache.policy.pool_keyed and not cache.policy.uses_sublets_queue(tenant_of(pool))

    def follow_policy(self) -> None:
        for pool in list(self.of):
            if self._is_external(pool):
                self._watch(pool)
            else:
                self._drop(pool)

    def tasks_of(self, pool: str) -> tuple[int, int] | None:
        """How many are open, and how many of those wait. `None` if the pool goes by its task events alone."""
        if (depth := self.of.get(pool)) is None:
            return None
        book, recent = self._clerk.book, self._clerk.book.recent(pool)
        if depth.silent and not depth.total and recent:
            self._drop(pool)
            return None
        counted = depth.total + recent, depth.waiting + min(recent, book.waiting[pool])
        # A submitter whose clock is behind dates its tasks before the count.
        return max(counted, (book.open[pool], book.waiting[pool])) if depth.silent else counted

    def says_how_many_run(self, pool: str) -> bool:
        return (depth := self.of.get(pool)) is not None and depth.running is not None and not depth.silent

    def uncertainty_of(self, pool: str) -> Uncertainty | None:
        if (depth := self.of.get(pool)) is None or not depth.silent:
            return None
        message = (
            f"No queue-depth has come since {format_time(depth.heard)}, so tasks may be waiting with no "
            "worker. Check the program that sends it."
        )
        return Uncertainty("DepthSilent", message)

    def next_due(self) -> float | None:
        return self._alarms.next_due()

    def expire(self, heard: float) -> None:
        """A count that is no longer sent is reported, and must not keep workers for ever."""
        clerk = self._clerk
        while (pool := self._alarms.take(heard)) is not None:
            depth = self.of[pool]
            self.of[pool] = replace(depth, silent=True)
            if depth.heard + clerk.terms_of(pool).task_expiry <= heard:
                self.of[pool] = replace(depth, waiting=0, running=None, silent=True)
            if not depth.silent and (why := self.uncertainty_of(pool)):
                clerk.outputs.append(OperatorWarning(why.reason, f"Pool {pool}: {why.message}"))
            clerk.book.changed_pools[pool] = None
            self._watch(pool)

    def _watch(self, pool: str) -> None:
        depth, expiry_s = self.of[pool], self._clerk.terms_of(pool).task_expiry
        self._clerk.book.count_from(pool, depth.at)
        if not depth.silent:
            patience_s = max(SILENT_AFTER_S, MISSED_COUNTS * depth.interval_s)
            self._alarms.set(pool, depth.heard + min(patience_s, expiry_s))
        elif depth.total:
            self._alarms.set(pool, depth.heard + expiry_s)

    def _drop(self, pool: str) -> None:
        del self.of[pool]
        self._alarms.clear(pool)
        self._clerk.book.stop_counting(pool)
