"""How many tasks the workers of an external queue really run at once, which may differ from their Pool."""

from sublet.controllers.ledger.state import LedgerPart, LedgerState


class ObservedConcurrency(LedgerPart):
    def __init__(self, state: LedgerState) -> None:
        super().__init__(state)
        self.stated = state.store.table("concurrency", int)
        """By worker, the `concurrency` in its latest `task-started`."""
        self._overlapping = state.store.table("overlapping", bool)
        """The single-slot pools whose workers have turned out to run several tasks at once."""

    def of(self, worker: str) -> int:
        """The fewest slots that the worker is known to have, or 0 for an unknown worker."""
        if (stated := self.stated.get(worker)) is not None:
            return stated
        slots = self._context.concurrency_of(worker)
        overlaps = slots == 1 and self._cache.worker_pods[worker].pool in self._overlapping
        return 2 if overlaps else slots

    def update(self, worker: str, pool: str, stated: int) -> None:
        if self.stated.get(worker) != stated:
            self.stated[worker] = stated
            if stated > 1 and self._context.concurrency_of(worker) == 1:
                self.note_overlap(pool)

    def note_overlap(self, pool: str) -> None:
        if pool not in self._overlapping:
            self._overlapping[pool] = True
            message = f"Pool {pool}: a worker runs several tasks at once, so raise its worker.concurrency."
            self._context.warn("ConcurrencyTooLow", message)

    def follow_policy(self) -> None:
        pools = self._cache.policy.pool_keyed
        for key in [k for k in self._overlapping if k not in pools or pools[k].spec.worker.concurrency > 1]:
            del self._overlapping[key]
