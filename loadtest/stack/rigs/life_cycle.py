"""Takes a pool with one source from zero workers up, down and to zero, and checks that no message is lost.

The queue and its consumers are real. All of Sublet's services run in this process, on the memory bus and the
embedded cluster, and each pod's consumer is a task that stops on the pod's SIGTERM.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from loadtest.stack.documents import document
from loadtest.stack.faulty_cluster.embedded import ExtendedEmbeddedCluster
from loadtest.stack.waiting import until
from sublet.adapters.bus.memory import MemoryBus
from sublet.adapters.cluster.embedded import EmbeddedCluster
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.api.events import QueueDepth
from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Partition
from sublet.controllers.wiring import SERVICES
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.topics import Topics, ensure_topics
from sublet.simulation.cluster_setup import populate_cluster

WORKERS = 3
MESSAGES = 9
_PATIENCE_S = 40


@dataclass
class Work:
    """The messages that the consumers have taken. Each is held until it is released."""

    held: dict[str, list[str]] = field(default_factory=dict)
    """By pod."""
    released: set[str] = field(default_factory=set)
    done: set[str] = field(default_factory=set)


@dataclass
class Pod:
    name: str
    _work: Work
    is_stopping: bool = False
    """Whether the pod has had its SIGTERM."""

    async def work(self, body: str) -> None:
        """Process one message. As a real worker does, a pod that is stopping finishes what it has."""
        work = self._work
        work.held.setdefault(self.name, []).append(body)
        await until(lambda: body in work.released or self.is_stopping, math.inf)
        work.held[self.name].remove(body)
        work.done.add(body)


Consume = Callable[[Pod], Awaitable[object]]


class TaskKubelet:
    """Runs a consumer for each ready pod, and removes a terminating pod once its consumer has returned."""

    def __init__(self, cluster: EmbeddedCluster, consume: Consume, work: Work) -> None:
        self.running: dict[str, Pod] = {}
        self.signalled_while_busy: list[str] = []
        self._cluster, self._consume, self._work = cluster, consume, work
        cluster.simulated.linger = lambda pod: math.inf if pod.name in self.running else 0

    async def run(self) -> None:
        async with self._cluster.watch() as deltas, asyncio.TaskGroup() as consumers:
            async for delta in deltas:
                for key in delta.pods:
                    name, seen = key.partition("/")[2], self._cluster.simulated.pods.get(key)
                    if pod := self.running.get(name):
                        assert seen, f"{name} was killed before its consumer had stopped."
                        if seen.killed_at is not None and not pod.is_stopping:
                            pod.is_stopping = True
                            self.signalled_while_busy += [name] if self._work.held.get(name) else []
                    elif seen and seen.ready and seen.killed_at is None:
                        self.running[name] = Pod(name, self._work)
                        consumers.create_task(self._run_pod(key, self.running[name]))

    async def _run_pod(self, key: str, pod: Pod) -> None:
        await self._consume(pod)
        assert pod.is_stopping, f"The consumer of {pod.name} returned without a SIGTERM."
        del self.running[pod.name]
        with self._cluster.changing() as now:
            self._cluster.simulated.kill(key, now)


async def life_cycle(
    source: Mapping[str, Any],
    put: Callable[[list[str]], Awaitable[object]],
    consume: Consume,
    secret: Mapping[str, str] | None = None,
    *,
    knows_busy: bool = False,
) -> None:
    """`source` is one entry of a Pool's `sources`, whose queue is empty.

    With `knows_busy`, no pod may get SIGTERM while it works on a message.
    """
    bus, cluster, work = MemoryBus(), ExtendedEmbeddedCluster(SimulatedCluster(pod_start_s=0)), Work()
    if secret is not None:
        source = {**source, "secretRef": {"name": "queue"}}
        cluster.put_secret("default", "queue", {key: value.encode() for key, value in secret.items()})
    with cluster.changing() as now:
        policy = populate_cluster(cluster.simulated, _policy(source), now, node_per_grid=True)
    topics = await ensure_topics(bus, Topics(partitions=1, shards=1))
    kubelet, depths = TaskKubelet(cluster, consume, work), Partition(topics.of_event(QueueDepth), 0)
    bodies = [f"message-{number}" for number in range(MESSAGES)]

    async def reaches(what: str, condition: Callable[[], object]) -> None:
        try:
            await until(condition, _PATIENCE_S)
        except Exception as error:
            latest = [record.value for record in (await published())[-3:]]
            raise AssertionError(f"Never reached {what}: {[*kubelet.running]}, {work}, {latest}") from error

    async def published() -> list[Any]:
        async with bus.read({depths: 0}) as reader:
            return await reader.poll(0)

    async with asyncio.TaskGroup() as tasks:
        context = RuntimeContext(bus, topics, cluster, policy, hand_over_s=0)
        parts = [
            tasks.create_task(each) for each in (leadership.run(context, SERVICES.values()), kubelet.run())
        ]
        await reaches("a first reading", published)
        assert b'"failure"' not in (first := (await published())[0].value), first
        assert not cluster.simulated.pods

        await put(bodies)
        await reaches("three busy workers", lambda: sum(map(bool, work.held.values())) == WORKERS)

        # A consumer may have fetched further messages, so the one that is kept is a pod's very last.
        kept = await _release_all_but_one(work, bodies)
        await reaches("one worker", lambda: len(kubelet.running) <= 1)
        if knows_busy:
            assert [work.held[name] for name in kubelet.running] == [[kept]]

        work.released.add(kept)
        await reaches("no workers", lambda: len(work.done) == MESSAGES and not cluster.simulated.pods)
        for part in parts:
            part.cancel()
    assert work.done == set(bodies)
    assert not (knows_busy and kubelet.signalled_while_busy), kubelet.signalled_while_busy


async def _release_all_but_one(work: Work, bodies: list[str]) -> str:
    def release() -> bool:
        for body in [body for held in work.held.values() for body in held]:
            if len(work.released) < len(bodies) - 1:
                work.released.add(body)
        taken = work.done.union(*work.held.values())
        return len(work.released) == len(bodies) - 1 and len(taken) == len(bodies)

    await until(release, _PATIENCE_S, explain=lambda: str(work))
    (kept,) = set(bodies) - work.released
    return kept


def _policy(source: Mapping[str, Any]) -> Policy:
    pool = document(
        "Pool",
        "work",
        tenant="team",
        targetRef={"name": "worker"},
        worker={"requests": {"cpu": 1}},
        sources=[source],
        idleAfter=0.5,
    )
    return Policy.model_validate(
        {
            "grids": [document("Grid", "main")],
            "tenants": [document("Tenant", "team", reserved={"cpu": WORKERS})],
            "pools": [pool],
        }
    )
