"""Turns Celery's signals into task events. If a receiver raises, Celery logs the error and goes on."""

import atexit
import os
import socket
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Unpack

from celery import Celery, Task, signals, states
from celery.app.task import Context
from celery.app.utils import Settings
from celery.exceptions import Ignore, Reject, TimeLimitExceeded, WorkerLostError
from celery.utils.time import maybe_make_aware
from celery.worker import WorkController

from sublet.api.events import Outcome, TaskFinished, TaskStarted, TaskSubmitted
from sublet.celery.outbox import TaskEventOutbox
from sublet.celery.relay import ChildRelay
from sublet.client.options import Access

_REPLACED = "Replaced by new task"
"""Celery's only sign that `Task.replace` has passed the task's id on."""


def report(
    app: Celery, *, tenant: str, pools: Mapping[str, str] | None = None, **access: Unpack[Access]
) -> None:
    """Report the application's tasks. Call it once where `app` is created, so publishers and workers both do.

    `pools` gives the pool for each queue, and other queues are then not reported. The call also makes
    `task_acks_late` the application's default.
    """
    app.on_after_configure.connect(_default_to_late_acks, weak=False)
    if app.configured:
        _default_to_late_acks(app.conf)
    relay = ChildRelay(TaskEventOutbox(access))
    reporter = SignalReporter(app, tenant, pools, relay)
    signals.worker_init.connect(relay.open, weak=False)
    signals.worker_init.connect(reporter.note_worker, weak=False)
    signals.worker_process_init.connect(relay.join, weak=False)
    signals.after_task_publish.connect(reporter.published, weak=False)
    signals.task_prerun.connect(reporter.started, weak=False)
    signals.task_postrun.connect(reporter.returned, weak=False)
    signals.task_failure.connect(reporter.failed, weak=False)
    signals.task_revoked.connect(reporter.revoked, weak=False)
    # A prefork child leaves without running exit handlers.
    signals.worker_process_shutdown.connect(relay.flush, weak=False)
    atexit.register(relay.flush)


def _default_to_late_acks(source: Settings, **_: object) -> None:
    """Celery's own default acknowledges a task before it runs, so an eviction would lose it.

    Those defaults are the last of the maps. `add_defaults` would also override `config_from_object`.
    """
    source.maps.insert(-1, {"task_acks_late": True})


class SignalReporter:
    def __init__(self, app: Celery, tenant: str, pools: Mapping[str, str] | None, relay: ChildRelay) -> None:
        self._app = app
        self._tenant = tenant
        self._pools = pools
        self._relay = relay
        self._worker = os.environ.get("SUBLET_WORKER") or socket.gethostname()
        self._controller: WorkController | None = None
        for pool in pools.values() if pools else [None]:
            # A bad name should fail now, and not with every task.
            TaskSubmitted(tenant=tenant, task="any", pool=pool)

    def note_worker(self, sender: WorkController, **_: object) -> None:
        self._controller = sender

    def published(
        self, sender: str, headers: Mapping[str, Any], body: Any, exchange: Any, routing_key: str, **_: object
    ) -> None:
        """Report a task with an ETA at once, since no process may be running when it falls due."""
        pool = self._pool_of(getattr(exchange, "name", exchange), routing_key)
        if pool or self._pools is None:
            task = headers.get("id") or body["id"]
            eta = headers.get("eta") if "id" in headers else body.get("eta")
            # A worker reads an ETA with no zone as UTC, and so does `maybe_make_aware`.
            due = maybe_make_aware(datetime.fromisoformat(eta)) if eta else None
            self._relay.put(
                TaskSubmitted(tenant=self._tenant, task=task, pool=pool, kind=sender, not_before=due)
            )

    def started(self, task: Task, **_: object) -> None:
        if self._is_reported(task.request):
            # With `--autoscale`, the limit of Celery's pool is only its minimum.
            slots = self._controller and (self._controller.max_concurrency or self._controller.pool.limit)
            identity = self._identity(task.request.id)
            self._relay.put(TaskStarted(**identity, attempt=_attempt(task.request), concurrency=slots))

    def returned(self, task: Task, state: str | None, retval: object, **_: object) -> None:
        if self._is_reported(request := task.request):
            outcome = _outcome(state, retval)
            self._relay.put(
                TaskFinished(**self._identity(request.id), attempt=_attempt(request), outcome=outcome)
            )

    def failed(self, task_id: str, exception: BaseException, **_: object) -> None:
        """Report the end of a task whose child process was killed. This runs in the main process."""
        if isinstance(exception, WorkerLostError | TimeLimitExceeded):
            self._relay.put(TaskFinished(**self._identity(task_id), outcome="failed"))

    def revoked(self, request: Context, **_: object) -> None:
        if self._is_reported(request):
            self._relay.put(TaskFinished(**self._identity(request.id), outcome="cancelled"))

    def _identity(self, task: str) -> dict[str, Any]:
        return {"tenant": self._tenant, "task": task, "worker": self._worker}

    def _is_reported(self, request: Context) -> bool:
        route = request.delivery_info or {}
        return not request.is_eager and (
            self._pools is None or self._pool_of(route.get("exchange"), route.get("routing_key")) is not None
        )

    def _pool_of(self, exchange: str | None, routing_key: str | None) -> str | None:
        """With no exchange, the routing key is the queue's name."""
        for name, pool in (self._pools or {}).items():
            queue = self._app.amqp.queues.get(name)
            bound = queue and queue.exchange and (queue.exchange.name, queue.routing_key)
            if (exchange or "", routing_key) in (("", name), bound):
                return pool
        return None


def _attempt(request: Context) -> int | None:
    """The attempt's number, or `None` for a redelivery. Celery does not count those, so the ledger does."""
    return None if (request.delivery_info or {}).get("redelivered") else request.retries + 1


def _outcome(state: str | None, value: object) -> Outcome:
    """Map Celery's state. A task that will run again must be `evicted`: only that outcome keeps it open."""
    if isinstance(value, Reject):
        return "evicted" if value.requeue else "failed"
    if isinstance(value, Ignore):
        return "evicted" if str(value) == _REPLACED else "succeeded"
    if state == states.FAILURE:
        return "failed"
    return "succeeded" if state == states.SUCCESS else "evicted"
