"""What an application's open transaction hides, and what a listener makes of that."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaProducer

from loadtest.stack.faulty_bus import FaultyBus
from sublet.adapters.bus.memory import MemoryBus
from sublet.controllers.framework.bus import Outgoing, Partition, Topic
from sublet.controllers.framework.controller import Shard
from sublet.controllers.wiring import SERVICES
from sublet.runtime.context import RuntimeContext
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.listener import Listener
from sublet.runtime.topics import Topics
from tests.adapters.bus.steps import PATIENCE_S, put, stored, values


@pytest.fixture
def unopened_bus(unopened_bus):
    return FaultyBus() if isinstance(unopened_bus, MemoryBus) else unopened_bus


@pytest.fixture
def transaction(request, bus, name):
    """It holds one record, and has its marker in the log when the block is left."""
    servers = None if isinstance(bus, MemoryBus) else request.getfixturevalue("kafka").bootstrap

    @asynccontextmanager
    async def transaction(partition, value, *, commits=True):
        if servers is None:
            end = bus.begin_transaction(Outgoing(partition.topic, value, partition=partition.number))
            yield
            end(commits)
            return
        async with AIOKafkaProducer(bootstrap_servers=servers, transactional_id=name) as producer:
            await producer.begin_transaction()
            await producer.send_and_wait(partition.topic, value, partition=partition.number)
            yield
            end = (await bus.high_watermarks([partition]))[partition]
            await (producer.commit_transaction() if commits else producer.abort_transaction())
        async with asyncio.timeout(PATIENCE_S):
            while (await bus.bounds([partition]))[partition].stop <= end:  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    return transaction


@pytest.mark.parametrize("commits", [True, False])
async def test_only_the_high_watermark_passes_an_open_transaction(bus, partition, transaction, commits):
    await put(bus, partition, b"before")
    async with transaction(partition, b"open", commits=commits):
        await put(bus, partition, b"behind it")
        assert await bus.bounds([partition]) == {partition: range(1)}
        assert await bus.high_watermarks([partition]) == {partition: 3}
        assert values(await stored(bus, partition)) == [b"before"]
    assert await bus.bounds([partition]) == {partition: range(4)}
    assert await bus.high_watermarks([partition]) == {partition: 4}
    assert values(await stored(bus, partition)) == [b"before", *[b"open"] * commits, b"behind it"]


@pytest.mark.parametrize("commits", [True, False])
async def test_a_listener_says_since_when_events_are_hidden_and_takes_no_marker_for_one(
    bus, name, transaction, commits
):
    topics, intake, inbox = Topics(name), SERVICES["intake"], Inbox({})
    await bus.create([Topic(topics.of_event(event), 1, 3600) for event in intake.events])
    partition, seconds = Partition(f"{name}.task-started", 0), itertools.count(1)
    listener = Listener(
        RuntimeContext(bus, topics, None, None, clock=lambda: next(seconds)), intake, Shard(), inbox
    )
    await listener.resume()
    async with asyncio.timeout(PATIENCE_S), asyncio.TaskGroup() as tasks:
        listening = tasks.create_task(listener.listen())
        assert await listener.catch_up() is None
        async with transaction(partition, b"open", commits=commits):
            await put(bus, partition, b"behind it")
            assert [await listener.catch_up(), await listener.catch_up()] == [1, 1]
            assert listener.transactions.seen_at() == {partition: 2}
            assert not inbox.take()
        assert await listener.catch_up() is None
        assert values(inbox.take())[-1] == b"behind it"
        assert not listener.transactions.seen_at()
        listening.cancel()
