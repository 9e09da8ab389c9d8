"""Explains the pod sets of a Pool that has a selector: why pods wait, and what the Pool has in all."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sublet.api.units import format_quantity, to_datetime
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.keys import name_of, pool_of
from sublet.controllers.framework.messages.scaler import PodWait, PoolSummary
from sublet.controllers.framework.resources import ONE
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PodQueue, PoolInfo, TenantInfo
from sublet.controllers.scaler.preemption.unpreemptible import is_contested
from sublet.controllers.scaler.sizes import Size, fits

_TENANTS_NAMED = 3
_MAKE_PREEMPTIBLE = (
    'If it can bear an eviction, create it with the annotation sublet.dev/preemptible: "true".'
)


@dataclass
class PodWaitExplainer:
    """Lasts for one plan. Its messages hold no counts, since each change is written to every waiting pod."""

    _cache: Cache
    _grid: GridCache

    def why_waiting(self, pool: PoolInfo, pods: PodQueue, summary: PoolSummary) -> PodWait | None:
        seats = len(pool.whole.empty_seats())
        if len(pods.gated) <= seats:
            return None
        if hopeless := self.why_never(pool):
            return PodWait(*hopeless, is_hopeless=True)
        tenant, name = pool.tenant.name, name_of(pool_of(pool.key))
        if pool.paused:
            return PodWait("Paused", f"Pool {name} or its grid is paused.")
        if pods.in_gangs:
            return PodWait("GangWaiting", "The pod waits until all the pods of its gang exist and have room.")
        if pods.limit == "BehindGang":
            return PodWait(pods.limit, f"An earlier gang of Pool {name} gets the room first.")
        if pods.limit == "MaxReplicas":
            return PodWait(pods.limit, f"Pool {name} runs as many pods as its maxReplicas allows.")
        if pods.limit:
            taken = f"other such pods and the minimums of its Pools have the reservation of Tenant {tenant}"
            return PodWait(pods.limit, f"The pod is not preemptible, and {taken}. {_MAKE_PREEMPTIBLE}")
        if pool.whole.claims:
            return PodWait("Reclaiming", self.what_is_reclaimed(pool))
        if summary.reason in ("ShareReached", "AwaitingShare", "NoRoom", "ScalingUp", "HasAllItWants"):
            uses = f"The reservation of Tenant {tenant} has no room left for the pod, so it waits to borrow."
            return PodWait("AwaitingShare", f"{uses} {self._who_has_the_room(pool)}".rstrip())
        cause = summary.message.removeprefix(f"Pool {pool_of(pool.key)}: ")
        return PodWait(summary.reason, f"{cause[0].upper()}{cause[1:]}")

    def why_never(self, pool: PoolInfo) -> tuple[str, str] | None:
        state, parts, quota = self._grid.state, pool.whole.parts, pool.tenant.quota
        grid, requests = f"Grid {self._grid.policy.name}", self._requests(pool)
        if not self._grid.elastic and (resource := self._grid.flavors.unoffered_to(pool)):
            return "NoNode", f"The pod requests {resource}, and no node of {grid} has any."
        if not any(part.nodes.suitable for part in parts):
            return (
                "NoNode",
                f"No schedulable node of {grid} suits the pod's selectors, tolerations and volumes.",
            )
        if not any(part.nodes.max_workers for part in parts):
            return "TooLarge", f"The pod requests {requests}, which no node that suits it could hold."
        if not any(fits(part.size, state.capacity.size) for part in parts):
            return "TooLarge", f"The pod requests {requests}, which is more than the capacity of {grid}."
        for level in quota.path:
            if all(level.passes_limit(part.size, part.size) for part in parts):
                return (
                    "BorrowLimit",
                    f"The pod requests {requests}, which passes the borrowLimit of {level.name}.",
                )
        is_guarded = not pool.is_preemptible and is_contested(pool, state)
        if is_guarded and not any(quota.room_by_name(part.size, state.nothing) for part in parts):
            reserved = f"which the reservation of Tenant {quota.name} does not cover"
            return (
                "NotPreemptible",
                f"The pod is not preemptible and requests {requests}, {reserved}. {_MAKE_PREEMPTIBLE}",
            )
        return None

    def _requests(self, pool: PoolInfo) -> str:
        amounts = sorted(self._cache.requests_of(pool.key).items())
        named = [f"{format_quantity(name, n / ONE)} {name}" for name, n in amounts if n and name != "pods"]
        return " and ".join(named) or "a pod slot"

    def what_is_reclaimed(self, pool: PoolInfo) -> str:
        noticed = (worker for each in self._grid.state.dirty.pools for worker in each.workers.noticed)
        claims = [
            (w.claim.deadline, w.pool.tenant.name) for w in noticed if w.claim and w.claim.pool == pool.key
        ]
        if not claims:
            return "Its reserved room is free as soon as other pods have terminated."
        borrowers = _tenants(sorted({name for _, name in claims}))
        deadline = f"{to_datetime(min(claims)[0]):%Y-%m-%d %H:%M:%S} UTC"
        return f"Its reserved room is lent to {borrowers}. The first notice runs out at {deadline}."

    def _who_has_the_room(self, pool: PoolInfo) -> str:
        state = self._grid.state
        lacking = [axis for axis, need in enumerate(pool.size) if need > state.capacity.free[axis]]
        axis = max(
            lacking or range(len(pool.size)), key=lambda axis: _part(pool.size, state.capacity.size, axis)
        )
        if axis not in self._largest_users:
            users = (team for team in state.tenants if team.pools and team.quota.used[axis])
            self._largest_users[axis] = heapq.nlargest(_TENANTS_NAMED, users, lambda t: t.quota.used[axis])
        names = sorted(team.name for team in self._largest_users[axis])
        return f"The grid's {state.axes[axis]} is mostly with {_tenants(names)}." if names else ""

    @cached_property
    def _largest_users(self) -> dict[int, list[TenantInfo]]:
        return {}


def _part(size: Size, capacity: Size, axis: int) -> float:
    return size[axis] / (capacity[axis] or 1)


def _tenants(names: Sequence[str]) -> str:
    *others, last = [*names[:_TENANTS_NAMED], *["others"] * (len(names) > _TENANTS_NAMED)]
    return f"Tenants {', '.join(others)} and {last}" if others else f"Tenant {last}"


def summary_of_sets(
    sets: Sequence[tuple[PodQueue, PoolSummary, PodWait | None]], capacity: dict[str, int]
) -> PoolSummary:
    """A Pool gives the reason of its first waiting pod."""
    summaries, held = [summary for _, summary, _ in sets], Counter(dict.fromkeys(capacity, 0))
    for each in summaries:
        held.update(each.held)
    waits = [(pods.gated[0], wait) for pods, _, wait in sets if wait]
    wait = (
        min(waits, key=lambda each: each[0])[1]
        if waits
        else PodWait("HasAllItWants", "No pod waits for room.")
    )
    failing = next((each for each in summaries if each.failure), None)
    return PoolSummary(
        workers=sum(each.workers for each in summaries),
        busy=sum(each.busy for each in summaries),
        wanted=sum(len(pods.gated) + len(pods.admitted) for pods, _, _ in sets),
        share=sum(each.share for each in summaries),
        noticed=sum(each.noticed for each in summaries),
        held=dict(held),
        capacity=capacity,
        satisfied=not (waits or failing),
        reason=(failing or wait).reason,
        message=(failing or wait).message,
        failure=failing.failure if failing else None,
    )
