"""Checks preemption.

A busy worker may be evicted only once, only after its whole grace period, and only if it uses borrowed
capacity that a claimant needs.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

from sublet.api.events import Eviction, Notice
from sublet.api.policy import key_of
from sublet.api.units import format_duration, format_time
from sublet.history.audit.borrowing import Workers, is_surely_borrowed, may_be_borrowed
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.model import AuditModel, Measure, granted, present, staying
from sublet.history.audit.objects import AuditedPool, AuditedTask, AuditedWorker
from sublet.history.audit.quotas import CountedPod

ROUNDING_S = 0.002
"""Times are written in milliseconds."""
WRITE_OFF_S = 60
"""How long it may take from a node's failure, which lowers the capacity, until an event reports it."""
STALE_S = 10
"""How long into an outage Sublet may still act on what it knew before."""


def on_notice(model: AuditModel, worker: AuditedWorker, event: Notice) -> Iterator[Suspicion]:
    if event.state != "served":
        return
    deadline = event.deadline.timestamp()
    slack_s = model.tolerance.skew_s + ROUNDING_S
    grace_s = model.quotas.grace_s(event.tenant, event.claimant)
    if worker.notice is not None:
        # The notice passes to another claimant. One with a shorter grace has its own promise to be kept.
        is_new_notice = (
            event.claimant != worker.notice.claimant and deadline >= model.time + grace_s - slack_s
        )
        if deadline < worker.notice.deadline.timestamp() - ROUNDING_S and not is_new_notice:
            yield Suspicion(Rule.GRACE, f"The deadline of {worker.name} is brought forward.")
    elif deadline < model.time + grace_s - slack_s and not (
        model.is_policy_changing
        or _may_have_earlier_notice(model, worker, grace_s)
        or _joins_its_gang(worker, event)
    ):
        given = format_duration(max(0, deadline - model.time))
        due = format_duration(grace_s)
        yield Suspicion(Rule.GRACE, f"The notice gives {worker.name} {given}, and the grace is {due}.")
    if _takes_only_borrowers(event):
        yield from _check_borrowed(model, worker, event, "gets notice")


def on_eviction(model: AuditModel, worker: AuditedWorker, event: Eviction) -> Iterator[Suspicion]:
    name = worker.name
    notice = worker.notice
    tenant = worker.pool.tenant
    if worker.eviction is not None:
        yield Suspicion(Rule.ONCE, f"{name} was already evicted, by event {worker.eviction.id}.")
    elif notice is None:
        if not _may_have_earlier_notice(model, worker, model.quotas.grace_s(tenant, event.claimant)):
            yield Suspicion(Rule.NOTICE, f"{name} is evicted, and no notice stands for it.")
    elif (deadline := notice.deadline.timestamp()) > model.time + model.tolerance.skew_s + ROUNDING_S:
        early = format_duration(deadline - model.time)
        message = f"{name} is evicted {early} before its deadline, {format_time(deadline)}."
        yield Suspicion(Rule.GRACE, message)
    elif notice.claimant != event.claimant:
        yield Suspicion(Rule.NOTICE, f"{name} is evicted for another claimant than its notice names.")
    if _takes_only_borrowers(event):
        yield from _check_borrowed(model, worker, event, "is evicted")
    if event.reason == "Reclaim":
        if lack := _lack_of_claim(model, tenant, event):
            message = f"{name} is evicted for {event.claimant or 'nobody'}, which {lack}."
            yield Suspicion(Rule.CLAIMANT, message, lambda: not _lack_of_claim(model, tenant, event))
        # A history that does not describe the victim's pod does not name the claimant's either.
        if worker.requests and (lack := _lack_of_pod(model, event)):
            yield Suspicion(Rule.POD, f"{name} is evicted {lack}.", lambda: not _lack_of_pod(model, event))


def on_removal(model: AuditModel, worker: AuditedWorker) -> Iterator[Suspicion]:
    """Check a worker that a scale-down names, which may rest on stale data. `on_ending` checks its end."""
    for task in () if worker.dedicated else _known_tasks(model, worker, may_be_stale=True):

        def is_excused(task: AuditedTask = task) -> bool:
            return _is_accounted_for(worker) or task.worker is not worker

        message = f"Scale-in names {worker.name}, while it runs task {task.name}."
        yield Suspicion(Rule.BUSY, message, is_excused)


def on_removal_by_readings(model: AuditModel, worker: AuditedWorker, reason: str) -> Iterator[Suspicion]:
    """Check a worker that a scale-down names against what the readings of its queue have said."""
    pool = worker.pool
    if worker.ending or worker.failure or pool.spec.drains_on_sigterm or _is_accounted_for(worker):
        return
    known_by = model.time - min(model.tolerance.outage_s, STALE_S) - model.lag_s(pool.tenant)
    if pool.named_busy.get(worker.name, math.inf) < known_by:
        message = f"Scale-in names {worker.name}, while its queue says that it is busy."
        yield Suspicion(Rule.BUSY, message, lambda: worker.name not in pool.named_busy)
    elif reason == "Idle" and pool.failing_since < known_by:
        message = f"{worker.name} is removed as idle, while its queue cannot be read."
        yield Suspicion(Rule.BUSY, message, lambda: pool.failing_since == math.inf)


def on_ending(model: AuditModel, worker: AuditedWorker) -> Iterator[Suspicion]:
    """Check that a worker whose pod terminates loses no task without an eviction or a recorded fault."""
    if worker.pool.pods:
        return  # A tenant may delete its own pod, and events do not say who has.
    time = model.time
    may_race = worker.removed and model.is_external(worker.pool.tenant)
    for task in _known_tasks(model, worker, may_be_stale=may_race):

        def is_excused(task: AuditedTask = task) -> bool:
            """A Job's task is reported as ended only after its pod, and a lost node far later."""
            was_idle = task.worker is not worker and task.evicted_at < time
            is_prompt = model.time <= time + model.tolerance.skew_s
            return worker.lost or (is_prompt and (was_idle or _is_accounted_for(worker)))

        message = f"{worker.name} goes with no eviction or recorded fault, while it runs task {task.name}."
        yield Suspicion(Rule.BUSY, message, is_excused, WRITE_OFF_S)
    if may_race and not (worker.pool.spec.drains_on_sigterm or _is_accounted_for(worker)):
        yield from _check_announced(model, worker)


def on_late_start(worker: AuditedWorker, event: Eviction) -> Iterator[Suspicion]:
    """Check a report that a worker removed as idle had a task. It excuses no task that Sublet knew of."""
    worker.announced.update(event.tasks)
    if not (worker.removed or worker.preexisting):
        yield Suspicion(Rule.NOTICE, f"{worker.name} is said to have been removed as idle, and never was.")


def _check_announced(model: AuditModel, worker: AuditedWorker) -> Iterator[Suspicion]:
    """A task that started too late to keep its worker must be named in an eviction."""
    time = model.time
    tenant = worker.pool.tenant
    wait_s = WRITE_OFF_S + model.tolerance.outage_s + model.lag_s(tenant)
    # If events may be lost, Sublet may never learn of the task.
    for task in [model.tasks.named(tenant, name) for name in worker.tasks if wait_s < math.inf]:

        def is_excused(task: AuditedTask = task) -> bool:
            was_done = task.worker is not worker and task.ended_at is not None and task.evicted_at < time
            return task.name in worker.announced or was_done or _is_accounted_for(worker)

        message = f"{worker.name} is removed as idle while it runs task {task.name}, which no eviction names."
        yield Suspicion(Rule.BUSY, message, is_excused, wait_s)


def _known_tasks(model: AuditModel, worker: AuditedWorker, *, may_be_stale: bool) -> list[AuditedTask]:
    """The worker's tasks that Sublet must have known of, and had no right to interrupt."""
    spec = worker.pool.spec
    if spec.drains_on_sigterm or _is_accounted_for(worker):
        return []
    stale_s = min(model.tolerance.outage_s, STALE_S) if may_be_stale else 0
    known_by = model.time - stale_s - model.lag_s(spec.tenant)
    return [model.tasks.named(spec.tenant, name) for name, at in worker.tasks.items() if at <= known_by]


def _is_accounted_for(worker: AuditedWorker) -> bool:
    """Whether an eviction or a lost node explains the worker's end. A gang ends with any of its workers."""
    return any(each.eviction is not None or each.lost for each in (worker, *worker.gang))


def _may_have_earlier_notice(model: AuditModel, worker: AuditedWorker, grace_s: float) -> bool:
    """Whether a notice that was served before the history began could still be in force."""
    until = model.start + grace_s + model.tolerance.delay_s
    return worker.preexisting and not worker.was_noticed and model.time <= until


def _joins_its_gang(worker: AuditedWorker, event: Notice) -> bool:
    """An own pod that was admitted after its gang got notice has the gang's deadline."""
    earlier = (each for each in worker.gang if each.pod and each.noticed_at <= worker.known_since)
    return any(each.notice and each.notice.deadline == event.deadline for each in earlier)


def _takes_only_borrowers(event: Notice | Eviction) -> bool:
    """A hold may take any worker of its own tenant."""
    return event.reason == "Reclaim" or (event.reason == "Hold" and event.claimant != event.tenant)


def _check_borrowed(
    model: AuditModel, worker: AuditedWorker, event: Notice | Eviction, action: str
) -> Iterator[Suspicion]:
    spec = worker.pool.spec
    time = model.time
    was_kept = worker.removed and worker.is_departing and not worker.ending and worker.eviction is None

    def held(pool: AuditedPool, flavor: str | None) -> Counter[CountedPod]:
        """Count the worker too if its removal was cancelled, since no event reports that."""
        if was_kept and pool is worker.pool and not pool.unseen:
            return staying(pool) + Counter([worker.shape])
        return granted(pool, flavor)

    def covering_level() -> str | None:
        # Pods that no event has named yet may be of any flavor.
        flavors = [None, *(each.name for each in worker.pool.grid.flavors)]
        for level in model.quotas.levels_apart(spec.tenant, event.claimant):
            if not any(may_borrow(model, level, worker, partial(held, flavor=each)) for each in flavors):
                return level
        return None

    def is_excused() -> bool:
        # A department's room may be passing from one of its workers, which is leaving, to a bigger one.
        is_passing = isinstance(event, Notice) and level != spec.tenant
        slack_s = model.tolerance.skew_s + worker.pool.grid.kill_after * is_passing
        was_reordered = model.time <= time + slack_s and not covering_level()
        return was_reordered or model.node_lost_at >= time

    if event.department in model.quotas.path[spec.tenant] and not model.is_policy_changing:
        message = f"{worker.name} {action} for the reservation of {event.department}, its own department."
        yield Suspicion(Rule.BORROWED, message)
    # A worker whose notice is SIGTERM has left its pool's count by then.
    if not spec.drains_on_sigterm and (level := covering_level()):
        message = f"{worker.name} {action}, though it is inside the reservation of {level}."
        yield Suspicion(Rule.BORROWED, message, is_excused, WRITE_OFF_S)


def may_borrow(model: AuditModel, level: str, worker: AuditedWorker, held: Measure) -> bool:
    quotas = model.quotas
    pools = model.pools_of(*quotas.subtree[level])
    named = quotas.named[level]
    if _is_usage_unknown(model, level) or not all(pool.is_sized for pool in pools):
        return True
    # Only a simulation is sure to have no workers but those that it names, of the sizes in the policy.
    simulated = model.is_complete and not model.tolerance.skew_s
    if not simulated and any(
        pool.replicas is None or not (pool.requests or named <= quotas.size[pool.key].keys())
        for pool in pools
    ):
        return True
    # Reservations shrink with the capacity. Events prove only the part of the capacity that is in use.
    proven = model.used(quotas.neighbours[level], present)
    booked = model.reservations.booked(level)
    in_force = model.settled_in_force(level) or {}
    reserved = {}
    accepted = model.reservations.accepted(level)
    for name, amount in accepted.items():
        floor = amount * min(proven[name], booked[name]) // max(booked[name], 1)
        reserved[name] = max(floor, in_force.get(name, 0))
    workers = model.held(level, held) + _claimed_below(model, level)
    # Less of one resource also covers less of what its workers take of another, which leaves more for others.
    size = model.size_of(worker)
    bounds = [reserved, *({**accepted, name: reserved[name]} for name in reserved if reserved != accepted)]
    return any(may_be_borrowed(size, workers, quotas.readings(level, each)) for each in bounds)


def _claimed_below(model: AuditModel, department: str) -> Workers:
    """The wanted workers that a reservation below the department covers.

    Room that passes from one of its teams to another stays in the department's usage meanwhile.
    """
    claimed: Workers = []
    for pool in model.pools_of(*model.quotas.subtree[department]):
        path = model.quotas.path[pool.tenant]
        below = [(model.held(each, granted), model.covered(each)) for each in path[: path.index(department)]]
        for size in model.sizes(pool):
            count = 0
            while (pool.may_want_more or count < pool.wanted - pool.granted) and not all(
                is_surely_borrowed(size, [*held, (size, count + 1)], reserved) for held, reserved in below
            ):
                count += 1
            claimed += [(size, count)] if count else []
    return claimed


def _lack_of_claim(model: AuditModel, victim: str, event: Eviction) -> str | None:
    """Say why the claimant had no right to preempt a worker of the tenant `victim`, if it had none."""
    quotas = model.quotas
    tenant = event.claimant
    if tenant is None or tenant not in quotas.neighbours[victim]:
        return "is no tenant of its grid"
    level = event.department or tenant
    if level not in quotas.path[tenant]:
        return None if model.is_policy_changing else f"is not in the department {level}"
    # A task from before the history may be open. And a gang is served ahead of its tenant's other workers.
    if not model.is_complete or _is_usage_unknown(model, level):
        return None
    pools = model.pools_of(tenant)
    held = model.held(level, staying)
    reserved = quotas.readings(level, model.settled_in_force(level) or quotas.reserved[level])
    # A pool's template may have changed since its newest pod, but never to less than the policy says.
    sizes = [
        quotas.size_of(pool.key, CountedPod(requests, flavor))
        for pool in pools
        for requests in (pool.pods.sizes if pool.pods else ((), pool.requests))
        for flavor in quotas.flavors[pool.key]
    ]
    are_sized = all(pool.is_sized for pool in pools)
    if sizes and are_sized and all(is_surely_borrowed(size, [*held, (size, 1)], reserved) for size in sizes):
        return f"has no room in {f'the reservation of {level}' if event.department else 'its reservation'}"
    may_have_work = (
        model.tasks.open[tenant]
        or model.time - model.tasks.last_ended_at[tenant] < model.lag_s(tenant)
        or any(pool.may_want_more or pool.spec.min_replicas for pool in pools)
    )
    return None if may_have_work else "has no open task"


def _lack_of_pod(model: AuditModel, event: Eviction) -> str | None:
    """A gated pod is no worker yet, so events can show only that the named one is gone or cannot run."""
    tenant = event.claimant or ""
    name = event.claimant_pod
    pool = model.pools.get(key_of(tenant, event.claimant_pool or ""))
    if pool is None or name is None:
        return f"for {tenant or 'nobody'}, and no pod of its pools is named as waiting for the room"
    known_by = model.time - model.tolerance.skew_s - min(model.tolerance.outage_s, STALE_S)
    if not pool.pods and (pod := model.workers.get(key_of(tenant, name))) and pod.ending_since < known_by:
        return f"for the pod {name}, which no longer exists"
    waiting = pool.pods.waiting.get(name) if pool.pods else None
    ended_at = task.ended_at if pool.pods and (task := model.tasks.all.get(key_of(tenant, name))) else None
    if ended_at is not None and ended_at < known_by:
        return f"for the pod {name}, which no longer exists"
    health = waiting.pod_set.health if waiting else pool.health
    if (waiting or not pool.pods) and health.failing_since(
        model.time, may_have_run=not model.is_complete
    ) < known_by:
        return f"for pool {pool.name}, though no pod has been Ready since one failed ({health.reason})"
    return None


def _is_usage_unknown(model: AuditModel, level: str) -> bool:
    """Whether events cannot show the level's usage at the decision. A held node's size is unknown too."""
    tenants = model.quotas.subtree[level]
    just_resized = any(model.time - model.resized_at[each] < model.tolerance.skew_s for each in tenants)
    has_hold = any(hold.tenant in tenants for hold, _ in model.holds.values())
    has_gang = any(model.tasks.placed[each] for each in tenants)
    return model.is_policy_changing or just_resized or has_hold or has_gang
