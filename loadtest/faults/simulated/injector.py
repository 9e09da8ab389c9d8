"""Injects infrastructure faults. Each lasts a while and then ends, and counts only if it had an effect."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from random import Random
from typing import get_args

from loadtest.faults.simulated.bus_connection import SESSION_TIMEOUT_S
from loadtest.faults.simulated.lags import LAGS, Lags
from loadtest.faults.simulated.process import Effect, Moment, Process
from loadtest.faults.simulated.scenario import FAULT_WINDOW_S
from loadtest.faults.simulated.world import POD_START_S, RUNNING, Replica, World
from loadtest.stack.virtual_time import START, clock, until
from sublet.history.audit import Tolerance

SKEW_S = 3
"""The most by which two clocks differ."""
_POINTS = [(moment, effect) for moment in get_args(Moment) for effect in get_args(Effect)]
FAULTS = (
    *(f"{action} {moment} {effect}" for action in ("crash", "freeze") for moment, effect in _POINTS),
    *("leader replaced while frozen", "bus away", "API server away", "expired watch", "skewed clock"),
    *("repeated event", "late event", "reordered event", "refused eviction", "dead node"),
    *("pod never starts", "pod never dies", "policy change in a grace window"),
    *LAGS,
)
_NEVER_S, _MAX_EVENT_DELAY_S = 1e6, 8
_HOP_S = 0.01
"""The time for an event to pass through all the services."""


class FaultInjector:
    def __init__(self, world: World, random: Random, lag_random: Random) -> None:
        self._world = world
        self._random = random
        self.fault_counts = Counter[str]()
        self.log: list[str] = []
        self.background_tasks: list[asyncio.Task[None]] = []
        self.skew_s = SKEW_S if random.random() < 0.3 else 0
        self.ended_at = math.inf
        """When the last fault ended."""
        self.lags = Lags(world, lag_random, self._note)
        self._traps: dict[tuple[str, Moment, Effect], Callable[[Replica], None]] = {}

    def start(self, service: str) -> None:
        skew_s = self._random.uniform(-SKEW_S, SKEW_S) / 2 if self.skew_s else 0
        if skew_s:
            self._note("skewed clock", f"{service} by {skew_s:.1f} s")
        self._world.start(service, Process(skew_s, partial(self._check_traps, service)))

    async def inject(self) -> Tolerance:
        """Inject a random set of faults. Once all have ended, return the leeway that an audit must allow."""
        faults = [
            *[self._crash, self._freeze] * 4,
            *(self._cut_bus, self._stop_api_server, self._expire_watches, self._delay_and_repeat_events),
            *(self._refuse_evictions, self._kill_node, self._stall_starts, self._stall_exits),
            self._change_policy,
        ]

        async def later(fault: Callable[[float], Awaitable[None]]) -> None:
            await asyncio.sleep(self._random.uniform(0, FAULT_WINDOW_S * 0.7))
            await fault(self._random.uniform(2, 30))

        async with asyncio.TaskGroup() as tasks:
            for fault in self._random.sample(faults, self._random.randint(2, 8)):
                tasks.create_task(later(fault))
            tasks.create_task(self.lags.inject())
        self.ended_at = clock()
        await self.lags.linger()
        return Tolerance(
            skew_s=_HOP_S + self.skew_s,
            lag_s=_MAX_EVENT_DELAY_S if self.fault_counts["late event"] else 0,
            outage_s=clock() - START,
        )

    def _note(self, kind: str, detail: str = "") -> None:
        self.fault_counts[kind] += 1
        self.log.append(f"{clock() - START:7.2f} s  {kind}  {detail}".rstrip())

    def _check_traps(
        self, service: str, process: Process, moment: Moment, effect: Effect, decisive: bool
    ) -> None:
        if (point := (service, moment, effect)) in self._traps and self._random.random() < (
            0.5 if decisive else 0.01
        ):
            self._traps.pop(point)(
                next(replica for replica in self._world.replicas if replica.bus_connection.process is process)
            )

    async def _at_crash_point(self, action: str, strike: Callable[[Replica], None]) -> Replica | None:
        """Hit a service just before or after one of its side effects, if it reaches that point soon."""
        moment, effect = self._random.choice(_POINTS)
        service = "actuator" if effect == "call" else self._random.choice(RUNNING)
        victims: list[Replica] = []

        def trap(replica: Replica) -> None:
            self._note(f"{action} {moment} {effect}", service)
            victims.append(replica)
            strike(replica)

        self._traps[service, moment, effect] = trap
        if await until(lambda: victims, 25):
            return victims[0]
        self._traps.pop((service, moment, effect), None)
        return None

    async def _crash(self, duration_s: float) -> None:
        if replica := await self._at_crash_point("crash", self._world.kill):
            await asyncio.sleep(duration_s / 2)
            self.start(replica.service)

    async def _freeze(self, duration_s: float) -> None:
        def freeze(replica: Replica) -> None:
            replica.bus_connection.process.thaws_at = clock() + duration_s
            self.start(replica.service)

        if replica := await self._at_crash_point("freeze", freeze):
            await asyncio.sleep(duration_s)
            if duration_s > SESSION_TIMEOUT_S + 1:
                self._note("leader replaced while frozen", f"{replica.service} is back")

    async def _cut_bus(self, duration_s: float) -> None:
        replicas = self._world.replicas
        cut = self._random.sample(replicas, min(len(replicas), self._random.choice((1, len(replicas)))))
        self._note("bus away", f"for {duration_s:.0f} s from {', '.join(replica.service for replica in cut)}")
        for replica in cut:
            replica.bus_connection.is_cut = True
        await asyncio.sleep(duration_s)
        for replica in cut:
            replica.bus_connection.is_cut = False

    async def _stop_api_server(self, duration_s: float) -> None:
        self._note("API server away", f"for {duration_s:.0f} s")
        self._world.plane.is_away = True
        await asyncio.sleep(duration_s)
        self._world.plane.is_away = False

    async def _expire_watches(self, duration_s: float) -> None:
        for _ in range(3):
            self._note("expired watch")
            self._world.plane.expire_watches()
            await asyncio.sleep(duration_s / 3)

    async def _delay_and_repeat_events(self, duration_s: float) -> None:
        last_arrival = 0.0

        def delays_s() -> list[float]:
            nonlocal last_arrival
            late_s = self._random.uniform(0.1, _MAX_EVENT_DELAY_S)
            delays = self._random.choice(([0.0], [0.0, late_s], [late_s]))
            self.fault_counts["repeated event"] += len(delays) > 1
            self.fault_counts["late event"] += delays[0] > 0
            self.fault_counts["reordered event"] += clock() + delays[0] < last_arrival
            last_arrival = max(last_arrival, clock() + delays[0])
            return delays

        before, self._world.delays_s = self._world.delays_s, delays_s
        await asyncio.sleep(duration_s)
        self._world.delays_s = before

    async def _refuse_evictions(self, duration_s: float) -> None:
        cluster, plane = self._world.cluster, self._world.plane
        protected, refusals = [key for key in cluster.pods if self._random.random() < 0.7], plane.refusals
        for key in protected:
            cluster.protect(key)
        await asyncio.sleep(duration_s)
        for key in protected:
            cluster.protect(key, False)
        if plane.refusals > refusals:
            self._note("refused eviction", f"in the last {duration_s:.0f} s")

    async def _kill_node(self, duration_s: float) -> None:
        cluster, plane = self._world.cluster, self._world.plane
        node = self._random.choice(list(cluster.nodes.values()))
        self._note("dead node", f"{node.name} for {3 * duration_s:.0f} s")
        with plane.changing() as now:
            cluster.put_node(replace(node, down_since=now), now)
        await asyncio.sleep(3 * duration_s)
        with plane.changing() as now:
            # The node's pods did not survive the outage.
            cluster.remove_node(node.name, now)
            cluster.put_node(replace(node, up_since=now), now)

    async def _stall_starts(self, duration_s: float) -> None:
        cluster = self._world.cluster
        cluster.pod_start_s = _NEVER_S
        await asyncio.sleep(duration_s)
        cluster.pod_start_s = POD_START_S
        stalled = [key for key, pod in cluster.pods.items() if pod.node and not pod.ready]
        self._delete("pod never starts", stalled)

    async def _stall_exits(self, duration_s: float) -> None:
        cluster = self._world.cluster
        stuck = list(cluster.pods)
        for key in stuck:
            cluster.stick(key)
        await asyncio.sleep(duration_s)

        async def reap() -> None:
            while left := [key for key in stuck if key in cluster.pods]:
                self._delete("pod never dies", [key for key in left if cluster.pods[key].killed_at])
                await asyncio.sleep(2)

        self.background_tasks.append(self._world.tasks.create_task(reap()))

    def _delete(self, kind: str, pods: list[str]) -> None:
        """Force-delete stuck pods, as an operator eventually would."""
        with self._world.plane.changing() as now:
            for key in pods:
                if key in self._world.cluster.pods:
                    self._note(kind, f"{key} is deleted by force")
                    self._world.cluster.kill(key, now)

    async def _change_policy(self, duration_s: float) -> None:
        world = self._world
        await until(lambda: world.is_under_notice, duration_s)
        await asyncio.sleep(self._random.uniform(0, world.scenario.grace_s))
        if world.is_under_notice:
            donor, recipient = self._random.sample(list(world.reserved), 2)
            cpu = self._random.randint(1, world.reserved[donor])
            world.reserve(
                world.reserved
                | {donor: world.reserved[donor] - cpu, recipient: world.reserved[recipient] + cpu}
            )
            self._note("policy change in a grace window", str(world.reserved))
