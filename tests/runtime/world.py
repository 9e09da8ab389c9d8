"""The services on the embedded bus and cluster, both of which can be made to fail."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace

from loadtest.faults.simulated.bus_connection import BusConnection
from loadtest.faults.simulated.process import Process
from loadtest.stack.documents import document
from loadtest.stack.faulty_bus import FaultyBus
from loadtest.stack.faulty_cluster import FaultyCluster
from loadtest.stack.faulty_cluster.embedded import ExtendedEmbeddedCluster
from loadtest.stack.virtual_time import clock, until
from sublet.api.policy import Policy
from sublet.controllers.framework.bus import BusError, Outgoing, Partition
from sublet.controllers.framework.cluster import Deployment, Node
from sublet.controllers.framework.resources import thousandths
from sublet.controllers.wiring import SERVICES
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.topics import Topics, ensure_topics

GRACE_S, IDLE_AFTER_S = 30, 5


def policy_of(reserved, **grid):
    return Policy.model_validate(
        {
            "grids": [document("Grid", "main", grace=GRACE_S, **grid)],
            "tenants": [document("Tenant", name, reserved={"cpu": cpu}) for name, cpu in reserved.items()],
            "pools": [
                document("Pool", name, tenant=name, targetRef={"name": name}, idleAfter=IDLE_AFTER_S)
                for name in reserved
            ],
        }
    )


def with_spare_nodes(nodes, world):
    policy = Policy.model_validate({"headrooms": [document("Headroom", "spare", nodes=nodes)]})
    world.context = replace(world.context, policy=policy)
    return world


class FaultyConnection(BusConnection):
    """One connection for all the services. Records that they do not send are out of its reach."""

    def __init__(self, bus):
        super().__init__(bus, Process())
        self.refuses = lambda record: False

    async def cut_for(self, duration_s):
        self.is_cut = True
        await asyncio.sleep(duration_s)
        self.is_cut = False

    async def send(self, records):
        if any(map(self.refuses, records)):
            raise BusError("The bus refused.")
        return await super().send(records)


class SlowCluster(ExtendedEmbeddedCluster):
    first_delta_after_s = 0
    slow_calls = ()

    async def call(self, call):
        if isinstance(call, self.slow_calls):
            await asyncio.sleep(20)
        return await super().call(call)

    @asynccontextmanager
    async def watch(self):
        await asyncio.sleep(self.first_delta_after_s)
        async with super().watch() as deltas:
            yield deltas


class World:
    """One node that just holds the reservations, and for each tenant a pool of one-core workers."""

    def __init__(self, **reserved):
        self.bus, self.topics = FaultyBus(clock), Topics(partitions=1)
        self.connection = FaultyConnection(self.bus)
        self.cluster = SlowCluster(FaultyCluster(pod_start_s=1), clock)
        self.context = RuntimeContext(
            self.connection, self.topics, self.cluster, policy_of(reserved), clock=clock, hand_over_s=0
        )
        with self.cluster.changing() as now:
            node = Node("node", thousandths({"cpu": sum(reserved.values()), "pods": 1000}))
            self.cluster.simulated.put_node(node, now)
            for name in reserved:
                deployment = Deployment("default", name, 0, thousandths({"cpu": 1, "pods": 1}))
                self.cluster.simulated.put_deployment(deployment, now)

    @asynccontextmanager
    async def running(self, *names):
        """Leaving the block is a crash: the services get no time to tidy up."""
        await ensure_topics(self.bus, self.topics)
        async with asyncio.TaskGroup() as tasks:
            services = tasks.create_task(
                leadership.run(self.context, [SERVICES[n] for n in names or SERVICES])
            )
            yield
            services.cancel()

    def workers(self, tenant):
        pods = self.cluster.simulated.pods.values()
        return sorted(
            pod.name for pod in pods if pod.deployment == tenant and pod.ready and not pod.killed_at
        )

    async def until(self, condition):
        assert await until(condition, 120, every_s=0.1)

    async def publish(self, event, **data):
        await self.bus.send([Outgoing(f"sublet.{event}", json.dumps(data).encode())])

    async def keep_busy(self, tenant, count):
        """Each task is named after its number, and the workers are returned in that order."""
        for task in range(count):
            await self.publish("task-submitted", tenant=tenant, task=task)
        await self.until(lambda: len(self.workers(tenant)) == count)
        for task, worker in enumerate(workers := self.workers(tenant)):
            await self.publish("task-started", tenant=tenant, task=task, worker=worker)
        return workers

    async def records(self, topic):
        async with self.bus.read({Partition(topic, 0): 0}) as reader:
            return await reader.poll(0)

    async def events(self, name):
        return [json.loads(record.value) for record in await self.records(f"sublet.{name}")]
