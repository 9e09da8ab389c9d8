"""Pools with one Job for each task: gives each new seat a task, and takes the outcome from its pod."""

from collections import defaultdict
from collections.abc import Iterable

from sublet.api.events import payload_text
from sublet.controllers.framework.cache import Changes, name_of, tenant_of, worker_key
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.gangs import site_of
from sublet.controllers.framework.messages import Assignment, Member
from sublet.controllers.ledger.attempts import Attempts
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.crew import Crew
from sublet.controllers.ledger.order import Order
from sublet.controllers.ledger.pod_ends import end_of_pod
from sublet.controllers.ledger.queue import Queue
from sublet.controllers.ledger.task import Task


class Jobs:
    """A task waits at its seat until the pod runs, so a Job that is still starting can yield at no cost."""

    def __init__(self, clerk: Clerk, queue: Queue, attempts: Attempts, crew: Crew, shard: Shard) -> None:
        self._clerk, self._queue, self._attempts, self._crew, self._shard = (
            clerk,
            queue,
            attempts,
            crew,
            shard,
        )
        self.task_at = {
            worker_key(key, t.seat): key for key, t in queue.tickets.items() if t.seat is not None
        }
        """By `tenant/seat`."""
        self._seat_of = {key: seat for seat, key in self.task_at.items()}
        self.changed: dict[str, None] = {}
        self._vacant: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._pod_at: dict[str, str] = {}
        self._closed_at: dict[str, float] = {}

    def next_due(self) -> float | None:
        return min(self._closed_at.values(), default=None)

    def is_spent(self, worker: str) -> bool:
        """Whether it can run no other task: it was started for one that is over, or its pod has failed."""
        if (member := self._clerk.roster.members.get(worker)) is None:
            return False
        if member.pod.passed_storage_limit:
            return True
        if member.pod.job is not None and member.site is None:
            return self.task_of(member) is None
        return bool(spent := self._clerk.register.spent) and member.site in spent

    def task_of(self, member: Member) -> str | None:
        return self.task_at.get(worker_key(member.pool, member.pod.seat or ""))

    def assignment(self, seat: str) -> Assignment | None:
        if (key := self.task_at.get(seat)) is None:
            return None
        return assignment_of(self._clerk.book.tasks[key], self._queue.orders[key])

    def follow(self, changes: Changes, stirred: list[str], *, everything: bool) -> None:
        roster, now = self._clerk.roster, self._clerk.now
        for worker in (*changes.members, *stirred):
            member = roster.members.get(worker) or changes.members.get(worker)
            if (
                member is not None
                and (member.pod.job or member.pod.ended)
                and self._shard.has(tenant_of(worker))
            ):
                self._clerk.book.changed_workers[worker] = None
                if member.pod.job is not None:
                    self._follow_pod(worker, member)
        for key in (*changes.seats, *changes.departures):
            given = roster.seats.get(key) or changes.seats.get(key)
            pool = roster.policy.pool_keyed.get(given.pool) if given else None
            if pool and pool.spec.template_ref and self._shard.has(pool.spec.tenant) and not site_of(key):
                self._follow_seat(worker_key(pool.key, key), pool.key)
        for seat in self.task_at if everything else ():
            if name_of(seat) not in roster.seats:
                self._closed_at.setdefault(seat, now.time)
        # A seat closes when its pod is bound, and the scaler's word on that can overtake the observer's.
        for seat in [
            seat for seat, time in self._closed_at.items() if time <= now.heard or seat in self._pod_at
        ]:
            del self._closed_at[seat]
            if seat not in self._pod_at:
                self._unseat(seat)

    def _follow_seat(self, seat: str, pool: str) -> None:
        roster, name = self._clerk.roster, name_of(seat)
        self._vacant[pool].pop(seat, None)
        if seat in self.task_at and name not in roster.seats:
            self._closed_at[seat] = self._clerk.now.time
        elif name in roster.seats and not (
            seat in self.task_at or seat in self._pod_at or name in roster.departures
        ):
            self._vacant[pool][seat] = None
            self._queue.stirred[pool] = None

    def _follow_pod(self, worker: str, member: Member) -> None:
        seat, pod = worker_key(member.pool, member.pod.seat or ""), member.pod
        self._vacant[member.pool].pop(seat, None)
        self._pod_at[seat] = worker
        if worker not in self._clerk.roster.members:
            del self._pod_at[seat]
        if (key := self.task_at.get(seat)) is None:
            return
        if self._clerk.book.tasks[key].state == "waiting":
            if not (pod.ready or pod.ended) or seat not in self._pod_at:
                if self._crew.is_retired(worker):
                    self._unseat(seat)
                return
            self._attempts.begin(key, worker, None)
        if pod.ended == "succeeded" or (pod.ended and not self._crew.is_being_ended(worker)):
            self._attempts.finish(key, end_of_pod(pod))
            self.release([key])

    def _unseat(self, seat: str) -> None:
        """No attempt began there, so the task has its place in line again."""
        key = self.task_at.get(seat)
        if key is not None and self._clerk.book.tasks[key].state == "waiting":
            ticket = self._queue.tickets[key]
            ticket.seat, self._queue.tickets[key] = None, ticket
            self._queue.line_up(key, self._clerk.now.heard)
            self.release([key])

    def release(self, keys: Iterable[str]) -> None:
        """Forget the seats of those of these tasks that have left them."""
        for key in keys:
            seat, ticket = self._seat_of.get(key), self._queue.tickets.get(key)
            if seat is not None and (ticket is None or ticket.seat is None):
                del self._seat_of[key], self.task_at[seat]
                self.changed[seat] = None
                if worker := self._pod_at.get(seat):
                    self._clerk.book.changed_workers[worker] = None

    def assign(self, pool: str) -> None:
        vacant = self._vacant.get(pool)
        while vacant and (key := self._attempts.next_in(pool)):
            self._queue.pop(pool)
            del vacant[seat := next(iter(vacant))]
            ticket = self._queue.tickets[key]
            ticket.seat, self._queue.tickets[key] = name_of(seat), ticket
            self.task_at[seat], self._seat_of[key], self.changed[seat] = key, seat, None


def assignment_of(task: Task, order: Order) -> Assignment:
    attempt = (task.attempt or 0) + (task.state == "waiting")
    event = order.event
    return Assignment(event.task, attempt, payload_text(event.payload), order.cause.traceparent)
