"""Summarizes a pool for its status: what it has, and why it has no more."""

from sublet.api.units import format_quantity
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.failures import quote
from sublet.controllers.framework.messages.scaler import PoolSummary
from sublet.controllers.framework.resources import ONE
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor


def summary_of(
    pool: PoolInfo, state: GridState, cache: Cache, monitor: HealthMonitor, obstacle: OperatorWarning | None
) -> PoolSummary:
    wanted = pool.sizing.needed if pool.paused else pool.wanted_workers()
    reason, message = obstacle or _why_no_more(pool, wanted, cache, monitor)
    can_only_borrow = reason in ("ShareReached", "AwaitingShare", "NoRoom")
    if can_only_borrow and (oversized := pool.tenant.quota.oversized_request(pool.size)):
        resource, *amounts = oversized
        one, most = (format_quantity(resource, amount / ONE) for amount in amounts)
        message += f" A pod requests {one} {resource}, and only {most} is reserved, so it can only borrow."
    refusal = cache.refusal_of(pool.key) if reason == "PodRefused" else None
    return PoolSummary(
        workers=pool.workers.replicas,
        busy=pool.workers.busy,
        wanted=wanted,
        share=pool.sizing.share,
        noticed=len(pool.workers.noticed),
        held=dict(zip(state.axes, pool.workers.held, strict=True)),
        capacity=dict(zip(state.axes, state.capacity.size, strict=True)),
        satisfied=reason in ("HasAllItWants", "NoStartEvents"),
        reason=reason,
        message=message,
        failure=monitor.failure_of(pool.key) or refusal,
    )


def why_late(
    pool: PoolInfo, cache: Cache, monitor: HealthMonitor, obstacle: OperatorWarning | None
) -> OperatorWarning:
    """Why a pool still waits for reserved capacity."""
    if obstacle is not None and obstacle.reason != "NoStartEvents":
        return obstacle
    reason, message = _why_no_more(pool, pool.wanted_workers(), cache, monitor)
    if reason in ("HasAllItWants", "MaxReplicas"):
        reason = "Pending"
        message = "Its pods have not been bound to nodes, or a task with a placement waits."
    if cache.events_hidden and pool.claims:
        message += " An open Kafka transaction hides events, which adds up to one more grace."
    return OperatorWarning(reason, f"Pool {pool.key}: {message[0].lower()}{message[1:]}")


def _why_no_more(pool: PoolInfo, wanted: int, cache: Cache, monitor: HealthMonitor) -> tuple[str, str]:
    replicas = pool.workers.replicas
    if pool.paused:
        return "Paused", "The pool or its grid is paused."
    pending = (seen.pod.failure for key in pool.workers.unbound if (seen := cache.worker_pods.get(key)))
    if failure := next(filter(None, pending), None):
        return "Unschedulable", f"A pod waits for a node. {quote(failure)}"
    if (
        replicas == pool.spec.max_replicas
        and pool.demand.open_tasks > replicas * pool.spec.worker.concurrency
    ):
        return "MaxReplicas", "The pool is at its maxReplicas."
    if replicas >= wanted:
        return "HasAllItWants", "The pool has the workers that its tasks need."
    if pool.claims:
        delay = _cause_of_delay(pool, monitor)
        return "Reclaiming", f"Reserved room is being taken back for {len(pool.claims)} more.{delay}"
    if loans := len(pool.loans):
        return "AwaitingShare", f"Room for {loans} more comes as others' workers finish their tasks."
    if pool.tenant.quota.is_at_limit(pool.size):
        return "BorrowLimit", "Another worker would pass the tenant's borrowLimit."
    if replicas >= pool.sizing.share:
        return "ShareReached", "The pool has its share, and no other room is free."
    return "NoRoom", "The pool is below its share, but no node has room that it can get."


def _cause_of_delay(pool: PoolInfo, monitor: HealthMonitor) -> str:
    """What makes a reclaim take longer than one grace."""
    victims = (worker for node in {each.node for each in pool.claims} for worker in node.workers.values())
    claims = (worker.claim for worker in victims if worker.claim and worker.claim.pool == pool.key)
    if any(claim.budget_wait_s is not None for claim in claims):
        return " A disruption budget adds a second grace."
    if not monitor.health_of(pool.key).record.proven and len(pool.claims) + pool.workers.replicas > 1:
        return " Its template has never had a Ready pod, so one pod is tried first."
    return ""
