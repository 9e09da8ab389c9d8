"""Hands records to a producer, and waits for their offsets."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner

from sublet.controllers.framework.bus import Outgoing, Partition

_MANY_RECORDS = 100
"""Fewer are sent one by one, which costs more for each, but lets the sends of many tasks share a request."""

_Receipt = tuple[asyncio.Future[Any], list[int]]
"""The future offset of some consecutive records of a partition, and their indexes in the send."""


async def deliver(producer: AIOKafkaProducer, records: Sequence[Outgoing]) -> list[int]:
    receipts: list[_Receipt] = []
    offsets = [0] * len(records)
    try:
        enqueue = _enqueue_batches if len(records) >= _MANY_RECORDS else _enqueue_each
        await enqueue(producer, records, receipts)
        for receipt, indexes in receipts:
            for offset, index in enumerate(indexes, (await receipt).offset):
                offsets[index] = offset
    except BaseException:
        # Otherwise asyncio would log each of the other failures as never retrieved.
        for receipt, _ in receipts:
            receipt.cancel()
        raise
    return offsets


async def _enqueue_each(
    producer: AIOKafkaProducer, records: Sequence[Outgoing], receipts: list[_Receipt]
) -> None:
    for index, (topic, value, key, headers, partition) in enumerate(records):
        receipts.append((await producer.send(topic, value, key, partition, headers=list(headers)), [index]))


async def _enqueue_batches(
    producer: AIOKafkaProducer, records: Sequence[Outgoing], receipts: list[_Receipt]
) -> None:
    for (topic, number), indexes in (await _by_partition(producer, records)).items():
        batch, in_batch = producer.create_batch(), list[int]()
        for index in indexes:
            _, value, key, headers, _ = records[index]
            # An empty batch takes a record of any size.
            while batch.append(key=key, value=value, timestamp=None, headers=list(headers)) is None:
                receipts.append((await producer.send_batch(batch, topic, partition=number), in_batch))
                batch, in_batch = producer.create_batch(), []
            in_batch.append(index)
        receipts.append((await producer.send_batch(batch, topic, partition=number), in_batch))


async def _by_partition(
    producer: AIOKafkaProducer, records: Sequence[Outgoing]
) -> dict[Partition, list[int]]:
    numbers = {
        topic: sorted(await producer.partitions_for(topic)) for topic in {each.topic for each in records}
    }

    @cache
    def partition_of(topic: str, key: bytes | None, number: int | None) -> Partition:
        if number is None:
            number = DefaultPartitioner()(key, numbers[topic], numbers[topic])
        return Partition(topic, number)

    indexes: defaultdict[Partition, list[int]] = defaultdict(list)
    for index, record in enumerate(records):
        indexes[partition_of(record.topic, record.key, record.partition)].append(index)
    return indexes
