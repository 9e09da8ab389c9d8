"""When a journal's records are gone, Sublet reports that and changes nothing until it is told to go on."""

import asyncio
from dataclasses import replace

import pytest

from sublet.controllers.framework.bus import Partition
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import GRACE_S, World


async def recreate(world, topic):
    world.bus.recreate(topic)


async def drop_oldest(world, topic):
    for partition, bounds in (await world.bus.bounds([Partition(topic, 0)])).items():
        await world.bus.trim(partition, bounds.stop - 1)


@pytest.mark.parametrize("service", ["ledger", "scaler"])
@pytest.mark.parametrize(("harm", "is_running"), [(recreate, True), (recreate, False), (drop_oldest, False)])
@in_virtual_time
async def test_a_lost_journal_is_reported_and_no_worker_goes(service, harm, is_running, caplog):
    world = World(a=1, b=1)
    topic = world.topics.journal(service)
    async with world.running():
        workers = await world.keep_busy("a", 2)
        await asyncio.sleep(3)
        if is_running:
            await harm(world, topic)
            await asyncio.sleep(3)
            assert f"Records are gone from {topic}" in caplog.text
    if not is_running:
        await harm(world, topic)

    async with world.running():
        await world.publish("task-submitted", tenant="b", task="claim")
        await asyncio.sleep(2 * GRACE_S)
    assert f"Records are gone from {topic}" in caplog.text
    assert "Restart every service with --skip-lost-records" in caplog.text
    assert (world.workers("a"), await world.events("notice")) == (workers, [])

    plain, world.context = world.context, replace(world.context, skip_lost_records=True)
    async with world.running():
        await asyncio.sleep(5)
    world.context = plain
    async with world.running():
        await world.until(lambda: world.workers("b"))
    assert len(await world.events("eviction")) == 1
