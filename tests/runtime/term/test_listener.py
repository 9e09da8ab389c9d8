"""Topics that change under a listener, on real Kafka: only there do they have IDs, or grow."""

import asyncio
import uuid
from dataclasses import replace

import pytest
from aiokafka.admin import NewPartitions

from loadtest.stack.rigs import topics as public
from loadtest.stack.rigs.recreating import recreate
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.controllers.framework.bus import BusError, Outgoing, Partition, RecordsLostError, Topic
from sublet.controllers.framework.controller import Shard
from sublet.controllers.wiring import SERVICES
from sublet.runtime.context import RuntimeContext
from sublet.runtime.term import listener
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.topics import Topics


@pytest.fixture
async def context(kafka, monkeypatch):
    monkeypatch.setattr(listener, "_CHECK_TOPICS_EVERY_S", 0.05)
    async with KafkaBus(KafkaSettings(kafka.bootstrap)) as bus:
        topics = Topics(uuid.uuid4().hex)
        names = (f"{topics.prefix}.eviction", f"{topics.prefix}.node-metric", topics.reports("actuator"))
        await bus.create([Topic(name, 1, 3600) for name in names])
        yield RuntimeContext(bus, topics, None, None)


@pytest.fixture
async def admin(kafka):
    async with public.Topics(kafka.bootstrap, "").admin() as admin:
        yield admin


async def resumed(context, service, inbox):
    resuming = listener.Listener(context, SERVICES[service], Shard(0, 1), inbox)
    await resuming.resume()
    return resuming


async def read_one_and_regrow(context, admin, service, event):
    """Returns the partition, and an inbox whose offset in it the new topic holds too."""
    partition, inbox = Partition(f"{context.topics.prefix}.{event}", 0), Inbox({})
    await resumed(context, service, inbox)
    inbox.positions[partition] = 1
    await recreate(context.bus, admin, partition.topic)
    await context.bus.send([Outgoing(partition.topic, b"{}")] * 2)
    return partition, inbox


async def test_a_recreated_topic_is_a_loss_even_once_it_has_grown_past_the_offset(context, admin):
    partition, inbox = await read_one_and_regrow(context, admin, "scaler", "eviction")

    with pytest.raises(RecordsLostError, match="eviction: it was recreated"):
        await resumed(context, "scaler", inbox)

    skipping = await resumed(replace(context, skip_lost_records=True), "scaler", inbox)
    assert skipping.positions[partition] == 0
    assert (await resumed(context, "scaler", inbox)).positions[partition] == 0


async def test_readings_are_read_from_the_start_of_a_recreated_topic(context, admin):
    partition, inbox = await read_one_and_regrow(context, admin, "balancer", "node-metric")

    assert (await resumed(context, "balancer", inbox)).positions[partition] == 0


async def test_a_service_that_never_catches_up_still_finds_new_partitions(context, admin):
    topic, inbox = f"{context.topics.prefix}.eviction", Inbox({})
    scaler = await resumed(context, "scaler", inbox)

    await admin.create_partitions({topic: NewPartitions(2)})

    with pytest.RaisesGroup(pytest.RaisesExc(BusError, match="has gained partitions")):
        await asyncio.wait_for(scaler.listen(), 30)
    await context.bus.send([Outgoing(topic, b"{}", partition=1)])
    assert (await resumed(context, "scaler", inbox)).positions[Partition(topic, 1)] == 0
