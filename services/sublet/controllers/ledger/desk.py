"""Takes in task events and gateways' requests, and sends each to the queue that has the task."""

from collections.abc import Iterable

from sublet.api.envelope import Cause
from sublet.api.events import LARGEST_DATA_BYTES, AnyTaskEvent, TaskEnded, TaskFinished, TaskSubmitted
from sublet.api.gateway import Refusal, TaskStatus, WorkerStatus
from sublet.api.policy import key_of
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.requests import (
    Cancelled,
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
    Replies,
    ReplyBody,
    Request,
    WatchTask,
)
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.access import check_submitter, check_worker, speaks_for
from sublet.controllers.ledger.attempts import Attempts, End
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.crew import Crew
from sublet.controllers.ledger.dispatch import Dispatch
from sublet.controllers.ledger.external import External
from sublet.controllers.ledger.gangs.holds import Holds
from sublet.controllers.ledger.gangs.muster import Muster
from sublet.controllers.ledger.gangs.outcomes import Outcomes
from sublet.controllers.ledger.jobs import Jobs
from sublet.controllers.ledger.names import digest_of, is_bare_hold, refusal_of
from sublet.controllers.ledger.queue import Queue
from sublet.controllers.ledger.rehoming import Rehoming
from sublet.controllers.ledger.task import Ending, Task
from sublet.controllers.ledger.trail import traced
from sublet.controllers.ledger.waiting import WaitingRoom

_CANCELLED = End("cancelled", "Cancelled", "The task was cancelled.")
_REPEATED_FOR_S = 30
"""How long a client repeats a call that has no answer. Such a repeat is dated anew, but is no new task."""


class Desk:
    def __init__(self, store: Store, clerk: Clerk, shard: Shard) -> None:
        self._clerk, self._book = clerk, clerk.book
        self.external, self.queue = External(store, clerk), Queue(store, clerk.book)
        self.rehoming = Rehoming(store, clerk, self.queue)
        self.attempts, self.crew = Attempts(clerk, self.queue, self.rehoming), Crew(store, clerk, shard)
        self.jobs = Jobs(clerk, self.queue, self.attempts, self.crew, shard)
        self.outcomes = Outcomes(clerk, self.queue, self.attempts, self.crew)
        self.muster = Muster(clerk, self.queue, self.crew, self.outcomes, shard)
        self.dispatch = Dispatch(
            clerk, self.queue, self.attempts, self.crew, self.jobs, self.muster, self.outcomes, self._reply
        )
        self._holds = Holds(clerk, self.outcomes, self._reply)
        self._watches: WaitingRoom[WatchTask] = WaitingRoom()
        self._replies = Replies(restarted=shard.number)

    def hear(self, event: AnyTaskEvent, at: float, cause: Cause) -> None:
        key = key_of(event.tenant, event.task)
        # A task stays with the queue that it began in, even if its tenant changes over.
        known = self._book.tasks.get(key)
        own = (
            key in self.queue.orders
            if known and known.is_open
            else self._clerk.cache.policy.uses_sublets_queue(event.tenant)
        )
        if isinstance(event, TaskSubmitted) and known and (refusal := self._check_name(event, known)):
            ended = TaskEnded(task=event.task, tenant=event.tenant, outcome="refused", **refusal.model_dump())
            self._clerk.emit(ended, cause)
        elif isinstance(event, TaskSubmitted) and own:
            self.attempts.submit(event, cause)
        elif isinstance(event, TaskSubmitted):
            self.external.submitted(event, at, cause)
        elif not own:
            self.external.progressed(event, at, cause)
        elif isinstance(event, TaskFinished) and event.outcome == "cancelled":
            self._cancel([key])

    def _check_name(self, event: TaskSubmitted, known: Task) -> Refusal | None:
        """An external queue may use a name again, since Sublet only counts its tasks. Holds are Sublet's."""
        key, policy = key_of(event.tenant, event.task), self._clerk.cache.policy
        if known.state == "dropped":
            return None
        if (order := self.queue.orders.get(key)) is not None:
            return refusal_of(event, known, known.digest or digest_of(order.event))
        entry = self._clerk.register.entries.get(key)
        if entry is not None and is_bare_hold(entry.event):
            return refusal_of(event, known, known.digest or digest_of(entry.event))
        if is_bare_hold(event) or policy.uses_sublets_queue(event.tenant):
            return refusal_of(event, known, known.digest)
        return None

    def ask(self, request: Request) -> None:
        match question := request.question:
            case CancelRequest():
                self._watches.remove(request.id)
                self._holds.withdraw(request.id)
                self.dispatch.withdraw(request.id)
            case IdentifyWorker():
                self._reply(request.id, self._introduce(request.caller, question.worker))
            case ClaimTask() | RenewLease() | FinishAttempt():
                self._from_worker(request, question)
            case _:
                refusal = check_submitter(request.caller, request.tenant, self._clerk.cache)
                if answer := refusal or self._from_submitter(request, question):
                    self._reply(request.id, answer)

    def attend(self, workers: Iterable[str], gangs: Iterable[str]) -> list[Replies]:
        """Answer all that can now be answered."""
        self.dispatch.attend(workers)
        self._holds.attend([*gangs, *self._clerk.register.changed])
        changed, self._clerk.changed = self._clerk.changed, {}
        for key in [key for key in changed if key in self._watches and not self._book.tasks[key].is_open]:
            for request, _ in self._watches.about(key, self._clerk.now.time):
                self._watches.remove(request)
                self._reply(request, self._status(key))
        if not self._replies.items and self._replies.restarted is None:
            return []
        replies, self._replies = self._replies, Replies()
        return [replies]

    def _reply(self, request: str, answer: ReplyBody) -> None:
        self._replies.items.append((request, answer))

    def _from_worker(self, request: Request, question: ClaimTask | RenewLease | FinishAttempt) -> None:
        cache, worker = self._clerk.cache, key_of(request.tenant, question.worker)
        if refusal := check_worker(request.caller, question.worker, cache.worker_pods.get(worker), cache):
            self._reply(request.id, refusal)
        elif not cache.policy.uses_sublets_queue(request.tenant) and (
            isinstance(question, ClaimTask) or key_of(request.tenant, question.task) not in self.queue.orders
        ):
            self._reply(request.id, _wrong_queue(request.tenant))
        elif isinstance(question, ClaimTask):
            self.dispatch.take(request.id, worker, question)
        elif isinstance(question, RenewLease):
            self.dispatch.renew(request.id, worker, question)
        else:
            self.dispatch.finish(request.id, worker, question)

    def _from_submitter(
        self,
        request: Request,
        question: PublishEvent | WatchTask | CancelTasks | RenewHold | ReleaseHold | ListHolds,
    ) -> ReplyBody | None:
        tenant = request.tenant
        if isinstance(question, RenewHold | ReleaseHold | ListHolds):
            return self._holds.ask(request.id, tenant, question)
        if isinstance(question, PublishEvent):
            return self._tell(request, question)
        if isinstance(question, CancelTasks) and not self._clerk.cache.policy.uses_sublets_queue(tenant):
            return _wrong_queue(tenant)
        if isinstance(question, CancelTasks) and question.task is None:
            orders = ((key, self.queue.orders.get(key)) for key in self._book.open_of(tenant))
            return self._cancel(
                [key for key, order in orders if order and question.job and order.job == question.job]
            )
        if (task := self._book.tasks.get(key := key_of(tenant, question.task or ""))) is None:
            message = f"Tenant {tenant} has no task {question.task}. One that has ended is kept for an hour."
            return Refusal(reason="UnknownTask", message=message)
        if isinstance(question, CancelTasks):
            return self._cancel([key])
        if task.is_open and question.wait_s:
            self._watches.add(request.id, key, question, self._clerk.now.time, question.wait_s)
            return None
        return self._status(key)

    def _tell(self, request: Request, tell: PublishEvent) -> ReplyBody:
        event, cause = tell.event, Cause(request.id, tell.traceparent)
        key = key_of(event.tenant, event.task)
        if event.tenant != request.tenant:
            return Refusal(
                reason="Forbidden", message=f"The event is of Tenant {event.tenant}, not {request.tenant}."
            )
        if not isinstance(event, TaskSubmitted) and self._clerk.cache.policy.uses_sublets_queue(event.tenant):
            message = (
                f"Tenant {event.tenant} uses Sublet's own queue, whose workers claim and finish their tasks."
            )
            return Refusal(reason="WrongQueue", message=message)
        if (size := len(event.__pydantic_serializer__.to_json(event))) > LARGEST_DATA_BYTES:
            message = f"The event is {size:,} bytes, and the limit is {LARGEST_DATA_BYTES:,}."
            return Refusal(reason="EventTooLarge", message=message)
        known = self._book.tasks.get(key)
        if isinstance(event, TaskSubmitted) and known and (refusal := self._check_name(event, known)):
            return refusal
        if isinstance(event, TaskSubmitted) and known and self._is_repeat(event, known):
            if key not in self.queue.orders:
                self.external.repeated(key, event)
            return self._status(key)
        self._clerk.emit(_public(event), traced(known, cause))
        self.hear(event, self._clerk.now.time, cause)
        if key not in self._book.tasks:
            message = f"Tenant {event.tenant} has no Pool to count it in, or too many open tasks."
            return Refusal(reason="UnknownTask", message=message)
        return self._status(key)

    def _is_repeat(self, event: TaskSubmitted, known: Task) -> bool:
        """Of a submission through a gateway, whose name has passed `_check_name`."""
        if not known.submitted or known.state == "dropped":
            return False
        if known.is_open or is_bare_hold(event) or self._clerk.cache.policy.uses_sublets_queue(event.tenant):
            return True
        return known.submitted_at is not None and self._clerk.now.time < known.submitted_at + _REPEATED_FOR_S

    def _cancel(self, keys: list[str]) -> Cancelled:
        for key in (keys := [key for key in keys if key in self.queue.orders]):
            self.dispatch.end(key, _CANCELLED)
        return Cancelled(len(keys))

    def _introduce(self, caller: Identity | None, name: str | None) -> ReplyBody:
        cache, name = self._clerk.cache, name or (caller and caller.pod) or ""
        namesakes = [
            m for tenant in cache.policy.tenant_named if (m := cache.worker_pods.get(key_of(tenant, name)))
        ]
        worker_pod = next(
            (m for m in namesakes if caller is None or speaks_for(caller, m)), next(iter(namesakes), None)
        )
        if (refusal := check_worker(caller, name, worker_pod, cache)) or worker_pod is None:
            assert refusal is not None
            return refusal
        pool = cache.policy.pool_keyed[worker_pod.pool]
        return WorkerStatus(
            worker=name,
            tenant=pool.spec.tenant,
            pool=pool.name,
            concurrency=pool.spec.worker.concurrency,
            single_task=worker_pod.pod.job is not None,
        )

    def _status(self, key: str) -> TaskStatus:
        task = self._book.tasks[key]
        ending: Ending | None = None if task.is_open else task.ending
        why = ending or (self._clerk.cache.delays.get(key) if task.state == "waiting" else None)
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


def _public(event: AnyTaskEvent) -> AnyTaskEvent:
    """All tenants share the event topics, so a payload is left out."""
    has_payload = isinstance(event, TaskSubmitted) and event.payload is not None
    return event.model_copy(update={"payload": None}) if has_payload else event


def _wrong_queue(tenant: str) -> Refusal:
    return Refusal(
        reason="WrongQueue", message=f"Tenant {tenant} has its own queue. Sublet's needs queue: sublet."
    )
