"""Explains a pool for its status: what it has, and why it has no more.

A blocker is a cause that waiting will not mend, so an operator is also warned of it.
"""

from collections import Counter
from dataclasses import dataclass

from sublet.api.units import format_quantity, format_time
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.failures import quote
from sublet.controllers.framework.keys import name_of, pool_of
from sublet.controllers.framework.messages.scaler import PoolSummary
from sublet.controllers.framework.resources import ONE
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.preemption.claimable import claimable
from sublet.controllers.scaler.sizes import total
from sublet.controllers.scaler.sizing_notes import is_capped, sizing_notes

_MESSAGES = {
    "NoTarget": "there is no {pool.target_kind} {pool.target}.",
    "Released": "Deployment {pool.target} is left alone until its label sublet.dev/released is removed.",
    "NoNode": "its grid has no schedulable node, or none that suits its selectors, tolerations and volumes.",
    "TooLarge": "its worker fits none of its nodes, once what other pods use there is taken off.",
    "NoVictims": "evicting borrowed workers would not free enough for its worker on any node that suits it.",
    "NodesHeld": "nodes that it could use are being kept for a task with a placement.",
    "NoStartEvents": "no task-started names its pods, so all count as busy while a task is open.",
}
_PODS_TOO_LARGE = "some of its pods are too large for every node that suits them."


@dataclass
class PoolExplainer:
    _cache: Cache
    _monitor: HealthMonitor

    def blocker(self, pool: PoolInfo, grid: GridCache, *, unplaced: bool) -> OperatorWarning | None:
        """`unplaced` says that the pool has a claim for which no eviction would free enough."""
        whole, groups = pool.whole, [part.nodes for part in pool.whole.parts]
        lacks = whole.needed > whole.replicas
        is_confined = unplaced or (lacks and whole.replicas >= sum(nodes.max_workers for nodes in groups))
        slots_but_one = (whole.busy - whole.dedicated - 1) * pool.spec.tasks_for_a_worker
        refusal, message = self._cache.refusal_of(pool.key), None
        if not pool.has_target:
            reason = "NoTarget"
        elif self._cache.is_released(pool.key):
            reason = "Released"
        elif failure := self._monitor.failure_of(pool.key):
            reason, message = "PodFailed", f"a pod cannot run. {quote(failure)}"
        elif refusal and (whole.unbound() or whole.wanted_workers() > whole.replicas):
            reason, message = "PodRefused", f"a pod cannot be created. {quote(refusal)}"
        elif unplaced and (message := self._slow_victim(pool, grid.state)):
            reason = "Terminating"
        elif is_confined and (until := grid.nodes.avoided_by(pool)):
            reason, node = "NodeAvoided", min(until, key=until.__getitem__)
            end = format_time(until[node])
            message = f"it avoids node {node} until {end}, since a pod could not run there."
        elif lacks and not any(nodes.suitable for nodes in groups):
            reason = "NoNode"
            if flavors := " or ".join(pool.spec.flavors):
                message = f"its grid has no schedulable node of flavor {flavors} that suits its pods."
        elif grid.nodes.fits_nowhere(pool):
            reason, message = "TooLarge", None if pool.pods is None else _PODS_TOO_LARGE
        elif unplaced:
            reason, message = _why_unplaced(pool)
        elif (
            pool.demand.presumed_busy
            and not (pool.drains_blindly or pool.demand.holds)
            and slots_but_one >= pool.demand.open_tasks
        ):
            reason = "NoStartEvents"
        else:
            return None
        message = message or _MESSAGES[reason].format(pool=self._cache.pool_for(pool.key))
        return OperatorWarning(reason, f"Pool {pool_of(pool.key)}: {message}")

    def _slow_victim(self, claimant: PoolInfo, state: GridState) -> str | None:
        """Describe the first terminating pod that will free capacity, and that nothing can hurry."""
        slow = [
            (worker.killed_at, worker.key)
            for pool in state.dirty.pools
            if pool.tenant.quota.yields_to(claimant.tenant.quota, pool.size)
            for worker in pool.workers.all.values()
            if worker.killed_at is not None and (worker.stage.is_draining or worker.stage.is_stuck)
            if worker.node is not None
            and any(worker.node.name in p.nodes.suitable for p in claimant.whole.parts)
        ]
        if not slow:
            return None
        killed_at, key = min(slow)
        pod = f"{self._cache.worker_pods[key].pod.namespace}/{name_of(key)}"
        return f"it waits for pod {pod}, whose termination grace ends at {format_time(killed_at)}."

    def summary(self, pool: PoolInfo, state: GridState, blocker: OperatorWarning | None) -> PoolSummary:
        whole = pool.whole
        wanted = whole.needed if pool.paused else whole.wanted_workers()
        reason, message = blocker or self._why_no_more(pool, wanted)
        if reason == "NoRoom" and pool.tenant.name in state.budget.deferred:
            reason, message = "ScalingUp", "The pool gets its workers a few hundred at a time."
        can_only_borrow = reason in ("ShareReached", "AwaitingShare", "NoRoom")
        excesses = (pool.tenant.quota.oversized_request(part.size) for part in whole.parts)
        if can_only_borrow and (oversized := next(excesses)) and all(excesses):
            resource, *amounts = oversized
            one, most = (format_quantity(resource, amount / ONE) for amount in amounts)
            message += f" A pod requests {one} {resource}, and only {most} is reserved,"
            message += " so it can only borrow."
        refusal = self._cache.refusal_of(pool.key) if reason == "PodRefused" else None
        held = total([part.workers.held for part in whole.parts], len(state.axes))
        return PoolSummary(
            workers=whole.replicas,
            busy=whole.busy,
            wanted=wanted,
            share=whole.share,
            noticed=sum(len(part.workers.noticed) for part in whole.parts),
            held=dict(zip(state.axes, held, strict=True)),
            capacity=dict(zip(state.axes, state.capacity.size, strict=True)),
            satisfied=reason in ("HasAllItWants", "NoStartEvents"),
            reason=reason,
            message=message,
            failure=self._monitor.failure_of(pool.key) or refusal,
        )

    def why_late(self, pool: PoolInfo, blocker: OperatorWarning | None) -> OperatorWarning:
        """Why a pool still waits for reserved capacity."""
        if blocker is not None and blocker.reason != "NoStartEvents":
            return blocker
        reason, message = self._why_no_more(pool, pool.whole.wanted_workers())
        if reason in ("HasAllItWants", "MaxReplicas", "QueueLimit"):
            reason = "Pending"
            message = "Its pods have not been bound to nodes, or a task with a placement waits."
        if self._cache.events_hidden and pool.whole.claims:
            message += " An open Kafka transaction hides events, which adds up to one more grace."
        elif pool.tenant.name in self._cache.tenants_behind and pool.whole.claims:
            message += " The tenant's own events are read late, which adds up to one more grace."
        return OperatorWarning(reason, f"Pool {pool_of(pool.key)}: {message[0].lower()}{message[1:]}")

    def _why_no_more(self, pool: PoolInfo, wanted: int) -> tuple[str, str]:
        whole = pool.whole
        replicas, tasks = whole.replicas, pool.demand.open_tasks
        if pool.paused:
            return "Paused", "The pool or its grid is paused."
        pending = filter(None, (self._cache.worker_pods.get(worker.key) for worker in whole.unbound()))
        if failure := next((each.pod.failure for each in pending if each.pod.failure), None):
            return "Unschedulable", f"A pod waits for a node. {quote(failure)}"
        if replicas == pool.spec.max_replicas and tasks > replicas * pool.spec.tasks_for_a_worker:
            return "MaxReplicas", f"The pool is at its maxReplicas.{sizing_notes(pool)}"
        if replicas >= wanted and pool.demand.holds:
            least = f" Its fallbackReplicas is {pool.whole.fallback}." if pool.whole.fallback else ""
            return "HasAllItWants", f"Its queue has no current reading, so the pool keeps its workers.{least}"
        if replicas >= wanted and is_capped(pool) and tasks > replicas * pool.spec.tasks_for_a_worker:
            return "QueueLimit", f"More workers would not help.{sizing_notes(pool)}"
        if replicas >= wanted:
            return "HasAllItWants", f"The pool has the workers that its tasks need.{sizing_notes(pool)}"
        if whole.claims:
            notes = _what_is_claimed(pool) + self._cause_of_delay(pool)
            return "Reclaiming", f"Reserved room is being taken back for {whole.claims} more.{notes}"
        return _why_not_borrowing(pool)

    def _cause_of_delay(self, pool: PoolInfo) -> str:
        """What makes a reclaim take longer than one grace."""
        nodes = {claim.node for part in pool.whole.parts for claim in part.claims}
        victims = (worker for node in nodes for worker in node.workers.values())
        claims = (worker.claim for worker in victims if worker.claim and worker.claim.pool == pool.key)
        if any(claim.budget_wait_s is not None for claim in claims):
            return " A disruption budget adds a second grace."
        is_proven = self._monitor.health_of(pool.key).record.proven
        if not is_proven and pool.whole.claims + pool.whole.replicas > 1:
            return " Its template has never had a Ready pod, so one pod is tried first."
        return ""


def _why_unplaced(pool: PoolInfo) -> tuple[str, str | None]:
    """Why no eviction gives a claimant its room, with a message if that is not the reason's usual one."""
    parts = pool.whole.parts
    if node := min((node.name for part in parts for node in part.nominated_nodes), default=None):
        return (
            "WorkersMoving",
            f"it waits for reserved workers on node {node} to finish their tasks and move.",
        )
    is_held = any(len(part.nodes.open) < len(part.nodes.suitable) for part in parts)
    return "NodesHeld" if is_held else "NoVictims", None


def _why_not_borrowing(pool: PoolInfo) -> tuple[str, str]:
    whole = pool.whole
    if loans := whole.loans:
        return "AwaitingShare", f"Room for {loans} more comes as others' workers finish their tasks."
    if any(part.lends_room for part in whole.parts):
        return (
            "AwaitingShare",
            "Busy workers are in its worker's way, so the free room is lent meanwhile.",
        )
    limits = (pool.tenant.quota.limit_in_the_way(part.size) for part in _usable_parts(pool))
    if (level := next(limits)) and all(limits):
        if level is not pool.tenant.quota:
            return "BorrowLimit", f"Another worker would pass the borrowLimit of department {level.name}."
        return "BorrowLimit", "Another worker would pass the tenant's borrowLimit."
    if whole.replicas >= whole.share:
        return "ShareReached", f"The pool has its share, and no other room is free.{_whose_share(pool)}"
    return "NoRoom", "The pool is below its share, but no node has room that it can get."


def _usable_parts(pool: PoolInfo) -> list[PoolInfo]:
    return [part for part in pool.whole.parts if part.nodes.max_workers] or [pool]


def _what_is_claimed(pool: PoolInfo) -> str:
    """Sentences that name the flavors of a pool's claims, and the departments that make any of them."""
    parts, notes = [part for part in pool.whole.parts if part.claims], ""
    if flavors := " and ".join(part.flavor for part in parts if part.flavor):
        notes += f" It is on {flavors} nodes."
    if pool.tenant.parent is not None:
        claimants = claimable(pool.tenant.pools)
        levels = Counter(level for part in parts for level in claimants.get(part, [])[: len(part.claims)])
        del levels[pool.tenant.quota]
        notes += "".join(f" Department {level.name} claims it for {n}." for level, n in levels.items())
    return notes


def _whose_share(pool: PoolInfo) -> str:
    """A sentence that names the departments whose reservations cover no further worker of the pool."""
    sizes = [part.size for part in _usable_parts(pool)]
    full = [level.name for level in pool.tenant.quota.path[1:] if all(map(level.would_borrow, sizes))]
    return f" No reserved room is left for it in department {' or '.join(full)}." if full else ""
