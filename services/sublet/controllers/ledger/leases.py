"""What a worker is told of its attempt, and what its report of one means."""

from sublet.api.gateway import Lease, Refusal
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.messages.requests import FinishAttempt, RenewLease
from sublet.controllers.ledger.attempts import End
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.queue import Queue

_REPORTED = {
    "succeeded": ("Succeeded", "Its worker reports success."),
    "failed": ("Failed", "Its worker reports failure."),
    "oom": ("OutOfMemory", "It ran out of memory."),
    "evicted": ("HandedBack", "Its worker handed it back."),
}


def lease_on(key: str, worker: str, clerk: Clerk, queue: Queue) -> Lease:
    task, order = clerk.book.tasks[key], queue.orders[key]
    event = order.event
    lease = Lease(
        task=event.task,
        tenant=event.tenant,
        pool=name_of(task.pool or ""),
        attempt=task.attempt or 0,
        lease=clerk.terms_of(key).lease,
        job=event.job,
        kind=event.kind,
        key=event.key,
        timeout=event.timeout,
        payload=event.payload,
        traceparent=order.cause.traceparent,
    )
    if (entry := clerk.register.entries.get(key)) is None or entry.allocation is None:
        return lease
    index, hosts = task.workers.index(name_of(worker)), list(entry.allocation.nodes)
    return lease.model_copy(update={"index": index, "hosts": hosts, "addresses": entry.progress.addresses})


def end_of(finish: FinishAttempt) -> End:
    reason, message = _REPORTED[finish.outcome]
    return End(
        finish.outcome, reason, message, finish.peak_memory, finish.result, private_message=finish.message
    )


def lease_lost(about: RenewLease | FinishAttempt) -> Refusal:
    message = (
        f"Attempt {about.attempt} of task {about.task} is over: it was cancelled, or given to another worker."
    )
    return Refusal(reason="LeaseLost", message=message)
