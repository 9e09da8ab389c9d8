"""Answers requests to cancel, and ends the tasks of cancelled jobs in slices.

A request is answered as soon as its job is marked, so the count does not wait for the slices. Until its slice
comes, a marked task is not handed out, and any request about it ends it first.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from sublet.api.gateway import Refusal
from sublet.api.policy import key_of
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.requests import Cancelled, CancelTasks
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger import chores
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.queue.attempts import TaskAttempts
from sublet.controllers.ledger.queue.jobs import JobPools
from sublet.controllers.ledger.tasks.endings import CANCELLED
from sublet.controllers.ledger.tasks.names import unknown_task
from sublet.controllers.ledger.tasks.store import TaskStore

RECEIPTS_KEPT_S = 600
MOST_RECEIPTS = 1000
"""For each tenant. The oldest is forgotten first."""
_CHORE = "cancel"


@dataclass(frozen=True, slots=True)
class CancelReceipt:
    """The answer to a request, which a retry gets again."""

    tasks: int
    at: float


class Canceller:
    def __init__(
        self, store: Store, context: StepContext, tasks: TaskStore, attempts: TaskAttempts, jobs: JobPools
    ) -> None:
        self._context = context
        self._tasks = tasks
        self._attempts = attempts
        self._queue = attempts.queue
        self._marks = attempts.cancelled_jobs
        self._jobs = jobs
        self._sweeps: dict[str, Iterator[str]] = {}
        """By `tenant/job`, the tasks that are still to be visited."""
        self._receipts = store.table("cancel_receipts", CancelReceipt)
        self._receipts_of: defaultdict[str, OrderedDict[str, float]] = defaultdict(OrderedDict)
        for key, receipt in sorted(self._receipts.items(), key=lambda each: each[1].at):
            self._receipts_of[tenant_of(key)][key] = receipt.at

    def handle(self, request: str, tenant: str, cancel: CancelTasks) -> Cancelled | Refusal:
        if receipt := self._receipts.get(receipt_key := key_of(tenant, cancel.id or request)):
            return Cancelled(receipt.tasks)
        if cancel.task is None:
            tasks = self._marks.mark(tenant, cancel.job or "")
        elif (key := key_of(tenant, cancel.task)) in self._tasks.records:
            tasks = int(self.cancel(key))
        else:
            return unknown_task(key)
        self._receipts[receipt_key] = CancelReceipt(tasks, time := self._context.now.time)
        (receipts := self._receipts_of[tenant])[receipt_key] = time
        if len(receipts) > MOST_RECEIPTS:
            del self._receipts[receipts.popitem(last=False)[0]]
        return Cancelled(tasks)

    def cancel(self, key: str) -> bool:
        """Return whether the task was open."""
        if is_open := key in self._queue.specs:
            self._attempts.finish(key, CANCELLED)
            self._jobs.release(key)
        return is_open

    def advance(self) -> None:
        allowed = self._context.turns
        for job in list(self._marks.rows):
            while job in self._marks.rows and allowed.allows(_CHORE, tenant := tenant_of(job)):
                if (key := self._next_of(job)) is None:
                    del self._marks.rows[job]
                else:
                    is_ended = self._marks.covers(key) and self.cancel(key)
                    allowed.spend(_CHORE, tenant, 1 if is_ended else chores.GLANCE)
        too_old = self._context.now.time - RECEIPTS_KEPT_S
        for tenant, receipts in list(self._receipts_of.items()):
            while receipts and next(iter(receipts.values())) < too_old:
                del self._receipts[receipts.popitem(last=False)[0]]
            if not receipts:
                del self._receipts_of[tenant]

    def _next_of(self, job: str) -> str | None:
        """A sweep that ends is followed by another, if the job has been cancelled again meanwhile."""
        if job in self._sweeps and (key := next(self._sweeps[job], None)) is not None:
            return key
        self._sweeps.pop(job, None)
        keys = self._queue.of_job(tenant_of(job), name_of(job))
        if not self._marks.covers(next(iter(keys), "")):
            return None
        urgent = self._under_way(tenant_of(job)) if len(keys) > chores.TASKS_PER_STEP else []
        self._sweeps[job] = chain(urgent, list(keys))
        return next(self._sweeps[job])

    def _under_way(self, tenant: str) -> list[str]:
        """The tenant's tasks that hold workers or nodes. Those of a large job are ended first."""
        running = (keys for worker, keys in self._tasks.running.items() if tenant_of(worker) == tenant)
        seated = (*self._jobs.seated, *self._tasks.gangs.task_at.values())
        return [*chain.from_iterable(running), *(key for key in seated if tenant_of(key) == tenant)]
