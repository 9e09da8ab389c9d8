"""How many tasks the workers of an external queue really run at once, which may not be what a Pool says."""

from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.clerk import Clerk


class Concurrency:
    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk = clerk
        self.stated = store.table("concurrency", int)
        """By worker, what its latest `task-started` said."""
        self._overlapping = store.table("overlapping", bool)
        """The pools of one slot whose workers have turned out to run several tasks at once."""

    def of(self, worker: str) -> int:
        """The least that it is known to have. It is 0 for a worker that is not known."""
        if (stated := self.stated.get(worker)) is not None:
            return stated
        slots = self._clerk.concurrency_of(worker)
        return 2 if slots == 1 and self._clerk.cache.worker_pods[worker].pool in self._overlapping else slots

    def hear(self, worker: str, pool: str, stated: int) -> None:
        if self.stated.get(worker) != stated:
            self.stated[worker] = stated
            if stated > 1 and self._clerk.concurrency_of(worker) == 1:
                self.note_overlap(pool)

    def note_overlap(self, pool: str) -> None:
        if pool not in self._overlapping:
            self._overlapping[pool] = True
            message = f"Pool {pool}: a worker runs several tasks at once, so raise its worker.concurrency."
            self._clerk.outputs.append(OperatorWarning("ConcurrencyTooLow", message))

    def forget(self, worker: str) -> None:
        if worker in self.stated:
            del self.stated[worker]

    def follow_policy(self) -> None:
        pools = self._clerk.cache.policy.pool_keyed
        for key in [k for k in self._overlapping if k not in pools or pools[k].spec.worker.concurrency > 1]:
            del self._overlapping[key]
