"""Creating and describing topics, the same on both buses."""

import asyncio
from unittest.mock import ANY

import pytest

from sublet.controllers.framework.bus import BusError, Outgoing, Partition, Topic
from tests.adapters.bus.steps import put


async def test_topics_are_described_as_they_were_created(bus, name):
    topics = [
        Topic(f"{name}.kept", 1, None),
        Topic(f"{name}.hourly", 3, 3600),
        Topic(f"{name}.latest", 2, None, compacted=True),
        Topic(f"{name}.latest-hourly", 1, 3600, compacted=True),
    ]
    await bus.create(topics)
    found = await bus.describe([name, *(each.name for each in topics)])
    assert found == {each.name: each._replace(identity=ANY) for each in topics}


async def test_a_topic_that_exists_is_left_as_it_is(bus, name, partition):
    await put(bus, partition, b"v")
    await bus.create([Topic(name, 9, 60, compacted=True)])
    assert await bus.describe([name]) == {name: Topic(name, 4, None, identity=ANY)}
    assert await bus.bounds([partition]) == {partition: range(1)}


async def test_a_topic_is_ready_for_everyone_who_created_it_at_once(bus, name):
    async def create_and_send():
        await bus.create([Topic(name, 1, None)])
        return await bus.send([Outgoing(name, b"v")])

    assert sorted(await asyncio.gather(*(create_and_send() for _ in range(3)))) == [[0], [1], [2]]


async def test_a_topic_that_cannot_be_created_is_named(bus, name):
    with pytest.raises(BusError, match=name):
        await bus.create([Topic(name, 0, None)])


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(lambda bus, name: bus.send([Outgoing(name, b"v")]), id="send"),
        pytest.param(lambda bus, name: bus.read({Partition(name, 0): 0}).__aenter__(), id="read"),
        pytest.param(lambda bus, name: bus.bounds([Partition(name, 0)]), id="bounds"),
        pytest.param(lambda bus, name: bus.trim(Partition(name, 0), 0), id="trim"),
        pytest.param(lambda bus, name: bus.join_group(name, name).__aenter__(), id="join_group"),
    ],
)
async def test_a_topic_that_does_not_exist_is_named(bus, name, use):
    with pytest.raises(BusError, match=f"Topic {name} does not exist"):
        await use(bus, name)
    assert await bus.describe([name]) == {}
