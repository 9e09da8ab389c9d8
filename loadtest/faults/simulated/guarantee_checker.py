"""Checks that tenants get their reserved cores in time, and that no eviction is in vain.

It looks at the simulated cluster's pods, and not at what Sublet reports about them.
"""

import asyncio
import math
from collections import defaultdict

from loadtest.faults.simulated import mistakes
from loadtest.faults.simulated.injector import FaultInjector
from loadtest.faults.simulated.own_pods import tenant_of
from loadtest.faults.simulated.scenario import GRID, KILL_AFTER_S
from loadtest.faults.simulated.world import POD_START_S, World
from loadtest.stack.virtual_time import START, clock
from sublet.api.events import REMOVED_AS_IDLE, Eviction
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.controller import STALE_AFTER_S
from sublet.controllers.framework.resources import ONE

_CHECK_EVERY_S = 1
_RECOVERY_S = 15
"""The time after the last fault for the services to get leaders and current input."""
_OVERDUE_AFTER_S = 60
"""How long past the grace and `killAfter` Sublet may take to report a reservation as overdue."""
_SLACK_S = 8
"""Allows for a budget's refusal, and for the polling of the applications, the services and this check."""


def _is_like_a_worker(pod: Pod) -> bool:
    return pod.requests["cpu"] == ONE and pod.profile is not None and not pod.profile.gang_size


class GuaranteeChecker:
    def __init__(self, world: World, injector: FaultInjector, made: mistakes.Mistakes) -> None:
        self._world = world
        self._injector = injector
        self._mistakes = made
        self.breaches: list[str] = []
        self._lifetimes: dict[str, tuple[float, float]] = {}
        """By name, when each pod was created and when it was deleted."""
        self._starts: defaultdict[str, dict[tuple[str, bool], float]] = defaultdict(dict)
        """By tenant, when each pod first became Ready (`True`), or first failed on its node (`False`)."""
        self._lacking_since: dict[str, tuple[float, int]] = {}
        """By tenant, since when it has lacked a reserved worker, and how many it had then."""
        self._unexplained_since: dict[str, float] = {}

    async def follow_pods(self) -> None:
        async with self._world.plane.watch() as deltas:
            async for delta in deltas:
                for key, pod in delta.pods.items():
                    created, deleted = self._lifetimes.get(name := key.partition("/")[2], (clock(), math.inf))
                    is_deleted = pod is None or pod.killed_at is not None
                    self._lifetimes[name] = created, min(deleted, clock()) if is_deleted else deleted
                    if pod and pod.deployment and pod.node and (pod.ready or pod.failure):
                        self._starts[pod.deployment].setdefault((name, pod.ready), clock())

    async def follow_waits(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            if clock() >= self._injector.ended_at + _RECOVERY_S:
                workers = [pod for pod in self._world.tenants_pods() if pod.node and not pod.failure]
                for tenant in self._world.reserved:
                    self._check_wait(tenant, [pod for pod in workers if tenant_of(pod) == tenant])

    def check_evictions(self) -> None:
        """Check that each eviction's claimant could use the cores, allowing for delayed input."""
        for _, envelope in self._world.history:
            if isinstance(event := envelope.event, Eviction) and event.reason != REMOVED_AS_IDLE:
                latest = envelope.time + self._injector.skew_s
                known_by = envelope.time - self._injector.skew_s - STALE_AFTER_S
                created, deleted = self._lifetimes.get(event.claimant_pod or "", (math.inf, math.inf))
                if created > latest or deleted < known_by:
                    why = f"the pod {event.claimant_pod}, which does not exist"
                    self._report(f"{event.worker} is evicted for {why}.", envelope.time)
                if self._was_failing(event.claimant_pool or "", known_by, latest):
                    why = f"{event.claimant}, which cannot get a pod Ready"
                    self._report(f"{event.worker} is evicted for {why}.", envelope.time)

    def _was_failing(self, tenant: str, known_by: float, latest: float) -> bool:
        starts = self._starts[tenant]
        readies = [at for (_, is_ready), at in starts.items() if is_ready and at <= latest]
        since = max(readies, default=-math.inf)
        failures = sum(not is_ready and since < at < known_by for (_, is_ready), at in starts.items())
        return failures >= (2 if readies else 1)

    def _check_wait(self, tenant: str, workers: list[Pod]) -> None:
        world, now, reservation = self._world, clock(), self._world.reservations.get(tenant)
        reserved: float = world.reserved[tenant]
        if reservation and ((mistakes.FOREIGN, GRID) in self._mistakes.made or world.overbooked):
            reserved = min(reserved, reservation.in_force.get("cpu", 0))
        grown = self._mistakes.grown.get(tenant, 1)
        cores = sum(pod.requests["cpu"] for pod in workers) / ONE + grown
        # Sublet cannot read what a tenant wants while that tenant's own transaction hides it.
        is_unheard = tenant in world.paused or tenant in self._injector.lags.blocked
        own = [pod for pod in world.jobs.pods() if tenant_of(pod) == tenant and pod.killed_at is None]
        # A larger pod or a gang may be first in the queue, and the auditor judges the waits of those.
        is_mixed = any(not _is_like_a_worker(pod) for pod in own if not pod.node or pod.failure)
        wanted = world.applications.wanted(tenant) + len(own)
        if len(workers) >= wanted or cores > reserved or is_unheard or is_mixed:
            self._lacking_since.pop(tenant, None)
            self._unexplained_since.pop(tenant, None)
            return
        if tenant not in self._lacking_since or len(workers) != self._lacking_since[tenant][1]:
            self._lacking_since[tenant], self._unexplained_since[tenant] = (now, len(workers)), now
        if reservation and reservation.overdue_pool:
            self._unexplained_since[tenant] = now
        if self._is_exempt(tenant):
            self._lacking_since[tenant] = now, len(workers)
        grace_s, rest_s = world.scenario.grace_s, KILL_AFTER_S + _SLACK_S
        if (unexplained_s := now - self._unexplained_since[tenant]) > grace_s + rest_s + _OVERDUE_AFTER_S:
            self._report(
                f"{tenant} has lacked a reserved worker for {unexplained_s:.0f} s, and is not told why.", now
            )
        graces = 2 if any(kind == mistakes.BUDGET for kind, _ in self._mistakes.made) else 1
        if (waited_s := now - self._lacking_since[tenant][0]) > graces * grace_s + rest_s + 2 * POD_START_S:
            self._report(f"{tenant} has waited {waited_s:.0f} s for its reserved cores.", now)

    def _is_exempt(self, tenant: str) -> bool:
        """A wait is excused if the tenant's own pods are broken, or if no eviction could free a node."""
        made, pods = self._mistakes.made, self._world.cluster.pods.values()
        return (
            GRID in self._world.paused
            or any((kind, tenant) in made for kind in mistakes.BROKEN_PODS)
            or any(kind in (mistakes.GROWS, mistakes.FOREIGN) for kind, _ in made)
            or any(pod.killed_at is not None for pod in pods)
        )

    def _report(self, breach: str, time: float) -> None:
        self.breaches.append(f"At {time - START:.2f} s, {breach}")
