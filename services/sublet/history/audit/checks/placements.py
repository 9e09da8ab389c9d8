"""Checks that a hold has its nodes to itself and releases them, and that a gang starts with all workers."""

from collections.abc import Iterator

from sublet.api.events import HoldChanged, Notice, TaskPlaced
from sublet.api.policy import key_of
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.model import AuditModel
from sublet.history.audit.objects import AuditedWorker

RELEASE_S = 10
"""How long the reserver may delay a release while it waits to learn the reason."""


def on_hold(model: AuditModel, event: HoldChanged) -> Iterator[Suspicion]:
    def other_holders() -> list[str]:
        holds = [hold for node in event.nodes for hold, _ in _holds_on(model, node)]
        return [hold.task for hold in holds if hold.state == "granted" and hold is not event]

    if event.state != "granted":
        return
    if others := other_holders():
        yield Suspicion(Rule.HOLD, f"Task {event.task} is granted a node that task {others[0]} holds.")
    for worker in [worker for node in event.nodes for worker in model.on_node[node]]:

        def is_excused(worker: AuditedWorker = worker) -> bool:
            return worker.gone or (model.tolerance.skew_s > 0 and _is_for(worker, event))

        message = f"Task {event.task} is granted {worker.node} while {worker.name} is there."
        yield Suspicion(Rule.HOLD, message, is_excused)


def on_binding(model: AuditModel, worker: AuditedWorker, node: str) -> Iterator[Suspicion]:
    for hold, locked_at in _holds_on(model, node):
        if _is_for(worker, hold) and (hold.state == "granted" or model.tolerance.skew_s):
            continue
        # A pod that was on its way can still be bound until the taint is written.
        racing = model.time <= locked_at + model.tolerance.delay_s
        if not (worker.preexisting or (hold.state == "draining" and racing)):

            def released(hold: HoldChanged = hold) -> bool:
                return all(each.task != hold.task for each, _ in _holds_on(model, node))

            message = f"{worker.name} comes to {node}, which is locked for task {hold.task}."
            yield Suspicion(Rule.HOLD, message, released)


def on_notice(model: AuditModel, worker: AuditedWorker, event: Notice) -> Iterator[Suspicion]:
    if event.state != "served" or event.reason != "Hold":
        return
    for hold, locked_at in _holds_on(model, worker.node):
        asked = model.tasks.named(hold.tenant, hold.task).submission
        # The event that moves a hold to other nodes may follow the notice in the same instant.
        if hold.state == "draining" and hold.tenant == event.claimant and locked_at < model.time and asked:
            timeout = asked.placement.drain_timeout if asked.placement else None
            if timeout is None or model.time < locked_at + timeout - model.tolerance.delay_s:
                message = f"{worker.name} gets notice before any drainTimeout of {hold.task}."
                yield Suspicion(Rule.HOLD, message)


def on_placed(model: AuditModel, event: TaskPlaced) -> Iterator[Suspicion]:
    def gang() -> list[AuditedWorker]:
        named = (model.workers.get(key_of(event.tenant, name)) for name in set(event.workers))
        return [worker for worker in named if worker and worker.dedicated and not worker.gone]

    def is_alone() -> bool:
        hold, _ = model.holds.get(key_of(event.tenant, event.task), (None, 0))
        there = {worker.name for node in event.nodes for worker in model.on_node[node]}
        is_held = hold is not None and hold.state == "granted" and set(event.nodes) <= set(hold.nodes)
        return is_held and there <= set(event.workers)

    for worker in (workers := gang()):
        worker.gang = workers
    asked = model.tasks.named(event.tenant, event.task).submission
    if asked is None or (placement := asked.placement) is None or placement.bare:
        return
    if len(workers) != placement.count:
        message = f"Task {event.task} starts on {len(workers)} of its {placement.count} workers."
        yield Suspicion(Rule.GANG, message, lambda: len(gang()) == placement.count)
    if placement.hosts not in (None, hosts := len(set(event.nodes))):
        yield Suspicion(Rule.GANG, f"Task {event.task} needs {placement.hosts} nodes, and starts on {hosts}.")
    if placement.exclusive and not is_alone():
        yield Suspicion(Rule.HOLD, f"Task {event.task} starts without having its nodes to itself.", is_alone)


def on_time(model: AuditModel, time: float) -> Iterator[Suspicion]:
    for hold, _ in model.holds.values():
        ended_at = model.tasks.named(hold.tenant, hold.task).ended_at
        if ended_at is not None and time > ended_at + RELEASE_S + model.patience_s(hold.tenant):
            yield Suspicion(Rule.HOLD, f"Task {hold.task} has ended, and its nodes were not released.")


def _is_for(worker: AuditedWorker, hold: HoldChanged) -> bool:
    return worker.dedicated and worker.pool.tenant == hold.tenant


def _holds_on(model: AuditModel, node: str | None) -> list[tuple[HoldChanged, float]]:
    return [(hold, locked_at) for hold, locked_at in model.holds.values() if node in hold.nodes]
