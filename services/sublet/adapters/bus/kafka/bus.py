"""The port's calls, each under a deadline."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

from aiokafka import AIOKafkaProducer

from sublet.adapters.bus.assignment import AssignmentStream
from sublet.adapters.bus.kafka.admin import Admin, topics_of
from sublet.adapters.bus.kafka.clients import Clients, SharedClient
from sublet.adapters.bus.kafka.durability import Durability
from sublet.adapters.bus.kafka.errors import RETRY_PAUSE_S, retried, within
from sublet.adapters.bus.kafka.group import GroupMember
from sublet.adapters.bus.kafka.reader import KafkaReader
from sublet.adapters.bus.kafka.settings import KafkaSettings
from sublet.controllers.framework.bus import Outgoing, Partition, Reader, Topic


class KafkaBus:
    """Any number of tasks may use it at once.

    `session_s` is how long a group waits for a silent member. Brokers accept no less than 6 s by default.
    """

    def __init__(self, settings: KafkaSettings, *, deadline_s: float = 10, session_s: float = 6) -> None:
        self._settings = settings
        self._deadline_s = deadline_s
        self._session_s = session_s
        self._clients = Clients(settings, deadline_s)
        self._producer = SharedClient(self._clients.producer, self._clients.discard)
        self._wire = SharedClient(self._clients.wire, self._clients.discard)
        self._admin = Admin(self._wire, deadline_s)
        self._members: dict[str, GroupMember] = {}
        """By group, the latest to have joined."""

    async def __aenter__(self) -> Self:
        try:
            async with within(self._deadline_s, f"connect to {self._settings.servers}"), self._wire.use():
                return self
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._producer.close()
        self._wire.close()
        await self._clients.finish()

    async def send(self, records: Sequence[Outgoing]) -> list[int]:
        if not records:
            return []
        # Every topic has a partition 0, so that one stands for whichever the key will choose.
        partitions = {Partition(record.topic, record.partition or 0) for record in records}
        async with within(self._deadline_s, f"send to {topics_of(partitions)}"):
            await self._admin.require(partitions)
            try:
                async with self._producer.use() as producer:
                    await _catch_up(producer, partitions)
                    return await _deliver(producer, records)
            except BaseException:
                self._admin.forget()
                raise

    @asynccontextmanager
    async def read(self, positions: Mapping[Partition, int]) -> AsyncIterator[Reader]:
        action = f"read {topics_of(positions)}"
        async with within(self._deadline_s, action):
            await self._admin.require(positions)
            consumer = await retried(self._deadline_s, action, self._clients.consumer)
        try:
            yield KafkaReader(consumer, positions)
        finally:
            self._clients.discard(consumer)

    async def bounds(self, partitions: Collection[Partition]) -> dict[Partition, range]:
        return await self._admin.bounds(partitions)

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return await self._admin.high_watermarks(partitions)

    async def trim(self, partition: Partition, before: int) -> None:
        await self._admin.trim(partition, before)

    @asynccontextmanager
    async def join_group(self, group: str, topic: str) -> AsyncIterator[AssignmentStream]:
        await self._admin.require([Partition(topic, 0)])
        member = self._members[group] = GroupMember(group, topic, self._session_s, self._clients)
        async with member.joined() as hand:
            yield hand

    async def commit_offsets(self, group: str, positions: Mapping[Partition, int]) -> None:
        async with within(self._deadline_s, f"commit offsets to group {group}"):
            await self._members[group].commit(positions)

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        return await self._admin.describe(names)

    async def advertised(self) -> list[str]:
        """The addresses that the brokers give for themselves, which need not be the bootstrap servers."""
        async with self._wire.use() as wire:
            return sorted(f"{broker.host}:{broker.port}" for broker in wire.cluster.brokers())

    async def durability(self, names: Collection[str]) -> dict[str, Durability]:
        """It is no part of the port, since only Kafka has replicas."""
        return await self._admin.durability(names)

    async def create(self, topics: Collection[Topic]) -> None:
        await self._admin.create(topics)


async def _catch_up(producer: AIOKafkaProducer, partitions: Collection[Partition]) -> None:
    """A producer would otherwise take minutes to hear of a partition that was added to a topic."""
    for topic, number in partitions:
        while number not in await producer.partitions_for(topic):
            await asyncio.sleep(RETRY_PAUSE_S)
            await producer.client.force_metadata_update()


async def _deliver(producer: AIOKafkaProducer, records: Sequence[Outgoing]) -> list[int]:
    receipts: list[asyncio.Future[Any]] = []
    try:
        for topic, value, key, headers, partition in records:
            receipts.append(await producer.send(topic, value, key, partition, headers=list(headers)))
        return [(await receipt).offset for receipt in receipts]
    except BaseException:
        # Or asyncio would log each of the other failures as never retrieved.
        for receipt in receipts:
            receipt.cancel()
        raise
