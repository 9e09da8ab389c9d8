"""The interface of the two kinds of queue, and the one place that chooses between them."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sublet.api.envelope import Cause
from sublet.api.events import DemandEvent, QueueDepth, TaskSubmitted
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages import requests
from sublet.controllers.framework.messages.ledger import DemandReport
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.requests import ReplyBody, Request
from sublet.controllers.ledger.tasks.endings import AttemptEnd
from sublet.controllers.ledger.tasks.record import TaskRecord

FOLLOW = "follow workers"
_ABOUT_AN_ATTEMPT = (requests.RenewLease, requests.FinishAttempt)


class QueuedTask(NamedTuple):
    """What is needed to route a waiting task again."""

    submission: TaskSubmitted | None
    """`None` for an external queue's task without a placement, whose submission is not stored."""
    least_memory: int = 0


class TaskOwner(Protocol):
    """What rerouting, expiry and gangs ask of the queue that holds a task."""

    def queued(self, key: str) -> QueuedTask | None:
        """Describe a waiting task, or return `None` if the task can no longer change pools."""

    def may_expire(self, key: str) -> bool:
        """Whether a task that has had no event for its tenant's `taskExpiry` should end."""

    def catch_up(self, key: str) -> None:
        """End a task of a cancelled job ahead of its slice, because a request concerns it."""

    def sync(self, key: str) -> None:
        """Follow a task that the caller has started, ended or moved to another pool."""

    def gang_claims(self, key: str, workers: Sequence[WorkerPod]) -> dict[str, str] | None:
        """The claim ids of a gang's Ready workers by pod name, or `None` while a needed claim is missing."""

    def end_gang_attempt(self, key: str, end: AttemptEnd) -> None: ...


class QueueBackend(TaskOwner, Protocol):
    """A queue's part in each step, in the order in which `service` calls the methods."""

    def follow(self, changes: CacheChanges, *, full_plan: bool) -> None: ...

    def apply(self, event: DemandEvent, at: float, cause: Cause) -> None: ...

    def handle(self, request: Request) -> ReplyBody | None:
        """Answer an authorized request. `None` leaves a long poll waiting, and lets an event be published."""

    def follow_worker(self, worker: str, worker_pod: WorkerPod | None) -> None:
        """Update the tasks of a worker that has changed, or is lost or gone, within the turn `FOLLOW`."""

    def expire(self, now: Now) -> None: ...

    def settle(self, changes: CacheChanges) -> None:
        """Act on all that has changed in this step."""

    def amend(self, report: DemandReport) -> None:
        """Add what only this queue knows to a report that was built from the task records."""

    def deadlines(self) -> Sequence[float | None]: ...


@dataclass
class Backends:
    _cache: Cache
    _records: Mapping[str, TaskRecord]

    def connect(self, own: QueueBackend, external: QueueBackend, own_tasks: Container[str]) -> None:
        """The back ends are made of parts that call back through this object, so they are added last."""
        self.all = (own, external)
        self._own = own
        self._external = external
        self._own_tasks = own_tasks

    def of_tenant(self, tenant: str) -> QueueBackend:
        return self._own if self._cache.policy.uses_sublets_queue(tenant) else self._external

    def of_task(self, key: str) -> QueueBackend:
        """An open task stays in the queue that accepted it, even if its tenant switches queues."""
        if (task := self._records.get(key)) is not None and task.is_open:
            return self._own if key in self._own_tasks else self._external
        return self.of_tenant(tenant_of(key))

    def of_event(self, event: DemandEvent) -> QueueBackend:
        if isinstance(event, QueueDepth):
            return self._external
        return self.of_task(key_of(event.tenant, event.task))

    def of_request(self, request: Request) -> QueueBackend:
        body, tenant = request.question, request.tenant
        if isinstance(body, requests.PublishEvent) and isinstance(body.event, TaskSubmitted):
            return self.of_task(key_of(tenant, body.event.task))
        is_of_attempt = isinstance(body, _ABOUT_AN_ATTEMPT) and key_of(tenant, body.task) in self._own_tasks
        return self._own if is_of_attempt else self.of_tenant(tenant)
