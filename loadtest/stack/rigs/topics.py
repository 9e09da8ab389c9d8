"""An installation's public topics as any program sees them: plain Kafka and JSON, and nothing of Sublet."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

Json = dict[str, Any]

_CLIENT = {"request_timeout_ms": 5000, "metadata_max_age_ms": 2000}
"""With the defaults, a frozen broker is given up after 40 s, and a new partition found after 5 minutes."""


def cloud_event(name: str, source: str, data: Json, **attributes: str) -> Json:
    return {
        "specversion": "1.0",
        "type": f"dev.sublet.{name}.v1",
        "source": source,
        "id": uuid4().hex,
        "time": datetime.now(UTC).isoformat(),
        **attributes,
        "data": data,
    }


def name_of(event: Json) -> str:
    return str(event["type"]).split(".")[2]


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


@dataclass(frozen=True)
class Topics:
    servers: str
    prefix: str

    def topic(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    async def read(self, names: Sequence[str]) -> AsyncGenerator[Json, None]:
        """Yield the events of these types, from the start of their topics."""
        consumer = AIOKafkaConsumer(
            *map(self.topic, names),
            bootstrap_servers=self.servers,
            auto_offset_reset="earliest",
            # Keep fetches short: aiokafka can leave a partition out of one, and its records then wait.
            fetch_max_wait_ms=100,
            **_CLIENT,
        )
        # When a topic gains partitions, aiokafka reads all of them from the start again, so skip repeats.
        read: dict[TopicPartition, int] = {}
        async with consumer:
            while True:
                for partition, records in (await consumer.getmany(timeout_ms=1000)).items():
                    for record in records:
                        if record.offset > read.get(partition, -1):
                            read[partition] = record.offset
                            yield json.loads(record.value)

    @asynccontextmanager
    async def producer(self) -> AsyncIterator[AIOKafkaProducer]:
        async with AIOKafkaProducer(
            bootstrap_servers=self.servers, enable_idempotence=True, **_CLIENT
        ) as producer:
            yield producer

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(bootstrap_servers=self.servers, **_CLIENT)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()
