"""A busy worker goes only after a whole grace, once, and for a claimant that needs its borrowed room."""

import math
from collections import Counter
from collections.abc import Iterator

from sublet.api.events import Eviction, Notice
from sublet.api.policy import key_of
from sublet.api.units import format_duration, format_time
from sublet.history.audit.crews import Crew, Task, Worker
from sublet.history.audit.findings import Charge, Rule
from sublet.history.audit.picture import Measure, Picture, granted, present, staying
from sublet.history.audit.terms import Requests, excess

ROUNDING_S = 0.002
"""Times are written in milliseconds."""
WRITE_OFF_S = 60
"""From when a node is down, and no longer part of the capacity, until an event says so."""
STALE_S = 10
"""How long into an outage Sublet may still act on what it knew before."""


def on_notice(picture: Picture, worker: Worker, event: Notice) -> Iterator[Charge]:
    if event.state != "served":
        return
    deadline, slack_s = event.deadline.timestamp(), picture.leeway.skew_s + ROUNDING_S
    grace_s = picture.terms.grace_s(event.tenant, event.claimant)
    if worker.notice is not None:
        # It passes to another claimant.
        if deadline < worker.notice.deadline.timestamp() - ROUNDING_S:
            yield Charge(Rule.GRACE, f"The deadline of {worker.name} is brought forward.")
    elif deadline < picture.time + grace_s - slack_s and not (
        picture.in_flux or _noticed_unseen(picture, worker, grace_s)
    ):
        given, due = format_duration(max(0, deadline - picture.time)), format_duration(grace_s)
        yield Charge(Rule.GRACE, f"The notice gives {worker.name} {given}, and the grace is {due}.")
    if event.reason == "Reclaim":
        yield from _was_borrowed(picture, worker, "gets notice")


def on_eviction(picture: Picture, worker: Worker, event: Eviction) -> Iterator[Charge]:
    name, notice, tenant = worker.name, worker.notice, worker.pool.spec.tenant
    if worker.eviction is not None:
        yield Charge(Rule.ONCE, f"{name} was already evicted, by event {worker.eviction.id}.")
    elif notice is None:
        if not _noticed_unseen(picture, worker, picture.terms.grace_s(tenant, event.claimant)):
            yield Charge(Rule.NOTICE, f"{name} is evicted, and no notice stands for it.")
    elif (deadline := notice.deadline.timestamp()) > picture.time + picture.leeway.skew_s + ROUNDING_S:
        early = format_duration(deadline - picture.time)
        yield Charge(Rule.GRACE, f"{name} is evicted {early} before its deadline, {format_time(deadline)}.")
    elif notice.claimant != event.claimant:
        yield Charge(Rule.NOTICE, f"{name} is evicted for another claimant than its notice names.")
    if event.reason == "Reclaim":
        yield from _was_borrowed(picture, worker, "is evicted")
        if lack := _lack_of_claim(picture, tenant, event.claimant):
            message = f"{name} is evicted for {event.claimant or 'nobody'}, which {lack}."
            yield Charge(Rule.CLAIMANT, message, lambda: not _lack_of_claim(picture, tenant, event.claimant))
        # A history that does not describe the victim's pod does not name the claimant's either.
        if worker.requests and (lack := _lack_of_pod(picture, event)):
            yield Charge(Rule.POD, f"{name} is evicted {lack}.", lambda: not _lack_of_pod(picture, event))


def on_removal(picture: Picture, worker: Worker) -> Iterator[Charge]:
    """Naming does no harm yet, so it may rest on old news. If the worker goes, that is judged too."""
    for task in () if worker.dedicated else _surely_run_by(picture, worker, may_be_stale=True):

        def excused(task: Task = task) -> bool:
            return _is_accounted_for(worker) or task.worker is not worker

        yield Charge(Rule.BUSY, f"Scale-in names {worker.name}, while it runs task {task.name}.", excused)


def on_ending(picture: Picture, worker: Worker) -> Iterator[Charge]:
    time, may_race = picture.time, worker.removed and picture.is_external(worker.pool.spec.tenant)
    for task in _surely_run_by(picture, worker, may_be_stale=may_race):

        def excused(task: Task = task) -> bool:
            """A Job's task is said to have ended only once its pod has, and a node's death far later."""
            was_idle = task.worker is not worker and task.cut_at < time
            is_prompt = picture.time <= time + picture.leeway.skew_s
            return worker.lost or (is_prompt and (was_idle or _is_accounted_for(worker)))

        message = f"{worker.name} goes with no eviction or recorded fault, while it runs task {task.name}."
        yield Charge(Rule.BUSY, message, excused, WRITE_OFF_S)
    if may_race and not (worker.pool.spec.drains_on_sigterm or _is_accounted_for(worker)):
        yield from _is_announced(picture, worker)


def on_late_start(worker: Worker, event: Eviction) -> Iterator[Charge]:
    """This excuses no task that Sublet must have known of."""
    worker.announced.update(event.tasks)
    if not (worker.removed or worker.elder):
        yield Charge(Rule.NOTICE, f"{worker.name} is said to have been removed as idle, and never was.")


def _is_announced(picture: Picture, worker: Worker) -> Iterator[Charge]:
    """A task that started too late to keep its worker must be named in an eviction."""
    time, tenant = picture.time, worker.pool.spec.tenant
    wait_s = WRITE_OFF_S + picture.leeway.outage_s + picture.lag_s(tenant)
    # Where events may be lost, Sublet may never hear of it.
    for task in [picture.tasks.named(tenant, name) for name in worker.tasks if wait_s < math.inf]:

        def excused(task: Task = task) -> bool:
            was_done = task.worker is not worker and task.ended_at is not None and task.cut_at < time
            return task.name in worker.announced or was_done or _is_accounted_for(worker)

        message = f"{worker.name} is removed as idle while it runs task {task.name}, which no eviction names."
        yield Charge(Rule.BUSY, message, excused, wait_s)


def _surely_run_by(picture: Picture, worker: Worker, *, may_be_stale: bool) -> list[Task]:
    """The tasks that Sublet must know of, and that nothing allows it to cut short."""
    spec = worker.pool.spec
    if spec.drains_on_sigterm or _is_accounted_for(worker):
        return []
    stale_s = min(picture.leeway.outage_s, STALE_S) if may_be_stale else 0
    known_by = picture.time - stale_s - picture.lag_s(spec.tenant)
    return [picture.tasks.named(spec.tenant, name) for name, at in worker.tasks.items() if at <= known_by]


def _is_accounted_for(worker: Worker) -> bool:
    """A gang ends with any of its workers."""
    return any(each.eviction is not None or each.lost for each in (worker, *worker.gang))


def _noticed_unseen(picture: Picture, worker: Worker, grace_s: float) -> bool:
    """Whether a notice from before the history could still stand."""
    until = picture.start + grace_s + picture.leeway.skew_s + picture.leeway.outage_s
    return worker.elder and not worker.was_noticed and picture.time <= until


def _was_borrowed(picture: Picture, worker: Worker, deed: str) -> Iterator[Charge]:
    spec, time = worker.pool.spec, picture.time
    was_kept = worker.removed and worker.out and not worker.ending and worker.eviction is None

    def held(crew: Crew) -> Counter[Requests]:
        """No event names a worker that stays after all."""
        if was_kept and crew is worker.crew and not crew.unseen:
            return staying(crew) + Counter([worker.requests])
        return granted(crew)

    def excused() -> bool:
        crossed = picture.time <= time + picture.leeway.skew_s and _may_borrow(picture, spec.tenant, held)
        return crossed or picture.node_lost_at >= time

    # A worker whose notice is SIGTERM has left its pool's count by then.
    if not spec.drains_on_sigterm and not _may_borrow(picture, spec.tenant, held):
        message = f"{worker.name} {deed}, though {spec.tenant} holds no more than it has reserved."
        yield Charge(Rule.BORROWED, message, excused, WRITE_OFF_S)


def _may_borrow(picture: Picture, tenant: str, held: Measure) -> bool:
    terms, crews = picture.terms, picture.crews_of(tenant)
    named = {name for each in terms.neighbours[tenant] for name in terms.reserved[each]}
    if not terms.reserved[tenant] or _is_unclear(picture, tenant):
        return True
    # Only a simulation is sure to have no workers but those that it names, of the sizes in the policy.
    simulated = picture.is_whole and not picture.leeway.skew_s
    if not simulated and any(
        crew.replicas is None or not (crew.requests or named <= terms.size[crew.pool.key].keys())
        for crew in crews
    ):
        return True
    if not all(crew.is_sized for crew in crews):
        return True
    # Reservations shrink with the capacity, of which only the part that is in use is proven.
    proven, booked = picture.used(terms.neighbours[tenant], present), picture.reservations.booked(tenant)
    standing, in_force = picture.reservations.standing(tenant), picture.settled_in_force(tenant) or {}
    reserved = {}
    for name in named:
        floor = standing.get(name, 0) * min(proven[name], booked[name]) // max(booked[name], 1)
        reserved[name] = max(floor, in_force.get(name, 0))
    return excess(picture.used([tenant], held), reserved) is not None


def _lack_of_claim(picture: Picture, victim: str, tenant: str | None) -> str | None:
    terms = picture.terms
    if tenant is None or tenant not in terms.neighbours[victim]:
        return "is no tenant of its grid"
    # A task from before the history may be open, and one with a placement goes ahead of workers that it has.
    if not picture.is_whole or _is_unclear(picture, tenant):
        return None
    crews, used = picture.crews_of(tenant), picture.used([tenant], staying)
    reserved = picture.settled_in_force(tenant) or terms.reserved[tenant]
    if all(excess(used + terms.size[crew.pool.key], reserved) for crew in crews):
        return "has no room in its reservation"
    may_have_work = (
        picture.tasks.open[tenant]
        or picture.time - picture.tasks.last_ended_at[tenant] < picture.lag_s(tenant)
        or any(crew.by_depth or crew.pool.spec.min_replicas for crew in crews)
    )
    return None if may_have_work else "has no open task"


def _lack_of_pod(picture: Picture, event: Eviction) -> str | None:
    """A gated pod is no worker yet, so events can show only that the named one is gone or cannot run."""
    tenant, name = event.claimant or "", event.claimant_pod
    crew = picture.crews.get(key_of(tenant, event.claimant_pool or ""))
    if crew is None or name is None:
        return f"for {tenant or 'nobody'}, and no pod of its pools is named as waiting for the room"
    known_by = picture.time - picture.leeway.skew_s - min(picture.leeway.outage_s, STALE_S)
    if (pod := picture.workers.get(key_of(tenant, name))) and pod.ending_since < known_by:
        return f"for the pod {name}, which no longer exists"
    if crew.health.failing_since(picture.time, may_have_run=not picture.is_whole) < known_by:
        return (
            f"for pool {crew.pool.name}, though no pod has been Ready since one failed ({crew.health.reason})"
        )
    return None


def _is_unclear(picture: Picture, tenant: str) -> bool:
    """Whether events cannot say what it held at the decision. A hold counts with nodes of unknown size."""
    just_resized = picture.time - picture.resized_at[tenant] < picture.leeway.skew_s
    return picture.in_flux or just_resized or bool(picture.tasks.placed[tenant]) or tenant in picture.holders
