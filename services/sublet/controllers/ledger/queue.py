"""Sublet's own queue: what each open task asks for, and the order in which those that wait are handed out."""

import heapq
from collections import defaultdict
from dataclasses import dataclass

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.alarms import STALE_ENTRIES, Alarms
from sublet.controllers.ledger.book import Book
from sublet.controllers.ledger.order import Order


@dataclass(slots=True)
class Ticket:
    """What has happened to a task since it was submitted."""

    failures: int = 0
    interrupted: bool = False
    """Whether its last attempt ended through no fault of its own."""
    not_before: float = 0
    least_memory: int = 0
    """More than a slot where it was killed for memory."""
    claim: str | None = None
    """The worker's id for the claim that began its attempt."""
    seat: str | None = None
    """Where its Job is to run."""


Place = tuple[bool, int, int, str]


class Queue:
    def __init__(self, store: Store, book: Book) -> None:
        self._book = book
        self.orders = store.table("orders", Order)
        self.tickets = store.table("tickets", Ticket)
        self.stirred: dict[str, None] = {}
        """The pools where a task has become ready."""
        self.rested: dict[str, None] = {}
        """The tasks with a placement that have become ready. They stand in no line."""
        self._last_number = max((order.number for order in self.orders.values()), default=0)
        self._ready: defaultdict[str, list[Place]] = defaultdict(list)
        self._place_of: dict[str, Place] = {}
        self._resting = Alarms()
        for key in self.orders:
            if self._waits(key):
                self.line_up(key)

    def _waits(self, key: str) -> bool:
        return self._book.tasks[key].state == "waiting" and self.tickets[key].seat is None

    def add(self, key: str, event: TaskSubmitted, cause: Cause) -> None:
        self._last_number += 1
        self.orders[key], self.tickets[key] = Order.of(event, cause, self._last_number), Ticket()

    def remove(self, key: str) -> None:
        del self.orders[key], self.tickets[key]
        self._place_of.pop(key, None)
        self._resting.clear(key)

    def line_up(self, key: str, heard: float = 0) -> None:
        """An interrupted task first, then by priority, then by age."""
        order, ticket, task = self.orders[key], self.tickets[key], self._book.tasks[key]
        pool = task.pool or ""
        self._place_of.pop(key, None)
        if ticket.not_before > heard:
            self._resting.set(key, ticket.not_before)
        elif task.is_placed:
            self.rested[key] = None
        else:
            place = self._place_of[key] = (not ticket.interrupted, -task.priority, order.number, key)
            heapq.heappush(self._ready[pool], place)
            self.stirred[pool] = None
            self._tidy(pool)

    def _tidy(self, pool: str) -> None:
        """In a line that no worker comes to, the places of cancelled tasks would pile up."""
        if len(ready := self._ready[pool]) > 2 * self._book.waiting[pool] + STALE_ENTRIES:
            ready[:] = sorted(place for place in ready if self._place_of.get(place[-1]) is place)

    def first(self, pool: str) -> str | None:
        """The places of tasks that have ended or moved while they waited are dropped here."""
        ready = self._ready.get(pool)
        while ready:
            if self._place_of.get(key := ready[0][-1]) is ready[0]:
                return key
            heapq.heappop(ready)
        return None

    def pop(self, pool: str) -> None:
        del self._place_of[heapq.heappop(self._ready[pool])[-1]]

    def next_due(self) -> float | None:
        return self._resting.next_due()

    def wake(self, heard: float) -> None:
        while (key := self._resting.take(heard)) is not None:
            if self._waits(key):
                self.line_up(key, heard)
