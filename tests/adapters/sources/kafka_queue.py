"""A topic and a group of one test's own, on a real broker."""

import secrets
from contextlib import AsyncExitStack, asynccontextmanager, closing

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.conn import create_conn
from aiokafka.protocol.commit import OffsetCommitRequest

from loadtest.stack.waiting import until
from sublet.adapters.sources import Reading
from sublet.adapters.sources.kafka import KafkaSource
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import KafkaLag
from tests.adapters.sources.contract import outcome

PARTITIONS = 3


class KafkaQueue:
    def __init__(self, bootstrap, admin, producer):
        self.bootstrap, self.admin, self.producer = bootstrap, admin, producer
        self.name = f"lag-{secrets.token_hex(4)}"
        self.spec = self.spec_with()

    def spec_with(self, **changes):
        return KafkaLag(**{"servers": self.bootstrap, "group": self.name, "topics": (self.name,)} | changes)

    async def create(self, *topics):
        await self.admin.create_topics([NewTopic(topic, PARTITIONS, 1) for topic in topics])
        spec = self.spec_with(topics=topics)

        async def is_served():
            return await outcome(source, spec) == 0

        async with KafkaSource(spec, SourceSecret()) as source:
            await until(is_served)

    async def put(self, count, partition=0, topic=None):
        for _ in range(count):
            await self.producer.send(topic or self.name, b"task", partition=partition)
        await self.producer.flush()

    async def commit(self, offset, partition=0, group=None):
        request = OffsetCommitRequest(
            group or self.name, -1, "", -1, [(self.name, [(partition, offset, "")])]
        )
        host, port = self.bootstrap.split(":")
        with closing(await create_conn(host, int(port))) as connection:
            assert (await connection.send(request)).topics == [(self.name, [(partition, 0)])]

    def partition(self, number):
        return TopicPartition(self.name, number)

    def consumer(self, name, *topics, **options):
        defaults = {
            "auto_offset_reset": "earliest",
            "enable_auto_commit": False,
            "heartbeat_interval_ms": 100,
        }
        return AIOKafkaConsumer(
            *(topics or [self.name]),
            bootstrap_servers=self.bootstrap,
            group_id=self.name,
            client_id=name,
            fetch_max_wait_ms=50,
            **defaults | options,
        )

    async def read(self, **changes) -> Reading:
        """Read with a new source, which remembers nothing."""
        spec = self.spec_with(**changes)
        async with KafkaSource(spec, SourceSecret()) as source:
            return await source.read(spec)


@asynccontextmanager
async def kafka_queue(bootstrap):
    async with AsyncExitStack() as undo:
        admin = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
        undo.push_async_callback(admin.close)
        await admin.start()
        producer = await undo.enter_async_context(AIOKafkaProducer(bootstrap_servers=bootstrap))
        queue = KafkaQueue(bootstrap, admin, producer)
        await queue.create(queue.name)
        yield queue
