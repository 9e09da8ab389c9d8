"""Kubernetes Events, so that `kubectl describe` tells of a notice, an eviction or a rejection."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sublet.cluster.port import PostEvent
from sublet.contract.units import to_datetime
from sublet.frame.messages import Departure, object_key
from sublet.frame.roster import Changes, Roster, name_of, tenant_of
from sublet.frame.warming import account_of

_WORDS = {
    "NoticeServed": (
        "Workers given notice for {claimant}: {count}.",
        "Workers of Tenant {victim} given notice: {count}.",
    ),
    "Evicted": (
        "Workers evicted for {claimant}: {count}.",
        "Workers of Tenant {victim} evicted: {count}.",
    ),
}

OVERLOADS = {
    "NodeOverloaded": "is over its high mark",
    "ProdOverloaded": "is over its high mark for prod pods",
}


class _Motive(NamedTuple):
    whom: str
    deed: str
    claimant_hears: dict[str, str] | None = None


_MOTIVES = {
    "Reclaim": _Motive(
        "Tenant {}",
        "Tenant {} takes back its reserved room",
        {"NoticeServed": "Reclaiming", "Evicted": "Reclaimed"},
    ),
    "Hold": _Motive(
        "a hold of Tenant {}",
        "Tenant {} needs this node for a hold",
        {"NoticeServed": "Draining", "Evicted": "Drained"},
    ),
    **{why: _Motive("a move off a hot node", f"This node {state}") for why, state in OVERLOADS.items()},
}


def bulletins(changes: Changes, roster: Roster) -> Iterator[PostEvent]:
    if changes.rejections:
        yield from _of_rejections(changes, roster)
    if changes.departures:
        yield from _of_departures(changes, roster)


def _of_rejections(changes: Changes, roster: Roster) -> Iterator[PostEvent]:
    for uid, before in changes.rejections.items():
        if before is None and (pod := roster.rejections.get(uid)):
            message = account_of(pod, roster.nodes.get(pod.node))
            yield PostEvent("Pod", pod.namespace, pod.name, uid, "OutOfPodSlots", message, warning=True)


def _of_departures(changes: Changes, roster: Roster) -> Iterator[PostEvent]:
    """Both victim and claimant are told."""
    totals: Counter[tuple[str, str, str, str]] = Counter()
    for key, before in changes.departures.items():
        departure, member = roster.departures.get(key), roster.members.get(key)
        if (
            not (member and departure and (claim := departure.claim))
            or (reason := _news(before, departure)) is None
        ):
            continue
        totals[reason, member.pool, claim.pool, claim.reason] += 1
        message = _MOTIVES[claim.reason].deed.format(tenant_of(claim.pool))
        if reason == "NoticeServed":
            deadline = to_datetime(claim.since + claim.grace_s)
            message += f": finish by {deadline:%Y-%m-%d %H:%M:%S} UTC or be evicted"
        yield PostEvent(
            "Pod", member.pod.namespace, member.pod.name, member.pod.uid, reason, f"{message}.", warning=True
        )
    for (reason, victim, claimant, why), count in totals.items():
        motive = _MOTIVES[why]
        to_victim, to_claimant = (
            words.format(
                victim=tenant_of(victim), claimant=motive.whom.format(tenant_of(claimant)), count=count
            )
            for words in _WORDS[reason]
        )
        yield from _about(victim, roster, reason, to_victim, warning=True)
        if motive.claimant_hears:
            yield from _about(claimant, roster, motive.claimant_hears[reason], to_claimant)


def _news(before: Departure | None, now: Departure) -> str | None:
    if now.reason == "Evicted":
        return None if before and before.reason == "Evicted" else "Evicted"
    return "NoticeServed" if now.stage in ("noticed", "displaced") and not (before and before.claim) else None


def _about(
    pool_key: str, roster: Roster, reason: str, message: str, *, warning: bool = False
) -> Iterator[PostEvent]:
    """On the Pool and its Tenant, or on the pool's target where the policy is a file."""
    if (pool := roster.policy.pool_keyed.get(pool_key)) is None:
        return
    if not roster.verdicts:
        yield PostEvent(
            pool.target_kind, pool.metadata.namespace, name_of(pool.target), None, reason, message, warning
        )
    for kind, namespace, name in (
        ("Pool", pool.metadata.namespace, pool.name),
        ("Tenant", "", pool.spec.tenant),
    ):
        if verdict := roster.verdicts.get(object_key(kind, namespace, name)):
            yield PostEvent(kind, namespace, name, verdict.uid, reason, message, warning)
