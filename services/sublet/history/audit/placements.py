"""A hold has its nodes to itself and gives them back, and a gang starts whole."""

from collections.abc import Iterator

from sublet.api.events import Hold, Notice, TaskPlaced
from sublet.api.policy import key_of
from sublet.history.audit.crews import Worker
from sublet.history.audit.findings import Charge, Rule
from sublet.history.audit.picture import Picture

RELEASE_S = 10
"""A hold that seems to give way waits a moment for the news of why."""


def on_hold(picture: Picture, event: Hold) -> Iterator[Charge]:
    def rivals() -> list[str]:
        holds = [hold for node in event.nodes for hold, _ in _holds_on(picture, node)]
        return [hold.task for hold in holds if hold.state == "granted" and hold is not event]

    if event.state != "granted":
        return
    if others := rivals():
        yield Charge(Rule.HOLD, f"Task {event.task} is granted a node that task {others[0]} holds.")
    for worker in [worker for node in event.nodes for worker in picture.on_node[node]]:

        def excused(worker: Worker = worker) -> bool:
            return worker.gone or (picture.leeway.skew_s > 0 and _is_for(worker, event))

        message = f"Task {event.task} is granted {worker.node} while {worker.name} is there."
        yield Charge(Rule.HOLD, message, excused)


def on_binding(picture: Picture, worker: Worker, node: str) -> Iterator[Charge]:
    for hold, locked_at in _holds_on(picture, node):
        if _is_for(worker, hold) and (hold.state == "granted" or picture.leeway.skew_s):
            continue
        # A pod that was on its way can still be bound until the taint is written.
        racing = picture.time <= locked_at + picture.leeway.skew_s + picture.leeway.outage_s
        if not (worker.elder or (hold.state == "draining" and racing)):

            def released(hold: Hold = hold) -> bool:
                return all(each.task != hold.task for each, _ in _holds_on(picture, node))

            message = f"{worker.name} comes to {node}, which is locked for task {hold.task}."
            yield Charge(Rule.HOLD, message, released)


def on_notice(picture: Picture, worker: Worker, event: Notice) -> Iterator[Charge]:
    if event.state != "served" or event.reason != "Hold":
        return
    for hold, locked_at in _holds_on(picture, worker.node):
        asked = picture.tasks.named(hold.tenant, hold.task).asked
        # The word that a hold has moved may follow the notice, in the same instant.
        if hold.state == "draining" and hold.tenant == event.claimant and locked_at < picture.time and asked:
            timeout = asked.placement.drain_timeout if asked.placement else None
            slack_s = picture.leeway.skew_s + picture.leeway.outage_s
            if timeout is None or picture.time < locked_at + timeout - slack_s:
                yield Charge(Rule.HOLD, f"{worker.name} gets notice before any drainTimeout of {hold.task}.")


def on_placed(picture: Picture, event: TaskPlaced) -> Iterator[Charge]:
    def gang() -> list[Worker]:
        named = (picture.workers.get(key_of(event.tenant, name)) for name in set(event.workers))
        return [worker for worker in named if worker and worker.dedicated and not worker.gone]

    def is_alone() -> bool:
        hold, _ = picture.holds.get(key_of(event.tenant, event.task), (None, 0))
        there = {worker.name for node in event.nodes for worker in picture.on_node[node]}
        is_held = hold is not None and hold.state == "granted" and set(event.nodes) <= set(hold.nodes)
        return is_held and there <= set(event.workers)

    for worker in (workers := gang()):
        worker.gang = workers
    asked = picture.tasks.named(event.tenant, event.task).asked
    if asked is None or (placement := asked.placement) is None or placement.bare:
        return
    if len(workers) != placement.count:
        message = f"Task {event.task} starts on {len(workers)} of its {placement.count} workers."
        yield Charge(Rule.GANG, message, lambda: len(gang()) == placement.count)
    if placement.hosts not in (None, hosts := len(set(event.nodes))):
        yield Charge(Rule.GANG, f"Task {event.task} needs {placement.hosts} nodes, and starts on {hosts}.")
    if placement.exclusive and not is_alone():
        yield Charge(Rule.HOLD, f"Task {event.task} starts without having its nodes to itself.", is_alone)


def until(picture: Picture, time: float) -> Iterator[Charge]:
    for hold, _ in picture.holds.values():
        ended_at = picture.tasks.named(hold.tenant, hold.task).ended_at
        if ended_at is not None and time > ended_at + RELEASE_S + picture.patience_s(hold.tenant):
            yield Charge(Rule.HOLD, f"Task {hold.task} has ended, and its nodes were not released.")


def _is_for(worker: Worker, hold: Hold) -> bool:
    return worker.dedicated and worker.pool.spec.tenant == hold.tenant


def _holds_on(picture: Picture, node: str | None) -> list[tuple[Hold, float]]:
    return [(hold, locked_at) for hold, locked_at in picture.holds.values() if node in hold.nodes]
