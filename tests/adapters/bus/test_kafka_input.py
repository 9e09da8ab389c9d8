"""What other programs do to the topics that Sublet reads."""

import asyncio
import math
from unittest.mock import ANY

import pytest
from aiokafka import AIOKafkaClient, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.producer import message_accumulator
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from sublet.adapters.bus.kafka import batches
from sublet.api.envelope import UnreadableError, decode
from sublet.controllers.framework.bus import Partition, Topic
from tests.adapters.bus.steps import PATIENCE_S, joined, next_assignment, put, stored, take, values

pytestmark = pytest.mark.parametrize("unopened_bus", ["kafka"], indirect=True)


@pytest.fixture
async def admin(kafka, bus):
    """Opened after the bus, so that it is closed before the bus is checked for leaks."""
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.bootstrap)
    await admin.start()
    yield admin
    await admin.close()


async def test_only_committed_records_are_read_and_positions_pass_the_markers(kafka, bus, name, partition):
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, transactional_id=name) as producer:
        for value, end in [(b"aborted", producer.abort_transaction), (b"kept", producer.commit_transaction)]:
            await producer.begin_transaction()
            await producer.send_and_wait(name, value, partition=0)
            await end()

    records = []
    async with asyncio.timeout(PATIENCE_S), bus.read({partition: 0}) as reader:
        while reader.positions[partition] < 4:
            records += await reader.poll(0.05)
    assert [(record.offset, record.value) for record in records] == [(2, b"kept")]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
async def test_compressed_records_are_read(kafka, bus, name, partition, codec):
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, compression_type=codec) as producer:
        await producer.send_and_wait(name, b"again " * 1000, partition=0)
    assert values(await stored(bus, partition)) == [b"again " * 1000]


async def test_nulls_are_read_as_empty(kafka, bus, name, partition):
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as producer:
        await producer.send_and_wait(name, None, b"key", partition=0, headers=[("h", None)])
    [record] = await stored(bus, partition)
    assert (record.value, record.headers) == (b"", (("h", b""),))


async def test_added_partitions_are_assigned_and_can_be_used(admin, bus, name, partition):
    await put(bus, partition, b"old")
    async with joined(bus, name) as (member, _):
        await admin.create_partitions({name: NewPartitions(5)})
        assert await next_assignment(member) == {0, 1, 2, 3, 4}
    assert await put(bus, Partition(name, 4), b"new") == [0]


@pytest.mark.parametrize(
    ("config", "retention_s", "compacted"),
    [
        ({"retention.ms": "-1", "retention.bytes": "1000"}, math.inf, False),
        ({"cleanup.policy": "compact"}, None, True),
    ],
)
async def test_retention_is_none_only_if_nothing_drops_records(
    admin, bus, name, config, retention_s, compacted
):
    await admin.create_topics([NewTopic(name, 1, 1, topic_configs=config)])
    await bus.create([Topic(name, 1, 60)])
    assert await bus.describe([name]) == {name: Topic(name, 1, retention_s, compacted, ANY)}


async def test_no_fetch_leaves_out_a_partition_of_a_busy_reader(bus, partitions, monkeypatch):
    """The next record of that partition would have to wait until the fetch timed out."""
    fetched = []
    send = AIOKafkaClient.send

    async def noting_fetches(client, node, request, **options):
        if isinstance(request, FetchRequest):
            fetched.extend(len(asked) for _, asked in request.topics)
        return await send(client, node, request, **options)

    monkeypatch.setattr(AIOKafkaClient, "send", noting_fetches)
    async with bus.read(dict.fromkeys(partitions, 0)) as reader:
        for partition in partitions:
            await put(bus, partition, b"v")
            await asyncio.sleep(0.2)  # Being busy is what is tested.
            await take(reader, 1)
    assert set(fetched) == {len(partitions)}


def why_unreadable(record):
    with pytest.raises(UnreadableError) as caught:
        decode(record.value, record.headers)
    assert caught.value.reason == "UnreadableBatch"
    return str(caught.value)


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
async def test_a_batch_that_expands_past_the_limit_is_named_and_passed(
    kafka, bus, name, partition, codec, monkeypatch
):
    monkeypatch.setattr(batches, "LARGEST_BATCH_BYTES", 10_000)
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, compression_type=codec) as producer:
        batch = producer.create_batch()
        for _ in range(3):
            batch.append(key=None, value=b"x" * 4000, timestamp=None)
        await (await producer.send_batch(batch, name, partition=0))
        await producer.send_and_wait(name, b"y" * 9000, partition=0)
    async with bus.read({partition: 0}) as reader:
        stand_in, after = await take(reader, 2)
    assert "from offset 0 to 2" in why_unreadable(stand_in)
    assert after.value == b"y" * 9000


async def test_a_header_whose_name_is_not_utf8_does_not_stop_the_partition(
    kafka, bus, name, partition, monkeypatch
):
    class Latin1(str):
        __slots__ = ()

        def encode(self, *_):
            return b"\xe9"

    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as producer:
        with monkeypatch.context() as patch:
            # The compiled builder takes only a plain string.
            patch.setattr(message_accumulator, "DefaultRecordBatchBuilder", _DefaultRecordBatchBuilderPy)
            batch = producer.create_batch()
        batch.append(key=None, value=b"v", timestamp=None, headers=[(Latin1("e"), b"")])
        await (await producer.send_batch(batch, name, partition=0))
    await put(bus, partition, b"after")
    async with bus.read({partition: 0}) as reader:
        odd, after = await take(reader, 2)
    assert (odd.value, odd.headers) == (b"v", (("\ufffd", b""),))
    assert after.value == b"after"
