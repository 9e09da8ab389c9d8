"""Helpers for the tests of the bus."""

import asyncio
from contextlib import asynccontextmanager

from sublet.controllers.framework.bus import Outgoing

PATIENCE_S = 30


async def put(bus, partition, *values):
    return await bus.send([Outgoing(partition.topic, value, partition=partition.number) for value in values])


async def take(reader, count):
    records = []
    async with asyncio.timeout(PATIENCE_S):
        while len(records) < count:
            records += await reader.poll(PATIENCE_S)
    return records


async def stored(bus, partition):
    """Every record that the partition holds."""
    bounds = (await bus.bounds([partition]))[partition]
    records = []
    async with asyncio.timeout(PATIENCE_S), bus.read({partition: bounds.start}) as reader:
        while reader.positions[partition] < bounds.stop:
            records += await reader.poll(0.05)
    return records


def values(records):
    return [record.value for record in records]


async def next_assignment(member):
    return await asyncio.wait_for(anext(member), PATIENCE_S)


@asynccontextmanager
async def joined(bus, topic):
    """A member of the group that is named after the topic, with its first assignment."""
    async with bus.join_group(topic, topic) as member:
        yield member, await next_assignment(member)
