"""Builds Kubernetes Events, so that `kubectl describe` shows notices, evictions, failures and delays."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sublet.api.units import to_datetime
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import PostEvent
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.departures import CapacityClaim, stage_of
from sublet.controllers.framework.messages.observer import WorkerPod, object_key
from sublet.controllers.framework.messages.warmer import describe_rejection

_SUMMARIES = {
    "NoticeServed": (
        "Workers given notice for {claimant}: {count}.",
        "Workers of Tenant {victim} given notice: {count}.",
    ),
    "Evicted": ("Workers evicted for {claimant}: {count}.", "Workers of Tenant {victim} evicted: {count}."),
}

OVERLOADS = {
    "NodeOverloaded": "is over its high mark",
    "ProdOverloaded": "is over its high mark for prod pods",
}


class _ClaimWording(NamedTuple):
    claimant: str
    cause: str
    claimant_reasons: dict[str, str] | None = None


_WORDING = {
    "Reclaim": _ClaimWording(
        "Tenant {}",
        "Tenant {} takes back its reserved room",
        {"NoticeServed": "Reclaiming", "Evicted": "Reclaimed"},
    ),
    "Hold": _ClaimWording(
        "a hold of Tenant {}",
        "Tenant {} needs this node for a hold",
        {"NoticeServed": "Draining", "Evicted": "Drained"},
    ),
    "Rollout": _ClaimWording("a rollout", "A rollout replaces this worker"),
    **{why: _ClaimWording("a move off a hot node", f"This node {state}") for why, state in OVERLOADS.items()},
}


def kubernetes_events(changes: CacheChanges, cache: Cache) -> Iterator[PostEvent]:
    if changes.rejections:
        yield from _for_rejections(changes, cache)
    if changes.departures or changes.worker_pods:
        yield from _for_departures(changes, cache)
    if changes.pool_summaries or changes.reservations:
        yield from _for_failures(changes, cache)
    if changes.validations:
        yield from _for_overrides(changes, cache)


def _for_overrides(changes: CacheChanges, cache: Cache) -> Iterator[PostEvent]:
    for key, before in changes.validations.items():
        validation = cache.validations.get(key)
        if validation and validation.override and not (before and before.override == validation.override):
            kind, _, name = key.split("/")
            yield PostEvent(
                kind, "", name, validation.uid, "OverriddenByCores", validation.override, warning=True
            )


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


def _for_rejections(changes: CacheChanges, cache: Cache) -> Iterator[PostEvent]:
    for uid, before in changes.rejections.items():
        if before is None and (pod := cache.rejections.get(uid)):
            message = describe_rejection(pod, cache.nodes.get(pod.node))
            yield PostEvent("Pod", pod.namespace, pod.name, uid, "OutOfPodSlots", message, warning=True)


def _for_departures(changes: CacheChanges, cache: Cache) -> Iterator[PostEvent]:
    """Each Event goes on the pod, and a summary goes on the pools of the victim and the claimant."""
    totals: Counter[tuple[str, str, str, str]] = Counter()
    for reason, worker_pod, claim in (*_notices(changes, cache), *_evictions(changes, cache)):
        totals[reason, worker_pod.pool, claim.pool, claim.reason] += 1
        message = _WORDING[claim.reason].cause.format(tenant_of(claim.pool))
        if reason == "NoticeServed":
            deadline = to_datetime(claim.deadline)
            message += f": finish by {deadline:%Y-%m-%d %H:%M:%S} UTC or be evicted"
        pod = worker_pod.pod
        yield PostEvent("Pod", pod.namespace, pod.name, pod.uid, reason, f"{message}.", warning=True)
    for (reason, victim, claimant, why), count in totals.items():
        wording = _WORDING[why]
        to_victim, to_claimant = (
            words.format(
                victim=tenant_of(victim), claimant=wording.claimant.format(tenant_of(claimant)), count=count
            )
            for words in _SUMMARIES[reason]
        )
        yield from _for_pool(victim, cache, reason, to_victim)
        if wording.claimant_reasons:
            yield from _for_pool(
                claimant, cache, wording.claimant_reasons[reason], to_claimant, warning=False
            )


def _notices(changes: CacheChanges, cache: Cache) -> Iterator[tuple[str, WorkerPod, CapacityClaim]]:
    for key, before in changes.departures.items():
        departure, worker_pod = cache.departures.get(key), cache.worker_pods.get(key)
        is_new = stage_of(departure).has_notice and not (before and before.claim)
        if is_new and worker_pod and departure and departure.claim:
            yield "NoticeServed", worker_pod, departure.claim


def _evictions(changes: CacheChanges, cache: Cache) -> Iterator[tuple[str, WorkerPod, CapacityClaim]]:
    """A budget may refuse an eviction, so report one only once its pod is terminating or deleted."""
    for key, before in changes.worker_pods.items():
        if before is None or before.pod.killed_at is not None:
            continue
        worker_pod = cache.worker_pods.get(key)
        departure = cache.departures.get(key) or changes.departures.get(key)
        has_ended = worker_pod is None or worker_pod.pod.killed_at is not None
        if has_ended and departure and departure.claim and departure.reason == "Evicted":
            yield "Evicted", before, departure.claim


def _for_pool(
    pool_key: str, cache: Cache, reason: str, message: str, *, warning: bool = True
) -> Iterator[PostEvent]:
    """Put an Event on the Pool and its Tenant, or on the pool's target if the policy is a file."""
    if (pool := cache.policy.pool_keyed.get(pool_key)) is None:
        return
    if not cache.validations:
        yield PostEvent(
            pool.target_kind, pool.metadata.namespace, name_of(pool.target), None, reason, message, warning
        )
    objects = ("Pool", pool.metadata.namespace, pool.name), ("Tenant", "", pool.spec.tenant)
    for kind, namespace, name in objects:
        if validation := cache.validations.get(object_key(kind, namespace, name)):
            yield PostEvent(kind, namespace, name, validation.uid, reason, message, warning)
