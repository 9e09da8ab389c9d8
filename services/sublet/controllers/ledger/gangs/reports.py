"""What the scaler and the actuator are told of tasks with a placement."""

from dataclasses import replace

from sublet.api.policy import key_of
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.gangs import Gang, GangAllocation
from sublet.controllers.framework.messages.ledger import DemandReport, JobTask
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.jobs import assignment_of
from sublet.controllers.ledger.queue import Queue
from sublet.controllers.workloads import kind_of


def add_gangs(report: DemandReport, clerk: Clerk, queue: Queue) -> None:
    register = clerk.register
    keys, allocations = register.changed | queue.rested, register.moved
    register.changed, queue.rested, register.moved = {}, {}, []
    if report.full:
        keys = dict.fromkeys(register.entries)
        allocations = [(key, entry.allocation) for key, entry in register.entries.items() if entry.allocation]
    report.gangs = {key: _gang(key, clerk, queue) for key in keys}
    for key, allocation in allocations:
        report.job_tasks |= _assignments(key, allocation, clerk, queue)


def _gang(key: str, clerk: Clerk, queue: Queue) -> Gang | None:
    entry, ticket = clerk.register.entries.get(key), queue.tickets.get(key)
    backs_off = ticket is not None and ticket.not_before > clerk.now.watermark
    return entry.gang if entry and (entry.allocation or not backs_off) else None


def _assignments(
    key: str, allocation: GangAllocation, clerk: Clerk, queue: Queue
) -> dict[str, JobTask | None]:
    seats = [key_of(tenant_of(key), seat) for seat in allocation.seats]
    pool = clerk.cache.policy.pool_keyed.get(allocation.gang.pool)
    if pool and not kind_of(pool.spec).one_task_per_pod:
        return {}
    if not (pool and allocation.id in clerk.register.task_at and key in queue.orders):
        return dict.fromkeys(seats)
    whole = assignment_of(clerk.book.tasks[key], queue.orders[key])
    return {seat: replace(whole, index=index, hosts=allocation.nodes) for index, seat in enumerate(seats)}
