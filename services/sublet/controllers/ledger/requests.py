"""Authorizes the gateways' requests, answers those about tasks, and passes on those of workers and holds."""

from dataclasses import dataclass

from sublet.api.envelope import Cause
from sublet.api.events import AnyTaskEvent, TaskSubmitted
from sublet.api.events.base import LARGEST_DATA_BYTES
from sublet.api.gateway import Refusal, TaskStatus, WorkerStatus
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.requests import (
    CancelRequest,
    CancelTasks,
    ClaimTask,
    FinishAttempt,
    IdentifyWorker,
    ListHolds,
    PublishEvent,
    ReleaseHold,
    RenewHold,
    RenewLease,
    ReplyBody,
    Request,
    WatchTask,
)
from sublet.controllers.ledger.authorization import check_submitter, check_worker, is_token_of
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.gangs.holds import HoldRequests
from sublet.controllers.ledger.long_polls import LongPolls
from sublet.controllers.ledger.queue.backend import SubletQueue
from sublet.controllers.ledger.tasks.names import unknown_task
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.tasks.tracing import traced


@dataclass
class RequestHandler:
    _context: StepContext
    _tasks: TaskStore
    _backends: Backends
    _own: SubletQueue
    _holds: HoldRequests

    def __post_init__(self) -> None:
        self._cache = self._context.cache
        self._watches: LongPolls[WatchTask] = LongPolls(self._context)

    def handle(self, request: Request) -> None:
        reply: ReplyBody | None = None
        match body := request.question:
            case CancelRequest():
                self._watches.remove(request.id)
                self._holds.renewals.remove(request.id)
                self._own.dispatcher.withdraw(request.id)
            case IdentifyWorker():
                reply = self._identify(request.caller, body.worker)
            case ClaimTask() | RenewLease() | FinishAttempt():
                worker = key_of(request.tenant, body.worker)
                reply = check_worker(request.caller, worker, self._cache)
                reply = reply or self._own.dispatcher.handle(request.id, worker, body)
            case _ if refusal := check_submitter(request.caller, request.tenant, self._cache):
                reply = refusal
            case RenewHold() | ReleaseHold() | ListHolds():
                reply = self._holds.handle(request.id, request.tenant, body)
            case PublishEvent():
                reply = self._publish(request, body)
            case CancelTasks():
                reply = self._own.cancel(request.tenant, body)
            case WatchTask():
                reply = self._watch(request, body)
        if reply is not None:
            self._context.reply(request.id, reply)

    def answer_long_polls(self, changes: CacheChanges) -> None:
        self._holds.answer_renewals([*changes.allocations, *changes.delays, *self._tasks.gangs.changed])
        changed, self._tasks.changed = self._tasks.changed, {}
        for key in changed:
            if key in self._watches and not self._tasks.records[key].is_open:
                for request, _ in self._watches.on(key):
                    self._watches.answer(request, self._status(key))

    def _watch(self, request: Request, watch: WatchTask) -> ReplyBody | None:
        if (task := self._tasks.records.get(key := key_of(request.tenant, watch.task))) is None:
            return unknown_task(key)
        if task.is_open and watch.wait_s:
            self._watches.add(request.id, key, watch, watch.wait_s)
            return None
        return self._status(key)

    def _publish(self, request: Request, publish: PublishEvent) -> ReplyBody:
        event = publish.event
        if refusal := self._check_event(request.tenant, event):
            return refusal
        known = self._tasks.records.get(key := key_of(event.tenant, event.task))
        if isinstance(event, TaskSubmitted) and known:
            backend = self._backends.of_task(key)
            if refusal := backend.name_conflict(event, known):
                return refusal
            if known.was_accepted and backend.absorb_retry(event, known):
                return self._status(key)
        # All tenants share the event topics, so the published copy has no payload.
        has_payload = isinstance(event, TaskSubmitted) and event.payload is not None
        public = event.model_copy(update={"payload": None}) if has_payload else event
        cause = Cause(request.id, publish.traceparent)
        self._context.emit(public, traced(known, cause))
        self._backends.deliver(event, self._context.now.time, cause)
        if key not in self._tasks.records:
            message = f"Tenant {event.tenant} has no Pool to count it in, or too many open tasks."
            return Refusal(reason="UnknownTask", message=message)
        return self._status(key)

    def _check_event(self, tenant: str, event: AnyTaskEvent) -> Refusal | None:
        if event.tenant != tenant:
            message = f"The event is of Tenant {event.tenant}, not {tenant}."
            return Refusal(reason="Forbidden", message=message)
        if not isinstance(event, TaskSubmitted) and self._cache.policy.uses_sublets_queue(tenant):
            message = f"Tenant {tenant} uses Sublet's own queue, whose workers claim and finish their tasks."
            return Refusal(reason="WrongQueue", message=message)
        if (size := len(event.__pydantic_serializer__.to_json(event))) > LARGEST_DATA_BYTES:
            message = f"The event is {size:,} bytes, and the limit is {LARGEST_DATA_BYTES:,}."
            return Refusal(reason="EventTooLarge", message=message)
        return None

    def _identify(self, caller: Identity | None, name: str | None) -> ReplyBody:
        """Find the calling worker, which names no tenant. Pods in different namespaces can share a name."""
        cache = self._cache
        name = name or (caller and caller.pod) or ""
        keys = [key for each in cache.policy.tenant_named if (key := key_of(each, name)) in cache.worker_pods]
        matching = [key for key in keys if caller is None or is_token_of(caller, cache.worker_pods[key])]
        if refusal := check_worker(caller, worker := next(iter(matching or keys), key_of("", name)), cache):
            return refusal
        worker_pod = cache.worker_pods[worker]
        pool = cache.policy.pool_keyed[worker_pod.pool]
        return WorkerStatus(
            worker=name,
            tenant=pool.spec.tenant,
            pool=pool.name,
            concurrency=pool.spec.worker.concurrency,
            single_task=worker_pod.pod.job is not None,
        )

    def _status(self, key: str) -> TaskStatus:
        task = self._tasks.records[key]
        ending = None if task.is_open else task.ending
        why = ending or (self._cache.delays.get(key) if task.state == "waiting" else None)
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
