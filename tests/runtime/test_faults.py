"""A service makes no decisions while its input is missing or stale."""

import asyncio
from dataclasses import replace

import pytest

from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.cluster import Admit, Evict, Scale
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import GRACE_S, IDLE_AFTER_S, World


@in_virtual_time
async def test_after_a_restart_nothing_shrinks_or_is_evicted_until_the_node_data_is_in():
    world = World(a=50, b=50)
    async with world.running():
        workers = await world.keep_busy("a", 100)
        await world.publish("task-submitted", tenant="b", task="claim")
        await asyncio.sleep(GRACE_S - 5)
    changes = await world.events("replica-change")

    world.cluster.first_delta_after_s = 20
    async with world.running():
        await asyncio.sleep(19)
        assert world.workers("a") == workers
        assert await world.events("replica-change") == changes
        assert await world.events("eviction") == []

        await world.until(lambda: world.workers("b"))
        await asyncio.sleep(2 * GRACE_S)

    [notice], [eviction] = await world.events("notice"), await world.events("eviction")
    assert (
        set(workers) - set(world.workers("a")) == {notice["data"]["worker"]} == {eviction["data"]["worker"]}
    )


@in_virtual_time
async def test_while_the_bus_is_away_all_workers_stay_and_stale_input_is_reported(caplog):
    world = World(a=20)
    async with world.running():
        workers = await world.keep_busy("a", 20)
        # These are idle, and would go within seconds. But they may have taken new tasks during the outage.
        for task in range(10):
            await world.publish("task-finished", tenant="a", task=task)
        await asyncio.sleep(1)

        await world.connection.cut_for(600)

        assert world.workers("a") == workers
        complaints = [r.getMessage() for r in caplog.records if r.name == "sublet.scaler"]
        assert complaints == ["Input is stale, so no decisions are made: The bus did not answer."]
        await world.until(lambda: world.workers("a") == workers[10:])


@in_virtual_time
async def test_a_deadline_does_not_pass_while_the_ledger_is_away(caplog):
    world = World(a=1, b=1)
    async with world.running("intake", "observer", "scaler", "preemptor", "actuator"):
        async with world.running("ledger"):
            workers = await world.keep_busy("a", 2)
            await world.publish("task-submitted", tenant="b", task="claim")
            await asyncio.sleep(1)
        await world.publish("task-finished", tenant="b", task="claim", outcome="cancelled")
        await asyncio.sleep(2 * GRACE_S)
        assert "nothing current from ledger/0, ledger/1" in caplog.text

        async with world.running("ledger"):
            await asyncio.sleep(GRACE_S)

    assert [notice["data"]["state"] for notice in await world.events("notice")] == ["served", "withdrawn"]
    assert world.workers("a") == workers


@in_virtual_time
async def test_the_removal_of_an_idle_worker_is_given_up_if_it_is_held_up_and_the_worker_gets_busy():
    world = World(a=1)
    world.cluster.slow_calls = Evict
    async with world.running():
        [worker] = await world.keep_busy("a", 1)
        await world.publish("task-finished", tenant="a", task=0)
        await asyncio.sleep(IDLE_AFTER_S + 2)
        assert (await world.events("replica-change"))[-1]["data"]["remove"] == [worker]

        await world.publish("task-started", tenant="a", task="next", worker=worker)
        await asyncio.sleep(120)

        assert world.workers("a") == [worker]


@pytest.mark.parametrize("call", [Admit, Scale])
@in_virtual_time
async def test_a_call_that_is_held_up_is_given_up_and_made_again(call):
    world = World(a=1)
    world.cluster.slow_calls = call
    async with world.running():
        await world.publish("task-submitted", tenant="a", task=0)
        await asyncio.sleep(60)
        assert world.workers("a") == []

        world.cluster.slow_calls = ()
        await world.until(lambda: world.workers("a"))


@pytest.mark.parametrize(("skip", "workers"), [(False, 0), (True, 1)])
@in_virtual_time
async def test_records_lost_unread_stop_the_services_unless_they_are_told_to_skip(skip, workers, caplog):
    world = World(a=2)
    async with world.running():
        await asyncio.sleep(5)
    for task in ("lost", "kept"):
        await world.publish("task-submitted", tenant="a", task=task)
    await world.bus.trim(Partition("sublet.task-submitted", 0), 1)

    world.context = replace(world.context, skip_lost_records=skip)
    async with world.running():
        await asyncio.sleep(60)

    assert len(world.workers("a")) == workers
    assert caplog.text.count("Records are gone from sublet.task-submitted") == 1
