"""Admits, moves, ends and expires tasks of both kinds of queue, and describes them in events and replies.

A method that is given a `TaskRecord` expects it to be out of the store, and the caller then calls `save`. A
method that is given only a key does both itself.
"""

from collections.abc import Iterator

from sublet.api.envelope import Cause
from sublet.api.events import HoldChanged, TaskEnded, TaskRouted, TaskSubmitted
from sublet.api.gateway import Refusal, TaskStatus
from sublet.api.units import format_duration
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.ledger.admission import Admission
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.routing.slots import Route
from sublet.controllers.ledger.tasks.endings import TaskEnding
from sublet.controllers.ledger.tasks.record import TaskRecord
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.tasks.tracing import advance_trace, route_span, traced


class TaskLifecycle:
    def __init__(
        self, context: StepContext, tasks: TaskStore, router: PoolRouter, admission: Admission
    ) -> None:
        self._context = context
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._router = router
        self.admission = admission
        self.next_expiry: float | None = None
        """No task expires before this time. It is `None` if the last check found no open task."""

    def save(self, key: str, task: TaskRecord, cause: Cause, at: float | None = None) -> None:
        """`at` is the time of the change, if that was earlier than this step."""
        time = self._context.now.time
        if task.trace:
            cause = traced(task, cause)
            self._context.outputs += advance_trace(key, task, task.trace, time if at is None else at)
        self._tasks.put(key, task, time)
        if task.gang_workers is not None:
            self._gangs.follow(key, task)
        if task.pool is not None:
            self._tasks.causes[task.pool] = cause
        if self.next_expiry is not None and task.is_open:
            self.next_expiry = min(self.next_expiry, time + self._context.tenant_spec(key).task_expiry)

    def admit(self, key: str, task: TaskRecord, event: TaskSubmitted, route: Route, cause: Cause) -> None:
        """Let a submitted task wait in the route's pool, or refuse it."""
        exclusive = event.placement is not None and event.placement.exclusive
        task.hold_since = self._context.now.time if exclusive else None
        if route.pool is not None:
            route = self.admission.check(event, route) or route
        if route.pool is not None:
            task.requeue()
            self._move(key, task, event, route, cause)
        elif task.ending != (refusal := TaskEnding("refused", route.reason, route.message)):
            self.end(key, task, refusal, cause)
            if exclusive:
                why = {"reason": route.reason, "message": route.message}
                hold = HoldChanged(task=event.task, tenant=event.tenant, nodes=[], state="refused", **why)
                self._context.emit(hold, cause)

    def reroute(self, key: str, event: TaskSubmitted | None, route: Route, cause: Cause) -> None:
        """Move a waiting task to the route's pool, or refuse it if the route has none."""
        task = self._tasks.take(key)
        if route.pool is None:
            self.end(key, task, TaskEnding("refused", route.reason, route.message), cause)
        else:
            self._move(key, task, event, route, cause)
        self.save(key, task, cause)

    def _move(
        self, key: str, task: TaskRecord, event: TaskSubmitted | None, route: Route, cause: Cause
    ) -> None:
        """Whether a task is a gang can depend on its pool."""
        assert route.pool is not None
        task.pool = route.pool.key
        task.slots = 1
        if event is None or route.placement is None:
            self.disband(key, task)
        elif key not in self._gangs.records:
            task.gang_workers = ()
            self._gangs.add(key, event, task.pool, cause, self._context.now.time)
        self.announce_route(key, task, route.reason, route.message, cause)

    def disband(self, key: str, task: TaskRecord) -> None:
        """Turn a gang into an ordinary task."""
        if task.gang_workers is not None:
            task.gang_workers = task.hold_since = None
            self._gangs.remove(key)

    def announce_route(self, key: str, task: TaskRecord, reason: str, message: str, cause: Cause) -> None:
        """Publish `task-routed`, unless the tenant has only one pool."""
        tenant = tenant_of(key)
        if task.trace:
            self._context.outputs.append(route_span(key, task, task.trace, reason, self._context.now.time))
        if task.pool is not None and len(self._router.slots.get(tenant, ())) > 1:
            routed = TaskRouted(
                task=name_of(key),
                tenant=tenant,
                pool=name_of(task.pool),
                attempt=task.next_attempt,
                reason=reason,
                message=message,
            )
            self._context.emit(routed, traced(task, cause))

    def interrupt(self, key: str, reason: str, message: str, cause: Cause) -> None:
        task = self._tasks.take(key)
        task.interrupt(self._context.now.time)
        self.announce_route(key, task, reason, message, cause)
        self.save(key, task, cause)

    def end(self, key: str, task: TaskRecord, ending: TaskEnding, cause: Cause) -> None:
        task.end(ending)
        why = {"reason": ending.reason or "", "message": ending.message or ""}
        ended = TaskEnded(task=name_of(key), tenant=tenant_of(key), outcome=ending.outcome, **why)
        self._context.emit(ended, traced(task, cause))

    def close(self, key: str, ending: TaskEnding, cause: Cause) -> None:
        self.end(key, task := self._tasks.take(key), ending, cause)
        self.save(key, task, cause)

    def refuse_name(self, event: TaskSubmitted, refusal: Refusal, cause: Cause) -> None:
        """Refuse a submission whose name another task holds, and leave that task alone."""
        ended = TaskEnded(task=event.task, tenant=event.tenant, outcome="refused", **refusal.model_dump())
        self._context.emit(ended, cause)

    def silent_tasks(self) -> Iterator[str]:
        """Yield the tasks that have had no event for their `taskExpiry`, in turns, and set `next_expiry`.

        The caller must save or end each task before taking the next.
        """
        now, turns, times = self._context.now, self._context.turns, []
        for tenant, tasks in list(self._tasks.open_by_tenant.items()):
            while (key := tasks.oldest()) is not None:
                time = tasks[key] + self._context.tenant_spec(key).task_expiry
                if time > now.watermark_of(tenant) or not turns.allows("expire", tenant):
                    times.append(time)
                    break
                turns.spend("expire", tenant)
                yield key
        self.next_expiry = min(times, default=None)

    def expire(self, key: str) -> None:
        silence = format_duration(self._context.tenant_spec(key).task_expiry)
        message = f"Nothing was heard of it for {silence}."
        if delay := self._context.cache.delays.get(key):
            message = f"It has waited for {silence}. {delay.message}"
        self.close(key, TaskEnding("expired", "Silent", message), Cause(f"expiry:{key}"))

    def status_of(self, key: str) -> TaskStatus:
        task = self._tasks.records[key]
        ending = None if task.is_open else task.ending
        why = ending or (self._context.cache.delays.get(key) if task.state == "waiting" else None)
        return TaskStatus(
            task=name_of(key),
            tenant=tenant_of(key),
            state="ended" if task.state == "dropped" else task.state,
            pool=task.pool and name_of(task.pool),
            attempt=task.attempt or 0,
            worker=task.worker,
            outcome=ending.outcome if ending else None,
            reason=why.reason if why else None,
            message=(ending and ending.private_message) or (why.message if why else None),
            result=ending.result if ending else None,
        )
