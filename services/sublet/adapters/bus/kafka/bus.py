"""Implements `Bus` on Kafka, with a deadline on every call."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from typing import Self

from aiokafka import AIOKafkaProducer

from sublet.adapters.bus.assignment import AssignmentStream
from sublet.adapters.bus.kafka.admin import TopicAdmin, topics_of
from sublet.adapters.bus.kafka.clients import FETCH_WAIT_S, ClientFactory, SharedClient
from sublet.adapters.bus.kafka.delivery import deliver
from sublet.adapters.bus.kafka.errors import RETRY_PAUSE_S, retried, within
from sublet.adapters.bus.kafka.fetcher import KafkaFetcher
from sublet.adapters.bus.kafka.group import GroupMember
from sublet.adapters.bus.kafka.reader import KafkaReader
from sublet.adapters.bus.kafka.settings import KafkaSettings
from sublet.controllers.framework.bus import Fetcher, Outgoing, Partition, Reader


class KafkaBus(TopicAdmin):
    """Any number of tasks may use the bus at once.

    `session_s` is how long a group waits for a silent member. Brokers accept no less than 6 s by default.
    """

    def __init__(self, settings: KafkaSettings, *, deadline_s: float = 10, session_s: float = 6) -> None:
        self._settings = settings
        self._session_s = session_s
        self._clients = ClientFactory(settings, deadline_s)
        self._producer = SharedClient(self._clients.producer, self._clients.discard)
        super().__init__(SharedClient(self._clients.broker_client, self._clients.discard), deadline_s)
        self._members: dict[str, GroupMember] = {}
        """By group, this bus's most recent member."""

    async def __aenter__(self) -> Self:
        try:
            async with within(self._deadline_s, f"connect to {self._settings.servers}"), self._client.use():
                return self
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._producer.close()
        self._client.close()
        await self._clients.finish()

    async def send(self, records: Sequence[Outgoing]) -> list[int]:
        if not records:
            return []
        # Every topic has a partition 0, so that one stands for whichever the key will choose.
        partitions = {Partition(record.topic, record.partition or 0) for record in records}
        async with within(self._deadline_s, f"send to {topics_of(partitions)}"):
            await self._require(partitions)
            try:
                async with self._producer.use() as producer:
                    await _wait_for_metadata(producer, partitions)
                    return await deliver(producer, records)
            except BaseException:
                self._forget_leaders()
                raise

    @asynccontextmanager
    async def read(self, positions: Mapping[Partition, int]) -> AsyncIterator[Reader]:
        action = f"read {topics_of(positions)}"
        async with within(self._deadline_s, action):
            await self._require(positions)
            consumer = await retried(self._deadline_s, action, self._clients.consumer)
        try:
            yield KafkaReader(consumer, positions)
        finally:
            self._clients.discard(consumer)

    @asynccontextmanager
    async def fetcher(self) -> AsyncIterator[Fetcher]:
        client = SharedClient(lambda: self._clients.broker_client(FETCH_WAIT_S), self._clients.discard)
        with closing(KafkaFetcher(client, self._deadline_s + FETCH_WAIT_S)) as fetcher:
            yield fetcher

    @asynccontextmanager
    async def join_group(self, group: str, topic: str) -> AsyncIterator[AssignmentStream]:
        await self._require([Partition(topic, 0)])
        member = self._members[group] = GroupMember(group, topic, self._session_s, self._clients)
        async with member.joined() as assignment:
            yield assignment

    async def commit_offsets(self, group: str, positions: Mapping[Partition, int]) -> None:
        async with within(self._deadline_s, f"commit offsets to group {group}"):
            await self._members[group].commit(positions)

    async def advertised(self) -> list[str]:
        """Return the brokers' advertised listeners, which need not be the bootstrap servers."""
        async with self._client.use() as client:
            return sorted(f"{broker.host}:{broker.port}" for broker in client.cluster.brokers())


async def _wait_for_metadata(producer: AIOKafkaProducer, partitions: Collection[Partition]) -> None:
    """A producer would otherwise take minutes to learn of a partition that was added to a topic."""
    for topic, number in partitions:
        while number not in await producer.partitions_for(topic):
            await asyncio.sleep(RETRY_PAUSE_S)
            await producer.client.force_metadata_update()
