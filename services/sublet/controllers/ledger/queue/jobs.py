"""Serves the pools that run one Job for each task: gives each new seat a task, and reads the pod's outcome.

A task counts as waiting until its pod is Ready, so a Job that is still starting can be preempted at no cost.
Seats are keyed by `tenant/seat`.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from sublet.api import exact_json
from sublet.api.events.inbound import payload_text
from sublet.api.policy import Pool
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.keys import name_of, tenant_of, worker_key
from sublet.controllers.framework.messages.gangs import allocation_of
from sublet.controllers.framework.messages.ledger import JobTask
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.replication import ReplicatedTable
from sublet.controllers.framework.timers import Timers
from sublet.controllers.ledger.chores import GLANCE, cost_of_bytes
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.queue.attempts import HAND_OUT, TaskAttempts
from sublet.controllers.ledger.queue.rows import TaskSpec
from sublet.controllers.ledger.tasks.endings import end_of_pod
from sublet.controllers.ledger.tasks.record import TaskRecord
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore
from sublet.controllers.workloads import kind_of


class JobPools:
    def __init__(
        self, context: StepContext, tasks: TaskStore, workers: WorkerStore, attempts: TaskAttempts
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._workers = workers
        self._queue = attempts.queue
        self.attempts = attempts
        self._seat_of = {key: worker_key(key, seat) for key, seat in self._queue.restored_seats.items()}
        self._task_at = ReplicatedTable({seat: key for key, seat in self._seat_of.items()})
        self._pod_at: dict[str, str] = {}
        self._vacant: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.closed_seats: Timers[str] = Timers(fifo=True)

    @property
    def seated(self) -> Iterable[str]:
        """The tasks that have a seat."""
        return self._seat_of

    def is_spent(self, worker: str) -> bool:
        """Whether the worker can run no other task, because its one task is over or its pod has failed."""
        if (worker_pod := self._cache.worker_pods.get(worker)) is None:
            return False
        if worker_pod.pod.passed_storage_limit:
            return True
        if worker_pod.runs_one_task and worker_pod.allocation is None:
            return worker_key(worker_pod.pool, worker_pod.pod.seat or "") not in self._task_at.rows
        return bool(spent := self._gangs.spent) and worker_pod.allocation in spent

    def follow(self, changes: CacheChanges, *, full_plan: bool) -> None:
        cache, shard = self._cache, self._context.shard
        for worker in (*changes.worker_pods, *self._workers.changed_departures):
            worker_pod = cache.worker_pods.get(worker) or changes.worker_pods.get(worker)
            if worker_pod is None or not (worker_pod.runs_one_task or worker_pod.pod.ended):
                continue
            if shard.has(tenant_of(worker)):
                self._tasks.changed_workers[worker] = None
                if worker_pod.runs_one_task:
                    self._follow_pod(worker, worker_pod)
        for name in (*changes.seats, *changes.departures):
            given = cache.seats.get(name) or changes.seats.get(name)
            pool = cache.policy.pool_keyed.get(given.pool) if given else None
            if pool and _runs_jobs(pool) and shard.has(pool.spec.tenant) and not allocation_of(name):
                self._follow_seat(worker_key(pool.key, name), pool.key)
        for seat in self._task_at.rows if full_plan else ():
            if name_of(seat) not in cache.seats and seat not in self.closed_seats:
                self._close_seat(seat)
        for seat in self.closed_seats.pop_due(self._context.now.watermark) if self.closed_seats else ():
            self._unseat(seat)

    def _close_seat(self, seat: str) -> None:
        """Binding a pod closes its seat too, so wait until the observer has had time to report such a pod."""
        if seat not in self._pod_at:
            self.closed_seats.set(seat, self._context.now.time)

    def _follow_seat(self, seat: str, pool: str) -> None:
        is_open = name_of(seat) in self._cache.seats
        self._vacant[pool].pop(seat, None)
        if seat in self._task_at.rows:
            if not is_open:
                self._close_seat(seat)
        elif is_open and seat not in self._pod_at and name_of(seat) not in self._cache.departures:
            self._vacant[pool][seat] = self._queue.dirty_pools[pool] = None

    def _follow_pod(self, worker: str, worker_pod: WorkerPod) -> None:
        pod = worker_pod.pod
        self._vacant[worker_pod.pool].pop(seat := worker_key(worker_pod.pool, pod.seat or ""), None)
        if worker in self._cache.worker_pods:
            self._pod_at[seat] = worker
            self.closed_seats.cancel(seat)
        else:
            self._pod_at.pop(seat, None)
        if (key := self._task_at.rows.get(seat)) is None:
            return
        if self._tasks.records[key].state == "waiting":
            if not (pod.ready or pod.ended) or seat not in self._pod_at:
                if self._workers.is_retired(worker):
                    self._unseat(seat)
                return
            self.attempts.begin(key, worker, None)
        if pod.ended == "succeeded" or (pod.ended and not self._workers.is_terminating(worker)):
            self.attempts.finish(key, end_of_pod(pod))
            self.release(key)

    def _unseat(self, seat: str) -> None:
        """Put the seat's task back in the queue, unless its attempt has begun."""
        if (key := self._task_at.rows.get(seat)) is not None and self._tasks.records[key].state == "waiting":
            self._queue.set_seat(key, None)
            self._queue.enqueue(key, self._context.now.watermark)
            self.release(key)

    def release(self, key: str) -> None:
        """Forget the seat, if any, that a task has just left."""
        if (seat := self._seat_of.pop(key, None)) is not None:
            self._task_at.put(seat, None)
            if worker := self._pod_at.get(seat):
                self._tasks.changed_workers[worker] = None

    def assign(self, pool: str) -> None:
        vacant = self._vacant.get(pool)
        while vacant and (key := self.attempts.next_in(pool)):
            self._queue.pop(pool)
            del vacant[seat := next(iter(vacant))]
            self._queue.set_seat(key, name_of(seat))
            self._task_at.put(seat, key)
            self._seat_of[key] = seat
            size = exact_json.size_of(self._queue.specs[key].event.payload)
            self._context.turns.spend(HAND_OUT, tenant_of(pool), GLANCE + cost_of_bytes(size))

    def take_rows(self, *, full: bool) -> dict[str, JobTask | None]:
        """The rows that tell the actuator which task each seat's Job is for, including the seats of gangs."""
        rows = {seat: self._job_task(key) for seat, key in self._task_at.take_delta(full=full).items()}
        gangs = self._gangs
        if not (full or gangs.moved):
            return rows
        seated = ((key, record.allocation) for key, record in gangs.records.items() if record.allocation)
        for key, allocation in seated if full else gangs.moved:
            pool = self._cache.policy.pool_keyed.get(allocation.gang.pool)
            if pool is None or _runs_jobs(pool):
                job = self._job_task(key) if pool and allocation.id in gangs.task_at else None
                for index, seat in enumerate(allocation.seats):
                    rows[worker_key(key, seat)] = job and replace(job, index=index, hosts=allocation.nodes)
        return rows

    def _job_task(self, key: str | None) -> JobTask | None:
        spec = self._queue.specs.get(key) if key else None
        return job_task_of(self._tasks.records[key], spec) if key and spec else None


def job_task_of(task: TaskRecord, spec: TaskSpec) -> JobTask:
    attempt = (task.attempt or 0) + (task.state == "waiting")
    event = spec.event
    return JobTask(event.task, attempt, payload_text(event.payload), spec.cause.traceparent)


def _runs_jobs(pool: Pool) -> bool:
    return kind_of(pool.spec).one_task_per_pod
