import asyncio
from dataclasses import replace

import pytest

from loadtest.stack.documents import document
from sublet.adapters.sources import Reading
from sublet.api.policy import Policy
from sublet.controllers.wiring import SERVICES
from sublet.runtime import leadership
from sublet.runtime.dry_run import dry_run_context
from sublet.runtime.topics import ensure_topics
from tests.runtime.poller.stand_in import source
from tests.runtime.virtual_time import clock, in_virtual_time
from tests.runtime.world import World


def world_with(own_topic=False, **spec):
    world = World(a=4)
    pool = document(
        "Pool", "a", tenant="a", targetRef={"name": "a"}, sources=[source("q")], idleAfter=5, **spec
    )
    tenant = document("Tenant", "a", reserved={"cpu": 4}, ownTopic=own_topic)
    policy = Policy.model_validate(
        {"grids": [document("Grid", "main")], "tenants": [tenant], "pools": [pool]}
    )
    world.context = replace(world.context, policy=policy)
    return world


@in_virtual_time
async def test_only_the_leader_reads_and_the_standby_takes_over_without_a_shrink(queues):
    world, queues.answers["q"] = world_with(own_topic=True), Reading(2)
    async with world.running(*SERVICES.keys() - {"observer"}):
        leader = asyncio.create_task(leadership.run(world.context, [SERVICES["observer"]]))
        await world.until(lambda: len(world.workers("a")) == 2)
        workers, (client,) = world.workers("a"), queues.clients
        async with world.running("observer"):
            await asyncio.sleep(3)
            assert queues.clients == [client]
            leader.cancel()
            await world.until(lambda: len(queues.clients) == 1 and queues.clients != [client])
            await asyncio.sleep(10)
            assert world.workers("a") == workers
            queues.answers["q"] = Reading(3)
            await world.until(lambda: len(world.workers("a")) == 3)
    assert await world.events("tenant.a")
    assert not await world.events("queue-depth")


@in_virtual_time
async def test_sublet_leaves_a_bridges_sources_alone(queues):
    world = world_with(sourcesReadBy="bridge")
    async with world.running():
        await world.publish("queue-depth", tenant="a", pool="a", waiting=1)
        await world.until(lambda: world.workers("a"))
    assert not queues.reads
    assert len(await world.events("queue-depth")) == 1


@pytest.mark.parametrize("own_topic", [False, True])
@in_virtual_time
async def test_a_dry_run_acts_on_readings_that_it_publishes_nowhere(queues, caplog, monkeypatch, own_topic):
    caplog.set_level("INFO")
    monkeypatch.setattr("sublet.adapters.bus.memory.MemoryBus.__init__.__defaults__", (clock,))
    world, queues.answers["q"] = world_with(own_topic), Reading(2)
    await ensure_topics(world.bus, world.topics)
    await world.bus.create([world.topics.own("a")])
    context = await dry_run_context(world.context)
    await ensure_topics(context.bus, context.topics)
    services = asyncio.create_task(leadership.run(context, SERVICES.values()))
    await world.until(lambda: [r for r in caplog.records if r.name == "sublet.dry-run" and " 2" in r.message])
    services.cancel()
    assert not await world.events("queue-depth")
    assert not await world.events("tenant.a")
    assert not world.cluster.simulated.pods
