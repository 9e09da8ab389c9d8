"""Produces many events at the lowest cost, for benchmarks."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import count, cycle, islice

import orjson
from aiokafka import AIOKafkaProducer

from loadtest.stack.rigs.topics import cloud_event

_BATCH = 500


def submissions(tenants: Sequence[str]) -> Iterator[bytes]:
    """Yield `task-submitted` events without end, for each tenant in turn."""
    event = cloud_event("task-submitted", "flood", {})
    for number, tenant in zip(count(), cycle(tenants)):
        data = {"task": f"bulk-{number}", "tenant": tenant}
        yield orjson.dumps(event | {"id": f"{number:032x}", "data": data})


def poison() -> Iterator[bytes]:
    """Yield invalid records without end: truncated, with a field missing, and with a wrong type."""
    return cycle([b'{"task": "t", "ten', b'{"tenant": "t"}', b'{"task": "t", "tenant": "t", "priority": []}'])


async def produce(producer: AIOKafkaProducer, topic: str, values: Iterator[bytes], records: int) -> None:
    """Spread the records evenly, so that no partition escapes the load. Return once Kafka has them."""
    partitions, receipts = sorted(await producer.partitions_for(topic)), []
    size = min(_BATCH, -(-records // len(partitions)))
    for first, partition in zip(range(0, records, size), cycle(partitions)):
        batch = producer.create_batch()
        for value in islice(values, min(size, records - first)):
            if batch.append(key=None, value=value, timestamp=None) is None:
                raise ValueError(f"{size} of these records do not fit in a batch.")
        receipts.append(await producer.send_batch(batch, topic, partition=partition))
    await asyncio.gather(*receipts)


def bulk_producer(servers: str) -> AIOKafkaProducer:
    return AIOKafkaProducer(bootstrap_servers=servers, max_batch_size=2**19)
