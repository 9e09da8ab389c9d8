"""Builds Kubernetes Events, so that `kubectl describe` shows notices, evictions, failures and delays."""

from collections import defaultdict
from collections.abc import Iterator

from sublet.api.units import to_datetime
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import PostEvent
from sublet.controllers.framework.keys import name_of, pool_of, tenant_of
from sublet.controllers.framework.messages.departures import CapacityClaim, stage_of
from sublet.controllers.framework.messages.observer import WorkerPod, object_key
from sublet.controllers.framework.messages.warmer import describe_rejection

_VERBS = {"NoticeServed": "given notice", "Evicted": "evicted"}
_CLAIMANT_REASONS = {
    "Reclaim": {"NoticeServed": "Reclaiming", "Evicted": "Reclaimed"},
    "Hold": {"NoticeServed": "Draining", "Evicted": "Drained"},
}
OVERLOADS = {
    "NodeOverloaded": "is over its high mark",
    "ProdOverloaded": "is over its high mark for prod pods",
}

_WORDING = {
    "Reclaim": ("Tenant {}", "Tenant {} takes back {room}"),
    "Hold": ("a hold of Tenant {}", "Tenant {} needs this node for a hold"),
    "Rollout": ("a rollout", "A rollout replaces this worker"),
    **{why: ("a move off a hot node", f"This node {state}") for why, state in OVERLOADS.items()},
}
"""By a claim's reason, for whom a worker goes and why."""


def kubernetes_events(changes: CacheChanges, cache: Cache) -> Iterator[PostEvent]:
    for uid, known in changes.rejections.items():
        if known is None and (pod := cache.rejections.get(uid)):
            message = describe_rejection(pod, cache.nodes.get(pod.node))
            yield PostEvent("Pod", pod.namespace, pod.name, uid, "OutOfPodSlots", message, warning=True)
    if cache.departures or changes.departures:
        yield from _for_departures(changes, cache)
    if changes.pool_summaries or changes.reservations:
        yield from _for_failures(changes, cache)
    for key, before in changes.validations.items():
        latest = cache.validations.get(key)
        if latest and latest.override and not (before and before.override == latest.override):
            kind, _, name = key.split("/")
            yield PostEvent(kind, "", name, latest.uid, "OverriddenByCores", latest.override, warning=True)


def _for_failures(changes: CacheChanges, cache: Cache) -> Iterator[PostEvent]:
    for pool, before in changes.pool_summaries.items():
        summary = cache.pool_summaries.get(pool)
        earlier_reason = before.failure.reason if before and before.failure else None
        if summary and summary.failure and summary.failure.reason != earlier_reason:
            yield from _for_pool(pool, cache, summary.failure.reason, summary.message)
    for tenant, earlier in changes.reservations.items():
        if (status := cache.reservations.get(tenant)) is None:
            continue
        if status.overdue and not (earlier and earlier.overdue):
            yield from _for_pool(status.overdue.pool, cache, "PromiseOverdue", status.overdue.message)
        validation = cache.validations.get(object_key("Tenant", "", tenant))
        is_new_reason = not (earlier and earlier.reason == status.reason)
        if validation and status.in_force != status.reserved and is_new_reason:
            yield PostEvent("Tenant", "", tenant, validation.uid, status.reason, status.message, warning=True)


def _for_departures(changes: CacheChanges, cache: Cache) -> Iterator[PostEvent]:
    """Each Event goes on the pod, and a summary goes on the pools of the victim and the claimant."""
    totals: defaultdict[tuple[str, str, str, str], int] = defaultdict(int)
    for reason, worker_pod, claim in _preemptions(changes, cache):
        totals[reason, worker_pod.pool, pool_of(claim.pool), claim.reason] += 1
        _, cause = _WORDING[claim.reason]
        message = cause.format(tenant_of(claim.pool), room=claim.room)
        if reason == "NoticeServed":
            message += f": finish by {to_datetime(claim.deadline):%Y-%m-%d %H:%M:%S} UTC or be evicted"
        pod = worker_pod.pod
        yield PostEvent("Pod", pod.namespace, pod.name, pod.uid, reason, f"{message}.", warning=True)
    for (reason, victim, claimant, why), count in totals.items():
        verb, purpose = _VERBS[reason], _WORDING[why][0].format(tenant_of(claimant))
        yield from _for_pool(victim, cache, reason, f"Workers {verb} for {purpose}: {count}.")
        if why in _CLAIMANT_REASONS:
            message = f"Workers of Tenant {tenant_of(victim)} {verb}: {count}."
            yield from _for_pool(claimant, cache, _CLAIMANT_REASONS[why][reason], message, warning=False)


def _preemptions(changes: CacheChanges, cache: Cache) -> Iterator[tuple[str, WorkerPod, CapacityClaim]]:
    for key, before in changes.departures.items():
        departure, worker_pod = cache.departures.get(key), cache.worker_pods.get(key)
        is_new = stage_of(departure).has_notice and not (before and before.claim)
        # With no grace there is nothing to warn of, and the Event would only delay the eviction.
        if is_new and worker_pod and departure and departure.claim and departure.claim.grace_s:
            yield "NoticeServed", worker_pod, departure.claim
    # A budget may refuse an eviction, so report one only once its pod is terminating or deleted.
    for key, earlier in changes.worker_pods.items():
        if earlier is None or earlier.pod.killed_at is not None:
            continue
        worker_pod = cache.worker_pods.get(key)
        departure = cache.departures.get(key) or changes.departures.get(key)
        has_ended = worker_pod is None or worker_pod.pod.killed_at is not None
        if has_ended and departure and departure.claim and departure.reason == "Evicted":
            yield "Evicted", earlier, departure.claim


def _for_pool(
    pool_key: str, cache: Cache, reason: str, message: str, *, warning: bool = True
) -> Iterator[PostEvent]:
    """Put an Event on the Pool and its Tenant, or on the pool's target if the policy is a file."""
    if (pool := cache.policy.pool_keyed.get(pool_key)) is None:
        return
    if not (cache.validations or pool.spec.selector):
        target = name_of(pool.target)
        yield PostEvent(pool.target_kind, pool.metadata.namespace, target, None, reason, message, warning)
    objects = ("Pool", pool.metadata.namespace, pool.name), ("Tenant", "", pool.spec.tenant)
    for kind, namespace, name in objects:
        if validation := cache.validations.get(object_key(kind, namespace, name)):
            yield PostEvent(kind, namespace, name, validation.uid, reason, message, warning)
