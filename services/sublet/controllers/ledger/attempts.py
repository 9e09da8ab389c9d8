"""The life of a task in Sublet's own queue: how each attempt begins and ends, and what follows."""

import math
from typing import Any, NamedTuple

from sublet.api import exact_json
from sublet.api.envelope import Cause
from sublet.api.events import LARGEST_PAYLOAD_BYTES, Outcome, TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.policy import key_of
from sublet.api.units import format_duration
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.ledger import trail
from sublet.controllers.ledger.alarms import Alarms
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.names import digest_of
from sublet.controllers.ledger.order import Order
from sublet.controllers.ledger.queue import Queue, Ticket
from sublet.controllers.ledger.rehoming import Rehoming
from sublet.controllers.ledger.routing import Route
from sublet.controllers.ledger.task import Ending, Task

FIRST_BACK_OFF_S, LONGEST_BACK_OFF_S = 1, 300


class End(NamedTuple):
    """Of one attempt."""

    outcome: Outcome
    reason: str
    message: str
    peak_memory: float | None = None
    result: Any = None
    shared: bool = False
    """Whether the whole worker passed a limit, so that any of several tasks may be the cause."""
    private_message: str | None = None
    """As in `Ending`."""


class Attempts:
    def __init__(self, clerk: Clerk, queue: Queue, rehoming: Rehoming) -> None:
        self._clerk, self._book, self._queue, self._rehoming = clerk, clerk.book, queue, rehoming
        self._leased_until: dict[str, float] = {}
        self._alarms = Alarms()

    def submit(self, event: TaskSubmitted, cause: Cause) -> None:
        clerk, key = self._clerk, key_of(event.tenant, event.task)
        known = self._book.tasks.get(key)
        if known is not None and known.state != "dropped":
            return
        task = self._book.take(key) if known else Task(None, clerk.now.time, submitted=True)
        task.priority, task.kind, task.key = event.priority, event.kind, event.key
        task.digest = digest_of(event)
        trail.begin(task, cause, clerk.now.time)
        clerk.admit(key, task, event, _unfit_payload(event) or clerk.route(event), cause)
        clerk.put(key, task, cause)
        if task.is_open:
            self._queue.add(key, event, cause)
            self._queue.line_up(key)

    def next_in(self, pool: str) -> str | None:
        """The task at the head of a pool's line. Those now known to need a bigger pool move there first."""
        clerk, queue = self._clerk, self._queue
        while (key := queue.first(pool)) is not None:
            if self._rehoming.moves(key):
                continue
            if (task := self._book.tasks[key]).kind is None and task.key is None:
                break
            event, cause = queue.orders[key].event, queue.orders[key].cause
            better = clerk.route(event, queue.tickets[key].least_memory)
            if better.pool is None or clerk.slot_memory(better.pool.key) <= clerk.slot_memory(pool):
                break
            queue.pop(pool)
            task = self._book.take(key)
            clerk.move(key, task, event, better, cause)
            clerk.put(key, task, cause)
            queue.line_up(key, math.inf)
        return key

    def begin(self, key: str, worker: str, claim: str | None) -> None:
        clerk, task, cause = self._clerk, self._book.take(key), self._queue.orders[key].cause
        task.state, task.worker, task.at = "running", name_of(worker), clerk.now.time
        task.attempt = (task.attempt or 0) + 1
        ticket = self._queue.tickets[key]
        ticket.claim, self._queue.tickets[key] = claim, ticket
        clerk.put(key, task, cause)
        clerk.emit(
            TaskStarted(task=name_of(key), tenant=tenant_of(key), worker=task.worker, attempt=task.attempt),
            cause,
        )
        self.renew(key)

    def finish(self, key: str, end: End) -> None:
        """The running attempt is over. Or one that was given up has succeeded after all."""
        clerk, queue, task = self._clerk, self._queue, self._book.take(key)
        order, ticket = queue.orders[key], queue.tickets[key]
        self._leased_until.pop(key, None)
        self._alarms.clear(key)
        for worker in task.workers if task.state == "running" or end.outcome == "succeeded" else ():
            event = TaskFinished(
                task=name_of(key),
                tenant=tenant_of(key),
                outcome=end.outcome,
                worker=worker,
                attempt=task.attempt,
                peak_memory=end.peak_memory,
            )
            clerk.emit(event, order.cause)
        if end.outcome in ("succeeded", "failed", "oom") and not end.shared:
            clerk.learn(key, task, end.peak_memory, oom=end.outcome == "oom")
            clerk.time_run(task, clerk.now.time)
        ticket.claim = ticket.seat = None
        again = self._what_follows(task, ticket, order, end)
        if again is None:
            assert end.outcome != "evicted"
            queue.remove(key)
            task.digest = task.digest or digest_of(order.event)  # Version 0.1.0 stored none.
            ending = Ending(end.outcome, end.reason, end.message, end.result, end.private_message)
            clerk.end(key, task, ending, order.cause)
        else:
            task.state, queue.tickets[key] = "waiting", ticket
            clerk.announce_route(key, task, *again, order.cause)
        clerk.put(key, task, order.cause)
        if again is not None:
            queue.line_up(key, clerk.now.watermark)

    def _what_follows(self, task: Task, ticket: Ticket, order: Order, end: End) -> tuple[str, str] | None:
        """Why the task runs again, if it does. Only its own failures count against `maxAttempts`."""
        clerk = self._clerk
        if end.outcome in ("succeeded", "cancelled"):
            return None
        ticket.interrupted = True
        if end.outcome == "evicted":
            task.interrupt(clerk.now.time)
            return end.reason, f"{end.message} The task runs again."
        if end.outcome == "oom" and (slot := clerk.slot_memory(task.pool)) < UNLIMITED:
            bigger, _, _, placement = clerk.route(order.event, slot + 1)
            if bigger and (placement is not None) == task.is_placed and clerk.slot_memory(bigger.key) > slot:
                task.pool, task.slots, ticket.least_memory = bigger.key, 1, slot + 1
                return "OutOfMemory", f"{end.message} The task runs again in a bigger pool."
        if end.shared and (pool := clerk.cache.policy.pool_keyed.get(task.pool or "")):
            task.slots = pool.spec.worker.concurrency
            return end.reason, f"{end.message} The task runs again with a worker to itself."
        ticket.interrupted, ticket.failures = False, ticket.failures + 1
        if ticket.failures >= order.event.max_attempts:
            return None
        back_off_s = min(LONGEST_BACK_OFF_S, FIRST_BACK_OFF_S * 2 ** min(ticket.failures - 1, 30))
        ticket.not_before = clerk.now.time + back_off_s
        return "Retry", f"{end.message} The task runs again after {format_duration(back_off_s)}."

    # Leases and timeouts

    def renew(self, key: str) -> None:
        """Leases are not stored: after a restart, every running task has a fresh one."""
        # A Job needs no lease, since it ends with its pod.
        if self._queue.tickets[key].seat is None:
            self._leased_until[key] = self._clerk.now.time + self._clerk.terms_of(key).lease
        if (due := min(self._leased_until.get(key, math.inf), self._timeout_at(key))) < math.inf:
            self._alarms.set(key, due)

    def _timeout_at(self, key: str) -> float:
        return self._book.tasks[key].at + (self._queue.orders[key].timeout or math.inf)

    def next_due(self) -> float | None:
        return self._alarms.next_due()

    def overdue(self, heard: float) -> tuple[str, End] | None:
        if (key := self._alarms.take(heard)) is None:
            return None
        if self._timeout_at(key) <= heard:
            timeout = format_duration(self._queue.orders[key].timeout or 0)
            return key, End("failed", "TimedOut", f"The attempt ran for more than {timeout}.")
        lease = format_duration(self._clerk.terms_of(key).lease)
        return key, End("failed", "LeaseExpired", f"Its worker was silent for {lease}.")


def _unfit_payload(event: TaskSubmitted) -> Route | None:
    try:
        size = len(exact_json.dumps(event.payload))
    except TypeError as error:
        return Route(None, "BadPayload", f"The payload cannot be stored: {error}.")
    if size > LARGEST_PAYLOAD_BYTES:
        return Route(
            None,
            "PayloadTooLarge",
            f"The payload is {size:,} bytes, and the limit is {LARGEST_PAYLOAD_BYTES:,}.",
        )
    return None
