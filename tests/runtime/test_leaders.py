"""One leader acts at a time, and the next goes on from where it stopped."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from sublet.adapters.bus.memory import MemoryBus
from sublet.controllers.framework.bus import BusError, Outgoing, Partition
from sublet.controllers.wiring import SERVICES
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.framing import FORMAT, FormatError
from sublet.runtime.journal import Journal
from sublet.runtime.topics import Topics, ensure_topics
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import GRACE_S, World


async def depose(world, service):
    await Journal(world.bus, Partition(world.topics.journal(service), 0), f"{service}/0").take_over()


@in_virtual_time
async def test_an_event_that_was_journalled_but_not_published_is_published_by_the_next_leader():
    world = World(a=1, b=1)
    refused = []
    world.connection.refuses = lambda record: record.topic == "sublet.notice" and not refused.append(record)
    async with world.running():
        await world.keep_busy("a", 2)
        await world.publish("task-submitted", tenant="b", task="claim")
        await world.until(lambda: refused)

    world.connection.refuses = lambda record: False
    for _ in range(2):
        async with world.running():
            await asyncio.sleep(5)

    assert [record.value for record in await world.records("sublet.notice")] == [refused[0].value]


@in_virtual_time
async def test_a_notice_that_was_held_up_is_served_again_with_a_whole_grace():
    world = World(a=1, b=1)
    world.connection.refuses = lambda record: record.topic == "sublet.notice"
    async with world.running():
        await world.keep_busy("a", 2)
        await world.publish("task-submitted", tenant="b", task="claim")
        await asyncio.sleep(2 * GRACE_S)
        world.connection.refuses = lambda record: False
        await world.until(lambda: world.workers("b"))

    [held_up, _], [eviction] = await world.records("sublet.notice"), await world.records("sublet.eviction")
    assert eviction.time - held_up.time == pytest.approx(GRACE_S, abs=0.1)


@in_virtual_time
async def test_a_preemptor_that_is_stopped_while_its_notice_is_held_up_still_gives_a_whole_grace():
    world, is_held_up = World(a=1, b=1), asyncio.Event()
    world.context, send = replace(world.context, hand_over_s=2), world.connection.send

    async def send_the_first_notice_slowly(records):
        if any(record.topic == "sublet.notice" for record in records) and not is_held_up.is_set():
            is_held_up.set()
            await asyncio.sleep(8)
        return await send(records)

    world.connection.send = send_the_first_notice_slowly
    async with world.running(*(name for name in SERVICES if name != "preemptor")):
        async with world.running("preemptor"):
            await world.keep_busy("a", 2)
            await asyncio.sleep(3)
            await world.publish("task-submitted", tenant="b", task="claim")
            await is_held_up.wait()
            await asyncio.sleep(7)
        async with world.running("preemptor"):
            await world.until(lambda: world.workers("b"))

    [held_up, *_], [eviction] = await world.records("sublet.notice"), await world.records("sublet.eviction")
    assert eviction.time - held_up.time == pytest.approx(GRACE_S, abs=0.1)


@in_virtual_time
async def test_an_eviction_that_a_budget_undid_while_the_preemptor_was_away_is_withdrawn():
    world = World(a=1, b=1)
    async with world.running(*(name for name in SERVICES if name != "preemptor")):
        async with world.running("preemptor"):
            for worker in await world.keep_busy("a", 2):
                world.cluster.simulated.protect(f"default/{worker}")
            await world.publish("task-submitted", tenant="b", task="claim")
            await asyncio.sleep(GRACE_S + 2)
        await asyncio.sleep(8)
        async with world.running("preemptor"):
            await asyncio.sleep(5)

    [eviction], notices = await world.events("eviction"), await world.events("notice")
    states = [
        each["data"]["state"] for each in notices if each["data"]["worker"] == eviction["data"]["worker"]
    ]
    assert states == ["served", "withdrawn"]


@in_virtual_time
async def test_a_deposed_preemptor_serves_no_notice(caplog):
    world = World(a=1, b=1)
    async with world.running():
        await world.keep_busy("a", 2)
        await depose(world, "preemptor")
        await world.publish("task-submitted", tenant="b", task="claim")
        await asyncio.sleep(5)

    assert await world.events("notice") == []
    assert "has replaced this leader's" in caplog.text


@in_virtual_time
async def test_a_deposed_actuator_does_not_touch_the_cluster(caplog):
    world = World(a=1)
    async with world.running():
        await asyncio.sleep(5)
        await depose(world, "actuator")
        await world.publish("task-submitted", tenant="a", task="first")
        await asyncio.sleep(5)

    assert len(await world.events("replica-change")) == 1
    assert world.cluster.simulated.deployments["default/a"].replicas == 0
    assert "has replaced this leader's" in caplog.text


@pytest.mark.parametrize("service", SERVICES)
@in_virtual_time
async def test_a_standby_takes_over_in_mid_grace_and_keeps_the_deadline(service):
    world = World(a=1, b=1)

    async def lead_until_mid_grace():
        async with world.running(service):
            await world.keep_busy("a", 2)
            await world.publish("task-submitted", tenant="b", task="claim")
            await asyncio.sleep(GRACE_S / 2)

    first = asyncio.create_task(lead_until_mid_grace())
    await asyncio.sleep(1)
    async with world.running():
        await first
        await world.until(lambda: world.workers("b"))

    [notice], [eviction] = await world.records("sublet.notice"), await world.records("sublet.eviction")
    assert eviction.time - notice.time == pytest.approx(GRACE_S, abs=0.1)


@in_virtual_time
async def test_a_service_stops_at_a_journal_in_a_newer_format():
    world = World(a=1)

    with pytest.RaisesGroup(FormatError, flatten_subgroups=True):
        async with world.running("scaler"):
            label = f"{FORMAT + 1} whatever comes then".encode()
            await world.bus.send([Outgoing("sublet.journal.scaler", b"", headers=[("sublet", label)])])
            await asyncio.sleep(60)


@pytest.mark.parametrize("instead", [None, BusError("The bus did not answer.")])
@in_virtual_time
async def test_a_term_ends_although_a_client_has_lost_its_cancellation(instead):
    world, calls = World(a=1), []

    async def bounds(partitions):
        calls.append(partitions)
        if len(calls) == 1:
            with suppress(asyncio.CancelledError):
                await asyncio.Future()
            if instead:
                raise instead
        return await world.bus.bounds(partitions)

    world.connection.bounds = bounds
    await ensure_topics(world.bus, world.topics)
    running = asyncio.create_task(leadership.run(world.context, [SERVICES["observer"]]))
    await world.until(lambda: calls)

    running.cancel()

    await world.until(running.done)


@pytest.mark.parametrize("leads_first", [False, True])
@in_virtual_time
async def test_what_the_retries_of_a_term_repeat_is_logged_once(caplog, monkeypatch, leads_first):
    attempts = iter(range(1000))

    async def lead(context, service, shard, on_lead):
        attempt = next(attempts)
        if leads_first or attempt == 30:
            on_lead()
        if attempt == 30:
            await asyncio.sleep(60)
        raise BusError("No broker." if attempt % 2 else f"Records are gone: it holds {attempt} and more.")

    caplog.set_level("INFO")
    monkeypatch.setattr(leadership, "lead", lead)
    async with MemoryBus() as bus:
        context = RuntimeContext(bus, await ensure_topics(bus, Topics("sublet", shards=1)))
        running = asyncio.create_task(leadership.run(context, [SERVICES["scaler"]]))
        await asyncio.sleep(80)
        assert (caplog.text.count("Records are gone"), caplog.text.count("No broker")) == (1, 1)
        assert caplog.messages[-1] == "Leading."
        assert caplog.text.count("Leading.") == (4 if leads_first else 1)
        await asyncio.sleep(40)
        assert caplog.text.count("Records are gone") == 2
        running.cancel()
