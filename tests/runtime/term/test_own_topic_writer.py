"""The task events that the ledger itself publishes for a tenant with its own topic, and a dry run of one."""

import asyncio
import json
from contextlib import closing

from loadtest.stack.virtual_time import clock
from sublet.api.events import TaskSubmitted
from sublet.controllers.framework.messages.requests import PublishEvent
from sublet.history.reading.archive import Archive
from sublet.history.reading.topics import KINDS, PublicTopicReader
from sublet.runtime.dry_run import dry_run_context
from sublet.runtime.topics import ensure_topics
from sublet.servers.gateway.ledger_client import LedgerClient
from tests.runtime.term.test_own_topics import OWN, Seen, submission, with_own_topics
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import World


async def through_a_gateway(world, tenant, task, **fields):
    client = LedgerClient(world.bus, world.topics)
    running = asyncio.create_task(client.run())
    await client.call(tenant, PublishEvent(TaskSubmitted(tenant=tenant, task=task, **fields)), None)
    running.cancel()
    await asyncio.sleep(5)


async def tasks_on(world, topic):
    return [json.loads(record.value)["data"]["task"] for record in await world.records(topic)]


async def history_of(world):
    with closing(Archive()) as archive:
        await PublicTopicReader(world.bus, world.topics, clock).copy(KINDS, archive, None)
        return [each.event.task for each in archive if isinstance(each.event, TaskSubmitted)]


@in_virtual_time
async def test_they_go_to_that_topic_are_not_applied_again_and_the_history_is_whole(monkeypatch):
    world, seen = World(a=1, b=1), Seen(monkeypatch)
    async with world.running():
        await through_a_gateway(world, "a", "before")
    async with with_own_topics(world, "a").running():
        await through_a_gateway(world, "a", "while")
        await world.publish("task-submitted", tenant="a", task="forged")
        await through_a_gateway(world, "b", "of-b")
    async with with_own_topics(world).running():
        await through_a_gateway(world, "a", "after")

    assert await tasks_on(world, OWN) == ["while"]
    assert await history_of(world) == ["before", "while", "of-b", "after"]
    assert seen.tasks == []
    assert len(await world.events("dead-letter")) == 1


@in_virtual_time
async def test_a_topic_that_takes_no_writes_fails_no_step(caplog, monkeypatch):
    monkeypatch.setattr("sublet.runtime.term.own_topic_writer._TRY_AGAIN_S", 9)
    world = with_own_topics(World(a=2), "a")
    world.connection.refuses = lambda record: record.topic == OWN
    async with world.running():
        await through_a_gateway(world, "a", "first")
        await through_a_gateway(world, "a", "second")
        assert len(world.workers("a")) == 2
        world.connection.refuses = lambda record: False
        await through_a_gateway(world, "a", "third")

    assert await tasks_on(world, "sublet.task-submitted") == ["first", "second"]
    assert await tasks_on(world, OWN) == ["third"]
    assert caplog.text.count("The bus refused.") == 1


@in_virtual_time
async def test_a_write_that_hangs_is_given_up_and_no_payload_reaches_the_shared_topics(caplog, monkeypatch):
    async def hang(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr("sublet.runtime.term.own_topic_writer.OwnTopicWriter._write_own", hang)
    world = with_own_topics(World(a=1), "a")
    async with world.running():
        await through_a_gateway(world, "a", "first", payload="private")
        assert len(world.workers("a")) == 1

    [record] = await world.records("sublet.task-submitted")
    assert b"private" not in record.value
    assert "A write took over 3 s." in caplog.text


@in_virtual_time
async def test_a_dry_run_reads_the_real_own_topics_and_creates_none(monkeypatch):
    world, seen = with_own_topics(World(a=1, b=1), "a", "b"), Seen(monkeypatch)
    await ensure_topics(world.bus, world.topics)
    await world.bus.create([world.topics.own("a")])
    await world.bus.send([submission("real")])
    world.context = await dry_run_context(world.context)
    await ensure_topics(world.context.bus, world.topics)
    async with world.running():
        await world.until(lambda: seen.tasks)

    assert seen.tasks == ["real"]
    assert await world.bus.describe(["sublet.tenant.b"]) == {}
