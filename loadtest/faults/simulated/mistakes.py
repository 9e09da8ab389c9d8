"""Injects the mistakes that teams make. Each is corrected after a while, and counts only if it mattered."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from random import Random

from loadtest.faults.simulated.own_pods import tenant_of
from loadtest.faults.simulated.scenario import GRID
from loadtest.faults.simulated.world import ONE_CORE, World
from loadtest.stack.faulty_cluster.admission import quota_refusal
from loadtest.stack.virtual_time import START, clock, until
from sublet.api.events import Notice
from sublet.controllers.framework.cluster import BlockingBudget, Failure, Pod
from sublet.controllers.framework.constraints import Requirement
from sublet.controllers.framework.resources import ONE
from sublet.controllers.scaler.quota.seniority import TOGETHER_S

NOT_CREATED, NOT_SCHEDULED, NOT_PULLED = "pod not created", "pod not scheduled", "image not pulled"
CRASHES, NEVER_READY, GROWS = "pod crash-loops", "pod never Ready", "pod grows at admission"
FOREIGN, OVERBOOKED, BUDGET = "foreign pod", "overbooking", "disruption budget"
POOL_PAUSED, GRID_PAUSED = "paused pool", "paused grid"
BROKEN_PODS = (NOT_CREATED, NOT_SCHEDULED, NOT_PULLED, CRASHES, NEVER_READY)
MISTAKES = (*BROKEN_PODS, GROWS, FOREIGN, OVERBOOKED, BUDGET, POOL_PAUSED, GRID_PAUSED)

_OF_OWN_PODS_TOO = (NOT_SCHEDULED, NOT_PULLED)
_START_FAILURES = {
    NOT_PULLED: Failure("ImagePullBackOff", 'Back-off pulling image "worker:lastest"'),
    CRASHES: Failure("CrashLoopBackOff", "Error: exit code 1"),
}


class Mistakes:
    def __init__(self, world: World, random: Random, fault_counts: Counter[str], log: list[str]) -> None:
        self._world = world
        self._random = random
        self._fault_counts = fault_counts
        self._log = log
        self.made = set[tuple[str, str]]()
        """The kind and the tenant of each mistake so far, whether or not it has been corrected."""
        self.active = set[tuple[str, str]]()
        self.grown: dict[str, float] = {}
        """By tenant, the cores that admission has at some time given its pods."""
        self._counted = set[tuple[str, str]]()
        self._quota = random.randint(0, 2)
        self._grown_cpu = random.choice((1.5, 2))
        cluster = world.cluster
        cluster.admission = self._admit
        cluster.scheduling_failure = self._schedule
        cluster.start_failure = self._start
        cluster.becomes_ready = lambda pod: not self._affects(NEVER_READY, pod)

    async def make(self) -> None:
        """Make a few random mistakes, and return once all are corrected. The first tenant is the borrower."""
        borrower, *claimants = self._world.reserved
        anyone = [borrower, *claimants, *claimants]
        choices: list[tuple[str, list[str], Callable[[str, float], Awaitable[None]]]] = [
            *((kind, anyone, self._wait) for kind in BROKEN_PODS),
            (GROWS, anyone, self._grow),
            (FOREIGN, [GRID], self._add_foreign_pods),
            (BUDGET, [borrower, *anyone[:2]], self._protect),
            (POOL_PAUSED, [borrower, *anyone[:2]], self._pause),
            (GRID_PAUSED, [GRID], self._pause),
            *[(OVERBOOKED, anyone, self._overbook)] * (not self._world.scenario.declares_capacity),
        ]

        async def later(kind: str, tenant: str, act: Callable[[str, float], Awaitable[None]]) -> None:
            await asyncio.sleep(self._random.choice((0, self._random.uniform(3, 40))))
            with self._recorded(kind, tenant):
                await act(tenant, self._random.uniform(20, 170))

        async with asyncio.TaskGroup() as tasks:
            for kind, tenants, act in self._random.sample(choices, self._random.randint(1, 3)):
                tasks.create_task(later(kind, self._random.choice(tenants), act))

    @contextmanager
    def _recorded(self, kind: str, tenant: str) -> Iterator[None]:
        self._log.append(f"{clock() - START:7.2f} s  {kind}  begins for {tenant}")
        self.made.add((kind, tenant))
        self.active.add((kind, tenant))
        yield
        self.active.remove((kind, tenant))
        self._log.append(f"{clock() - START:7.2f} s  {kind}  is corrected for {tenant}")

    def _affects(self, kind: str, pod: Pod) -> bool:
        if (kind, tenant_of(pod) if kind in _OF_OWN_PODS_TOO else pod.deployment) not in self.active:
            return False
        self._count(kind, pod.name)
        return True

    def _count(self, kind: str, name: str) -> None:
        if (kind, name) not in self._counted:
            self._counted.add((kind, name))
            self._fault_counts[kind] += 1

    def _admit(self, pod: Pod) -> Pod | Failure:
        if self._affects(GROWS, pod):
            pod = replace(pod, requests=pod.requests | {"cpu": round(self._grown_cpu * ONE)})
        if (NOT_CREATED, pod.deployment) in self.active:
            own = [each for each in self._world.cluster.pods.values() if each.deployment == pod.deployment]
            if refusal := quota_refusal(pod, {"pods": self._quota * ONE}, own):
                self._count(NOT_CREATED, pod.deployment or "")
                return refusal
        return pod

    def _schedule(self, pod: Pod) -> str | None:
        return 'persistentvolumeclaim "scrach" not found' if self._affects(NOT_SCHEDULED, pod) else None

    def _start(self, pod: Pod) -> Failure | None:
        return next((failure for kind, failure in _START_FAILURES.items() if self._affects(kind, pod)), None)

    async def _wait(self, tenant: str, duration_s: float) -> None:
        await asyncio.sleep(duration_s)

    async def _grow(self, tenant: str, duration_s: float) -> None:
        self.grown[tenant] = self._grown_cpu
        await asyncio.sleep(duration_s)

    async def _add_foreign_pods(self, grid: str, duration_s: float) -> None:
        """The scheduler binds such a pod as soon as it fits, even on cores that were freed for a claimant."""
        cluster, plane = self._world.cluster, self._world.plane
        names = [f"foreign-{number}" for number in range(self._random.randint(1, 2))]
        with plane.changing() as now:
            for name in names:
                cluster.put_pod(Pod("elsewhere", name, name, ONE_CORE), now)
        await asyncio.sleep(duration_s)
        with plane.changing() as now:
            for name in names:
                if (pod := cluster.pods.get(key := f"elsewhere/{name}")) is not None:
                    if pod.node:
                        self._count(FOREIGN, name)
                    cluster.kill(key, now)

    async def _protect(self, tenant: str, duration_s: float) -> None:
        cluster, plane = self._world.cluster, self._world.plane
        with plane.changing():
            cluster.put_budget(BlockingBudget("default", tenant, (Requirement("app", "In", (tenant,)),)))
        await self._count_if_noticed(BUDGET, tenant, duration_s)
        with plane.changing():
            cluster.remove_budget(f"default/{tenant}")

    async def _pause(self, name: str, duration_s: float) -> None:
        self._world.paused.add(name)
        self._world.apply_policy()
        if name == GRID:
            self._count(GRID_PAUSED, name)
        await self._count_if_noticed(POOL_PAUSED, name, duration_s)
        self._world.paused.remove(name)
        self._world.apply_policy()

    async def _count_if_noticed(self, kind: str, tenant: str, duration_s: float) -> None:
        """A borrower's pause or budget matters only if one of its workers gets a notice meanwhile."""
        history, first = self._world.history, len(self._world.history)
        await asyncio.sleep(duration_s)
        events = (each.envelope.event for each in history[first:])
        if any(isinstance(event, Notice) and event.tenant == tenant for event in events):
            self._count(kind, tenant)

    async def _overbook(self, tenant: str, duration_s: float) -> None:
        world = self._world
        # Reservations that arrive together have equal seniority, so let Sublet see the others first.
        if not await until(lambda: len(world.reservations) == len(world.reserved), duration_s):
            return
        await asyncio.sleep(TOGETHER_S + 1)
        world.overbooked[tenant] = 500
        world.apply_policy()
        self._count(OVERBOOKED, tenant)
        await asyncio.sleep(duration_s)
        del world.overbooked[tenant]
        world.apply_policy()
