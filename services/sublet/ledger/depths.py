"""Applications that say only how long their queue is. The newest count replaces all others."""

from dataclasses import dataclass

from sublet.contract.envelope import Cause
from sublet.contract.events import QueueDepth
from sublet.contract.policy import key_of
from sublet.frame.core import Remark
from sublet.frame.roster import tenant_of
from sublet.frame.store import Store
from sublet.ledger.alarms import Alarms
from sublet.ledger.clerk import Clerk


@dataclass(frozen=True, slots=True)
class Depth:
    waiting: int
    running: int | None
    at: float
    heard: float


class Depths:
    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk = clerk
        self.of = store.table("depths", Depth)
        self._expiries = Alarms()
        self._warned_of: str | None = None

    def hear(self, event: QueueDepth, at: float, cause: Cause) -> None:
        clerk, pool = self._clerk, key_of(event.tenant, event.pool)
        if not self._is_external(pool):
            if self._warned_of != pool:
                self._warned_of = pool
                message = f"A queue-depth for {pool!r} is ignored: that is no pool with an external queue."
                clerk.outputs.append(Remark("UnknownPool", message))
            return
        # A time in the future would shut out every count until then.
        at, known = min(at, clerk.now.time), self.of.get(pool)
        if known is not None and at < known.at:
            return
        self.of[pool] = Depth(event.waiting, event.running, at, clerk.now.time)
        self._watch(pool)
        if known is None or (known.waiting, known.running) != (event.waiting, event.running):
            clerk.book.changed_pools[pool], clerk.causes[pool] = None, cause
        if event.running == 0 and (known is None or known.running != 0):
            for worker in [key for key, member in clerk.roster.members.items() if member.pool == pool]:
                clerk.name(worker)

    def _is_external(self, pool: str) -> bool:
        roster = self._clerk.roster
        return pool in roster.policy.pool_keyed and not roster.policy.uses_sublets_queue(tenant_of(pool))

    def follow_policy(self) -> None:
        for pool in list(self.of):
            if self._is_external(pool):
                self._watch(pool)
            else:
                del self.of[pool]
                self._expiries.clear(pool)

    def next_due(self) -> float | None:
        return self._expiries.next_due()

    def expire(self, heard: float) -> None:
        """A count that is no longer sent must not stand for ever."""
        while (pool := self._expiries.take(heard)) is not None:
            del self.of[pool]
            self._clerk.book.changed_pools[pool] = None

    def _watch(self, pool: str) -> None:
        self._expiries.set(pool, self.of[pool].heard + self._clerk.terms_of(pool).task_expiry)
