"""The interface of the two kinds of queue, and the one place that chooses between them."""

from collections.abc import Container, Sequence
from typing import NamedTuple, Protocol

from sublet.api.envelope import Cause
from sublet.api.events import AnyTaskEvent, TaskEnded, TaskSubmitted
from sublet.api.gateway import Refusal
from sublet.api.policy import key_of
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import Uncertainty
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.endings import AttemptEnd
from sublet.controllers.ledger.tasks.record import TaskRecord, WorkerEvent
from sublet.controllers.ledger.tasks.store import TaskStore


class QueuedTask(NamedTuple):
    """What is needed to route a waiting task again."""

    submission: TaskSubmitted | None
    """`None` for an external queue's task without a placement, whose submission is not stored."""
    least_memory: int = 0


class PoolCount(NamedTuple):
    """The fields of a pool's `Demand` that depend on its queue."""

    open: int
    waiting: int
    blind: bool = False
    uncertainty: Uncertainty | None = None


class QueueBackend(Protocol):
    def submit(self, event: TaskSubmitted, at: float, cause: Cause) -> None: ...

    def progress(self, event: WorkerEvent, at: float, cause: Cause) -> None: ...

    def name_conflict(self, event: TaskSubmitted, known: TaskRecord) -> Refusal | None:
        """The refusal of a submission, if a different task holds its name."""

    def absorb_retry(self, event: TaskSubmitted, known: TaskRecord) -> bool:
        """Handle a submission as a client's retry of an earlier call, or return `False` if it is not one."""

    def queued(self, key: str) -> QueuedTask | None:
        """Describe a waiting task, or return `None` if the task can no longer change pools."""

    def may_expire(self, key: str) -> bool:
        """Whether a task that has had no event for its tenant's `taskExpiry` should end."""

    def sync(self, key: str) -> None:
        """Follow a task that another part of the ledger has ended or moved to another pool."""

    def worker_lost(self, key: str, worker: str) -> None: ...

    def count(self, pool: str) -> PoolCount: ...

    def gang_claims(self, key: str, pods: Sequence[Pod]) -> dict[str, str] | None:
        """The claim ids of a gang's Ready workers by pod name, or `None` while a needed claim is missing."""

    def gang_started(self, key: str) -> None: ...

    def end_gang_attempt(self, key: str, end: AttemptEnd) -> None: ...


class Backends:
    # The back ends use parts that call back through this object, so the controller sets these two last.
    own: QueueBackend
    external: QueueBackend

    def __init__(self, context: StepContext, tasks: TaskStore, own_tasks: Container[str]) -> None:
        self._context = context
        self._records = tasks.records
        self._own_tasks = own_tasks

    def of_tenant(self, tenant: str) -> QueueBackend:
        return self.own if self._context.cache.policy.uses_sublets_queue(tenant) else self.external

    def of_task(self, key: str) -> QueueBackend:
        """An open task stays in the queue that accepted it, even if its tenant switches queues."""
        if (task := self._records.get(key)) is not None and task.is_open:
            return self.own if key in self._own_tasks else self.external
        return self.of_tenant(tenant_of(key))

    def deliver(self, event: AnyTaskEvent, at: float, cause: Cause) -> None:
        backend = self.of_task(key := key_of(event.tenant, event.task))
        if not isinstance(event, TaskSubmitted):
            backend.progress(event, at, cause)
        elif (known := self._records.get(key)) and (refusal := backend.name_conflict(event, known)):
            ended = TaskEnded(task=event.task, tenant=event.tenant, outcome="refused", **refusal.model_dump())
            self._context.emit(ended, cause)
        else:
            backend.submit(event, at, cause)
