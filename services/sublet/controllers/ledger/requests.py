"""Authorizes the gateways' requests, and answers them or passes them on to a queue or to the holds."""

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.api.events.base import LARGEST_DATA_BYTES
from sublet.api.exact_json import INTERNAL
from sublet.api.gateway import Refusal, WorkerStatus
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.messages import requests
from sublet.controllers.framework.messages.requests import ReplyBody, Request
from sublet.controllers.ledger.authorization import check_submitter, check_worker, is_token_of
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.gangs.holds import HoldRequests
from sublet.controllers.ledger.long_polls import LongPolls
from sublet.controllers.ledger.replies import too_many_requests
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.names import unknown_task
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.tasks.tracing import traced

_CAN_WAIT = (requests.PublishEvent, requests.WatchTask, requests.ClaimTask, requests.ListHolds)
"""The requests that may have large replies, and by whose delay no work is lost."""


class RequestHandler:
    def __init__(
        self,
        context: StepContext,
        tasks: TaskStore,
        lifecycle: TaskLifecycle,
        backends: Backends,
        holds: HoldRequests,
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._lifecycle = lifecycle
        self._backends = backends
        self._holds = holds
        self._watches: LongPolls[requests.WatchTask] = LongPolls(self._context)

    def handle(self, request: Request) -> None:
        if (task := _task_named_in(request.question)) is not None:
            self._backends.of_task(key := key_of(request.tenant, task)).catch_up(key)
        is_refused = isinstance(request.question, _CAN_WAIT) and self._context.replies.is_full(request.tenant)
        if (reply := too_many_requests(request.tenant) if is_refused else self._answer(request)) is not None:
            self._context.replies.add(request.tenant, request.id, reply)

    def _answer(self, request: Request) -> ReplyBody | None:
        reply: ReplyBody | None = None
        match body := request.question:
            case requests.CancelRequest():
                self._watches.remove(request.id)
                self._holds.renewals.remove(request.id)
                for backend in self._backends.all:
                    backend.handle(request)
            case requests.IdentifyWorker():
                reply = self._identify(request.caller, body.worker)
            case requests.ClaimTask() | requests.RenewLease() | requests.FinishAttempt():
                reply = check_worker(request.caller, key_of(request.tenant, body.worker), self._cache)
                reply = reply or self._backends.of_request(request).handle(request)
            case _ if refusal := check_submitter(request.caller, request.tenant, self._cache):
                reply = refusal
            case requests.RenewHold() | requests.ReleaseHold() | requests.ListHolds():
                reply = self._holds.handle(request.id, request.tenant, body)
            case requests.PublishEvent():
                reply = self._publish(request, body)
            case requests.CancelTasks():
                reply = self._backends.of_request(request).handle(request)
            case requests.WatchTask():
                reply = self._watch(request, body)
        return reply

    def answer_long_polls(self, changes: CacheChanges) -> None:
        self._holds.answer_renewals([*changes.allocations, *changes.delays, *self._gangs.changed])
        self._holds.answer_listings()
        changed, self._tasks.changed = self._tasks.changed, {}
        for key in changed:
            if key in self._watches and not self._tasks.records[key].is_open:
                status = self._lifecycle.status_of(key)
                for request, _ in self._watches.on(key):
                    self._watches.answer(request, status)

    def _watch(self, request: Request, watch: requests.WatchTask) -> ReplyBody | None:
        if (task := self._tasks.records.get(key := key_of(request.tenant, watch.task))) is None:
            return unknown_task(key)
        if task.is_open and watch.wait_s:
            self._watches.add(request.id, key, watch, watch.wait_s)
            return None
        return self._lifecycle.status_of(key)

    def _publish(self, request: Request, publish: requests.PublishEvent) -> ReplyBody:
        event = publish.event
        if event.tenant != request.tenant:
            message = f"The event is of Tenant {event.tenant}, not {request.tenant}."
            return Refusal(reason="Forbidden", message=message)
        if (size := len(event.__pydantic_serializer__.to_json(event, context=INTERNAL))) > LARGEST_DATA_BYTES:
            message = f"The event is {size:,} bytes, and the limit is {LARGEST_DATA_BYTES:,}."
            return Refusal(reason="EventTooLarge", message=message)
        if reply := self._backends.of_request(request).handle(request):
            return reply
        known = self._tasks.records.get(key := key_of(event.tenant, event.task))
        # All tenants share the event topics, so the published copy has no payload.
        has_payload = isinstance(event, TaskSubmitted) and event.payload is not None
        public = event.model_copy(update={"payload": None}) if has_payload else event
        cause = Cause(request.id, publish.traceparent)
        self._context.emit(public, traced(known, cause))
        self._backends.of_task(key).apply(event, self._context.now.time, cause)
        if key not in self._tasks.records:
            message = f"Tenant {event.tenant} has no Pool to count it in, or too many open tasks."
            return Refusal(reason="UnknownTask", message=message)
        return self._lifecycle.status_of(key)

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
            single_task=worker_pod.runs_one_task,
        )


def _task_named_in(body: requests.RequestBody) -> str | None:
    return body.event.task if isinstance(body, requests.PublishEvent) else getattr(body, "task", None)
