"""Pools with one Job for each task: gives each new seat a task, and takes the outcome from its pod."""

from collections import defaultdict
from collections.abc import Iterable

from sublet.api.events import payload_text
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.keys import name_of, tenant_of, worker_key
from sublet.controllers.framework.messages.gangs import allocation_of
from sublet.controllers.framework.messages.ledger import JobTask
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.ledger.attempts import Attempts
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.crew import Crew
from sublet.controllers.ledger.order import Order
from sublet.controllers.ledger.pod_ends import end_of_pod
from sublet.controllers.ledger.queue import Queue
from sublet.controllers.ledger.task import Task
from sublet.controllers.workloads import kind_of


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
        if (worker_pod := self._clerk.cache.worker_pods.get(worker)) is None:
            return False
        if worker_pod.pod.passed_storage_limit:
            return True
        if worker_pod.pod.job is not None and worker_pod.allocation is None:
            return self.task_of(worker_pod) is None
        return bool(spent := self._clerk.register.spent) and worker_pod.allocation in spent

    def task_of(self, worker_pod: WorkerPod) -> str | None:
        return self.task_at.get(worker_key(worker_pod.pool, worker_pod.pod.seat or ""))

    def assignment(self, seat: str) -> JobTask | None:
        if (key := self.task_at.get(seat)) is None:
            return None
        return assignment_of(self._clerk.book.tasks[key], self._queue.orders[key])

    def follow(self, changes: CacheChanges, stirred: list[str], *, everything: bool) -> None:
        cache, now = self._clerk.cache, self._clerk.now
        for worker in (*changes.worker_pods, *stirred):
            worker_pod = cache.worker_pods.get(worker) or changes.worker_pods.get(worker)
            if (
                worker_pod is not None
                and (worker_pod.pod.job or worker_pod.pod.ended)
                and self._shard.has(tenant_of(worker))
            ):
                self._clerk.book.changed_workers[worker] = None
                if worker_pod.pod.job is not None:
                    self._follow_pod(worker, worker_pod)
        for key in (*changes.seats, *changes.departures):
            given = cache.seats.get(key) or changes.seats.get(key)
            pool = cache.policy.pool_keyed.get(given.pool) if given else None
            if (
                pool
                and kind_of(pool.spec).one_task_per_pod
                and self._shard.has(pool.spec.tenant)
                and not allocation_of(key)
            ):
                self._follow_seat(worker_key(pool.key, key), pool.key)
        for seat in self.task_at if everything else ():
            if name_of(seat) not in cache.seats:
                self._closed_at.setdefault(seat, now.time)
        # A seat closes when its pod is bound, and the scaler's word on that can overtake the observer's.
        for seat in [
            seat for seat, time in self._closed_at.items() if time <= now.watermark or seat in self._pod_at
        ]:
            del self._closed_at[seat]
            if seat not in self._pod_at:
                self._unseat(seat)

    def _follow_seat(self, seat: str, pool: str) -> None:
        cache, name = self._clerk.cache, name_of(seat)
        self._vacant[pool].pop(seat, None)
        if seat in self.task_at and name not in cache.seats:
            self._closed_at[seat] = self._clerk.now.time
        elif name in cache.seats and not (
            seat in self.task_at or seat in self._pod_at or name in cache.departures
        ):
            self._vacant[pool][seat] = None
            self._queue.stirred[pool] = None

    def _follow_pod(self, worker: str, worker_pod: WorkerPod) -> None:
        seat, pod = worker_key(worker_pod.pool, worker_pod.pod.seat or ""), worker_pod.pod
        self._vacant[worker_pod.pool].pop(seat, None)
        self._pod_at[seat] = worker
        if worker not in self._clerk.cache.worker_pods:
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
            self._queue.line_up(key, self._clerk.now.watermark)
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


def assignment_of(task: Task, order: Order) -> JobTask:
    attempt = (task.attempt or 0) + (task.state == "waiting")
    event = order.event
    return JobTask(event.task, attempt, payload_text(event.payload), order.cause.traceparent)
