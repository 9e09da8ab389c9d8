"""Workers that have reported a start which other events seem to have overtaken.

A start that comes late looks just like one from a worker whose clock is behind. The task's state goes by the
dates, but the worker counts as busy until it says otherwise. So does a worker that another has displaced:
a queue hands a task out again when its visibility timeout passes, although the first worker may still run it.
"""

import math
from dataclasses import dataclass

from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.alarms import Alarms
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.concurrency import Concurrency


@dataclass(frozen=True, slots=True)
class Doubt:
    dated: float
    """By the worker's clock."""
    heard: float
    displaced_until: float | None = None
    """For a worker that was displaced, when it is taken to have dropped the task."""


class Doubts:
    def __init__(self, store: Store, clerk: Clerk, concurrency: Concurrency) -> None:
        self._clerk = clerk
        self._concurrency = concurrency
        self.of = store.table("doubts", dict[str, Doubt])
        """By worker and task."""
        self._expiries = Alarms()

    def add(self, worker: str, key: str, dated: float, displaced_until: float | None = None) -> None:
        if slots := self._concurrency.of(worker):
            doubts = self.of.get(worker, {}) | {key: Doubt(dated, self._clerk.now.time, displaced_until)}
            self._set(worker, dict(sorted(doubts.items(), key=lambda each: each[1].dated)[-slots:]))

    def started(self, worker: str, key: str, at: float) -> None:
        """A worker with one slot has ended whatever it started earlier."""
        if (doubts := self.of.get(worker)) and self._concurrency.of(worker) == 1:
            self._set(worker, {k: doubt for k, doubt in doubts.items() if k == key or doubt.dated >= at})

    def finished(self, worker: str | None, key: str, at: float) -> None:
        """A finish that names no worker may be any worker's."""
        for each in list(self.of) if worker is None else [worker]:
            doubts = self.of.get(each, {})
            if key in doubts and at >= min(doubts[key].dated, doubts[key].heard):
                self._set(each, {k: doubt for k, doubt in doubts.items() if k != key})

    def forget(self, worker: str) -> None:
        if worker in self.of:
            self._set(worker, {})

    def activity_of(self, worker: str) -> Activity | None:
        if (doubts := self.of.get(worker)) is None:
            return None
        times = [doubt.heard for doubt in doubts.values()]
        unsure = all(doubt.displaced_until is not None for doubt in doubts.values())
        return Activity(tuple(map(name_of, doubts)), began=sum(times), since=min(times), unsure=unsure)

    def follow_policy(self) -> None:
        for worker, doubts in list(self.of.items()):
            self._set(worker, doubts)

    def next_due(self) -> float | None:
        return self._expiries.next_due()

    def expire(self, heard: float) -> None:
        while (worker := self._expiries.take(heard)) is not None:
            self.forget(worker)

    def _set(self, worker: str, doubts: dict[str, Doubt]) -> None:
        self._clerk.book.changed_workers[worker] = None
        if doubts:
            self.of[worker] = doubts
            expiry_s = self._clerk.terms_of(worker).task_expiry
            ends = (min(each.heard + expiry_s, each.displaced_until or math.inf) for each in doubts.values())
            self._expiries.set(worker, max(ends))
        else:
            del self.of[worker]
            self._expiries.clear(worker)
