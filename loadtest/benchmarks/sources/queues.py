"""Queues on real servers, one for each pool and named after it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import asyncpg
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from redis.asyncio import Redis

from loadtest.stack.rigs.topics import Json
from loadtest.stack.servers.postgres import PASSWORD, SUPERUSER

PARTITIONS = 3
POSTGRES_SECRET = "postgres"
POSTGRES_LOGIN = {"username": SUPERUSER, "password": PASSWORD}
_TOPICS_AT_ONCE = 100

Put = Callable[[str], Awaitable[object]]
"""Adds one message to a pool's queue."""


class SourceOf(NamedTuple):
    """A server, as the pools name it."""

    kind: str
    address: str

    def spec(self, pool: str) -> Json:
        match self.kind:
            case "kafka":
                return {"kafka": {"servers": self.address, "group": pool, "topics": [pool]}}
            case "redis":
                return {"redis": {"url": self.address, "list": pool}}
        query = f"select count(*) from jobs where pool = '{pool}'"
        return {"postgres": {"url": self.address, "query": query}, "secretRef": {"name": POSTGRES_SECRET}}


@asynccontextmanager
async def kafka_topics(bootstrap: str, pools: Sequence[str]) -> AsyncIterator[Put]:
    async with AsyncExitStack() as undo:
        admin = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
        undo.push_async_callback(admin.close)
        await admin.start()
        for first in range(0, len(pools), _TOPICS_AT_ONCE):
            names = pools[first : first + _TOPICS_AT_ONCE]
            await admin.create_topics([NewTopic(name, PARTITIONS, 1) for name in names])
        producer = await undo.enter_async_context(AIOKafkaProducer(bootstrap_servers=bootstrap))
        # Otherwise the first message's time would include the producer's own look-up of its topic.
        # It logs an error for each topic that the broker has yet to create.
        logging.getLogger("aiokafka.cluster").setLevel(logging.CRITICAL)
        await asyncio.gather(*map(producer.partitions_for, pools))
        yield lambda pool: producer.send_and_wait(pool, b"task")


@asynccontextmanager
async def redis_lists(url: str) -> AsyncIterator[Put]:
    # With a timeout, this client can swallow its task's cancellation on Python 3.11.
    async with Redis.from_url(url, socket_timeout=None) as client:
        await client.ping()
        yield lambda pool: client.rpush(pool, "task")


@asynccontextmanager
async def postgres_table(url: str) -> AsyncIterator[Put]:
    connection = await asyncpg.connect(url, user=SUPERUSER, password=PASSWORD)
    try:
        await connection.execute("create table jobs (pool text)")
        yield lambda pool: connection.execute("insert into jobs values ($1)", pool)
    finally:
        await connection.close()
