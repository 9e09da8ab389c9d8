"""The task events of a tenant's own pods go to the topic that speaks for the tenant."""

import asyncio
from contextlib import closing

from loadtest.faults.simulated.api_server import ApiServer, ApiServerConnection
from loadtest.faults.simulated.process import Process
from loadtest.stack import virtual_time
from loadtest.stack.virtual_time import clock
from sublet.adapters.bus.memory import MemoryBus
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.api.events import TaskEvent
from sublet.controllers.framework.cluster import Pod, PodProfile
from sublet.controllers.wiring import SERVICES
from sublet.history.reading.archive import Archive
from sublet.history.reading.topics import KINDS, PublicTopicReader
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.topics import Topics, ensure_topics
from tests.own_pods import own_pods
from tests.scenario import node, policy, tenant


def test_the_history_has_the_pods_of_tenants_with_and_without_their_own_topics():
    rules = policy(tenant("a", own_pods("a"), own_topic=True), tenant("b", own_pods("b")))

    async def run():
        bus, topics, plane = MemoryBus(clock), Topics(partitions=1), ApiServer(SimulatedCluster(1))
        plane.apply_policy(rules)
        await ensure_topics(bus, topics)
        connection = ApiServerConnection(plane, Process(0, lambda *_: None))
        context = RuntimeContext(bus, topics, connection, clock=clock)
        observer = asyncio.create_task(leadership.run(context, [SERVICES["observer"]]))
        with plane.changing() as now:
            plane.simulated.put_node(node("n", 4), now)
            for name in "ab":
                profile = PodProfile(labels={"pool": name})
                plane.simulated.put_pod(Pod("default", name, name, {"pods": 1000}, profile=profile), now)
        await asyncio.sleep(60)
        observer.cancel()
        with closing(Archive()) as archive:
            await PublicTopicReader(bus, topics, clock).copy(KINDS, archive, rules)
            found.extend((e.event.tenant, e.event.name) for e in archive if isinstance(e.event, TaskEvent))

    found = []
    virtual_time.run(run())

    assert sorted(found) == [(name, event) for name in "ab" for event in ("task-started", "task-submitted")]
