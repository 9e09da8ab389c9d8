"""Admits tasks to Sublet's own queue, begins and ends their attempts, and decides whether to retry."""

import math

from sublet.api import exact_json
from sublet.api.envelope import Cause
from sublet.api.events import TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.events.base import LARGEST_PAYLOAD_BYTES
from sublet.api.gateway import Lease
from sublet.api.policy import key_of
from sublet.api.units import format_duration
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import TenantTimers
from sublet.controllers.ledger.chores import GLANCE
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.queue.cancelled_jobs import CancelledJobs
from sublet.controllers.ledger.queue.task_queue import TaskQueue
from sublet.controllers.ledger.rerouting import Rerouter
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.routing.slots import Route
from sublet.controllers.ledger.tasks.endings import (
    CANCELLED,
    AttemptEnd,
    TaskEnding,
    lease_expired,
    timed_out,
)
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.names import digest_of
from sublet.controllers.ledger.tasks.record import TaskRecord
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.tasks.tracing import begin_trace

FIRST_BACK_OFF_S = 1
LONGEST_BACK_OFF_S = 300
HAND_OUT = "hand out"


class TaskAttempts:
    def __init__(
        self,
        store: Store,
        context: StepContext,
        tasks: TaskStore,
        queue: TaskQueue,
        router: PoolRouter,
        lifecycle: TaskLifecycle,
        rerouter: Rerouter,
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._router = router
        self._lifecycle = lifecycle
        self.queue = queue
        self.cancelled_jobs = CancelledJobs(store, self.queue)
        self.postponed_pools: dict[str, None] = {}
        """The pools whose turn to hand out tasks ended in this step."""
        self._rerouter = rerouter
        self.timers = TenantTimers()
        """When each running task's lease or timeout runs out, whichever is first."""

    def submit(self, event: TaskSubmitted, cause: Cause) -> None:
        known = self._tasks.records.get(key := key_of(event.tenant, event.task))
        if known is not None and known.state != "dropped":
            return
        task = self._tasks.take(key) if known else TaskRecord(None, self._context.now.time, submitted=True)
        task.describe(event)
        task.digest = digest_of(event)
        begin_trace(task, cause, self._context.now.time)
        self._lifecycle.admit(key, task, event, _check_submission(event) or self._router.route(event), cause)
        self._lifecycle.save(key, task, cause)
        if task.is_open:
            self.queue.add(key, event, cause)

    def next_in(self, pool: str) -> str | None:
        """The first task in a pool's queue that may run there, unless the tenant's turn is over."""
        turns, tenant = self._context.turns, tenant_of(pool)
        while (key := self.queue.peek(pool)) is not None:
            if self._context.replies.is_full(tenant) or not turns.allows(HAND_OUT, tenant):
                self.postponed_pools[pool] = None
                return None
            if self.cancelled_jobs.covers(key):
                self.queue.pop(pool)
                turns.spend(HAND_OUT, tenant, GLANCE)
            elif self._rerouter.reroute(key) or self._move_to_bigger_pool(key, pool):
                turns.spend(HAND_OUT, tenant)
            else:
                break
        return key

    def _move_to_bigger_pool(self, key: str, pool: str) -> bool:
        """Move a pool's first task if it is now known to need more memory, and return whether it moved."""
        queue, router = self.queue, self._router
        if (task := self._tasks.records[key]).kind is None and task.key is None:
            return False
        route = router.route(event := queue.specs[key].event, queue.retries[key].least_memory)
        if route.pool is None or router.slot_memory(route.pool.key) <= router.slot_memory(pool):
            return False
        queue.pop(pool)
        self._lifecycle.reroute(key, event, route, queue.specs[key].cause)
        queue.enqueue(key, math.inf)
        return True

    def begin(self, key: str, worker: str, claim: str | None) -> None:
        task = self._tasks.take(key)
        task.start(name_of(worker), (task.attempt or 0) + 1, self._context.now.time)
        retry = self.queue.retries[key]
        retry.claim = claim
        self.queue.retries[key] = retry
        self._lifecycle.save(key, task, self.queue.specs[key].cause)
        self.announce_start(key)
        self.renew(key)

    def announce_start(self, key: str) -> None:
        for worker in (task := self._tasks.records[key]).workers:
            event = TaskStarted(task=name_of(key), tenant=tenant_of(key), worker=worker, attempt=task.attempt)
            self._context.emit(event, self.queue.specs[key].cause)

    def finish(self, key: str, end: AttemptEnd) -> None:
        """End the running attempt, cancel a waiting task, or accept an expired attempt's late success."""
        if self.cancelled_jobs.covers(key):
            self.cancelled_jobs.count_end(key)
            end = CANCELLED
        task, spec, retry = self._tasks.take(key), self.queue.specs[key], self.queue.retries[key]
        self.timers.cancel(key)
        for worker in task.workers if task.state == "running" or end.outcome == "succeeded" else ():
            finished = TaskFinished(
                task=name_of(key),
                tenant=tenant_of(key),
                outcome=end.outcome,
                worker=worker,
                attempt=task.attempt,
                peak_memory=end.peak_memory,
            )
            self._context.emit(finished, spec.cause)
        if end.outcome in ("succeeded", "failed", "oom") and not end.shared:
            self._router.record_peak(key, task, end.peak_memory, oom=end.outcome == "oom")
            self._tasks.record_run_time(task, self._context.now.time)
        retry.claim = retry.seat = None
        if why := self._plan_retry(key, task, end):
            task.requeue()
            self.queue.retries[key] = retry
            self._lifecycle.announce_route(key, task, *why, spec.cause)
        else:
            assert end.outcome != "evicted"
            self.queue.remove(key)
            task.digest = task.digest or digest_of(spec.event)  # Version 0.1.0 stored no digest.
            ending = TaskEnding(end.outcome, end.reason, end.message, end.result, end.private_message)
            self._lifecycle.end(key, task, ending, spec.cause)
        self._lifecycle.save(key, task, spec.cause)
        if why:
            self.queue.enqueue(key, self._context.now.watermark)

    def _plan_retry(self, key: str, task: TaskRecord, end: AttemptEnd) -> tuple[str, str] | None:
        """Prepare another attempt and return its reason and message, or return `None` if the task is over.

        Only the task's own failures count against `maxAttempts`.
        """
        if end.outcome in ("succeeded", "cancelled"):
            return None
        spec, retry = self.queue.specs[key], self.queue.retries[key]
        retry.interrupted = True
        if end.outcome == "evicted":
            task.interrupt(self._context.now.time)
            return end.reason, f"{end.message} The task runs again."
        if end.outcome == "oom" and (memory := self._router.slot_memory(task.pool)) < UNLIMITED:
            bigger, _, _, placement = self._router.route(spec.event, memory + 1)
            is_same_kind = (placement is not None) == task.is_gang
            if bigger and is_same_kind and self._router.slot_memory(bigger.key) > memory:
                task.pool = bigger.key
                task.slots = 1
                retry.least_memory = memory + 1
                return "OutOfMemory", f"{end.message} The task runs again in a bigger pool."
        if end.shared and (pool := self._cache.policy.pool_keyed.get(task.pool or "")):
            task.slots = pool.spec.worker.concurrency
            return end.reason, f"{end.message} The task runs again with a worker to itself."
        retry.interrupted = False
        retry.failures += 1
        if retry.failures >= spec.event.max_attempts:
            return None
        back_off_s = min(LONGEST_BACK_OFF_S, FIRST_BACK_OFF_S * 2 ** min(retry.failures - 1, 30))
        retry.not_before = self._context.now.time + back_off_s
        return "Retry", f"{end.message} The task runs again after {format_duration(back_off_s)}."

    def renew(self, key: str) -> None:
        due = self._timeout_at(key)
        if self.queue.retries[key].seat is None:  # A Job needs no lease, since it ends with its pod.
            due = min(due, self._context.now.time + self._context.tenant_spec(key).lease)
        self.timers.set(key, due)

    def overdue_end(self, key: str, watermark: float) -> AttemptEnd:
        """How an attempt ends whose timer has fired."""
        if self._timeout_at(key) <= watermark:
            return timed_out(self.queue.specs[key].timeout or 0)
        return lease_expired("Its worker", self._context.tenant_spec(key).lease)

    def _timeout_at(self, key: str) -> float:
        return self._tasks.records[key].at + (self.queue.specs[key].timeout or math.inf)

    def lease_on(self, key: str, worker: str) -> Lease:
        task, spec = self._tasks.records[key], self.queue.specs[key]
        event = spec.event
        lease = Lease(
            task=event.task,
            tenant=event.tenant,
            pool=name_of(task.pool or ""),
            attempt=task.attempt or 0,
            lease=self._context.tenant_spec(key).lease,
            job=event.job,
            kind=event.kind,
            key=event.key,
            timeout=event.timeout,
            payload=event.payload,
            traceparent=spec.cause.traceparent,
        )
        if (gang := self._gangs.records.get(key)) is None or gang.allocation is None:
            return lease
        peers = {"hosts": list(gang.allocation.nodes), "addresses": gang.progress.addresses}
        return lease.model_copy(update={"index": task.workers.index(name_of(worker)), **peers})


def _check_submission(event: TaskSubmitted) -> Route | None:
    try:
        size = exact_json.size_of(event.payload)
    except TypeError as error:
        return Route(None, "BadPayload", f"The payload cannot be stored: {error}.")
    if size > LARGEST_PAYLOAD_BYTES:
        message = f"The payload is {size:,} bytes, and the limit is {LARGEST_PAYLOAD_BYTES:,}."
        return Route(None, "PayloadTooLarge", message)
    if event.not_before is not None:
        message = "Sublet's own queue cannot hold a task until its notBefore. Submit it when it is due."
        return Route(None, "WrongQueue", message)
    return None
