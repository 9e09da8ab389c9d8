"""Where a pool stands: what it has, and why it has no more."""

from sublet.api.units import format_quantity
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.failures import quote
from sublet.controllers.framework.messages.scaler import PoolSummary
from sublet.controllers.framework.resources import ONE
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.scheduling import shares
from sublet.controllers.scaler.sizes import fits, minus


def standing_of(
    pool: PoolInfo, room: GridState, cache: Cache, monitor: HealthMonitor, obstacle: OperatorWarning | None
) -> PoolSummary:
    wanted = pool.needed if pool.paused else shares.wanted(pool)
    reason, message = obstacle or _why(pool, wanted, cache, monitor)
    if reason in ("ShareReached", "AwaitingShare", "NoRoom"):
        message += _beyond_reservation(pool, room)
    return PoolSummary(
        workers=pool.replicas,
        busy=pool.busy,
        wanted=wanted,
        share=pool.share,
        noticed=len(pool.noticed),
        held=dict(zip(room.axes, pool.held, strict=True)),
        capacity=dict(zip(room.axes, room.grid.size, strict=True)),
        satisfied=reason in ("HasAllItWants", "NoStartEvents"),
        reason=reason,
        message=message,
        failure=monitor.failure_of(pool.key)
        or (cache.refusal_of(pool.key) if reason == "PodRefused" else None),
    )


def why_late(
    pool: PoolInfo, cache: Cache, monitor: HealthMonitor, obstacle: OperatorWarning | None
) -> OperatorWarning:
    """Why a pool still waits for reserved room."""
    if obstacle is not None and obstacle.reason != "NoStartEvents":
        return obstacle
    reason, message = _why(pool, shares.wanted(pool), cache, monitor)
    if reason in ("HasAllItWants", "MaxReplicas"):
        reason, message = (
            "Pending",
            "Its pods have not been bound to nodes, or a task with a placement waits.",
        )
    if cache.events_hidden and pool.claims:
        message += " An open Kafka transaction hides events, which adds up to one more grace."
    return OperatorWarning(reason, f"Pool {pool.key}: {message[0].lower()}{message[1:]}")


def _why(pool: PoolInfo, wanted: int, cache: Cache, monitor: HealthMonitor) -> tuple[str, str]:
    tenant = pool.tenant
    if pool.paused:
        return "Paused", "The pool or its grid is paused."
    pending = (worker_pod.pod.failure for key in pool.unbound if (worker_pod := cache.worker_pods.get(key)))
    if failure := next(filter(None, pending), None):
        return "Unschedulable", f"A pod waits for a node. {quote(failure)}"
    if (
        pool.replicas == pool.spec.max_replicas
        and pool.open_tasks > pool.replicas * pool.spec.worker.concurrency
    ):
        return "MaxReplicas", "The pool is at its maxReplicas."
    if pool.replicas >= wanted:
        return "HasAllItWants", "The pool has the workers that its tasks need."
    if pool.claims:
        return (
            "Reclaiming",
            f"Reserved room is being taken back for {len(pool.claims)} more.{_cause_of_delay(pool, monitor)}",
        )
    if pool.loans:
        return (
            "AwaitingShare",
            f"Room for {len(pool.loans)} more comes as others' workers finish their tasks.",
        )
    if not fits(pool.size, minus(tenant.due.limit, tenant.used)):
        return "BorrowLimit", "Another worker would pass the tenant's borrowLimit."
    if pool.replicas >= pool.share:
        return "ShareReached", "The pool has its share, and no other room is free."
    return "NoRoom", "The pool is below its share, but no node has room that it can get."


def _beyond_reservation(pool: PoolInfo, room: GridState) -> str:
    for resource, need, reserved in zip(room.axes, pool.size, pool.tenant.terms.reserved, strict=True):
        if reserved and need > reserved:
            one, most = (format_quantity(resource, amount / ONE) for amount in (need, reserved))
            return f" A pod requests {one} {resource}, and only {most} is reserved, so it can only borrow."
    return ""


def _cause_of_delay(pool: PoolInfo, monitor: HealthMonitor) -> str:
    """What makes a reclaim take longer than one grace."""
    victims = (worker for node in {each.node for each in pool.claims} for worker in node.workers.values())
    claims = (worker.claim for worker in victims if worker.claim and worker.claim.pool == pool.key)
    if any(claim.budget_wait_s is not None for claim in claims):
        return " A disruption budget adds a second grace."
    if not monitor.health_of(pool.key).record.proven and len(pool.claims) + pool.replicas > 1:
        return " Its template has never had a Ready pod, so one pod is tried first."
    return ""
