"""Topics that change under a listener, on real Kafka: only there do they have IDs, or grow."""

import asyncio
import uuid
from dataclasses import replace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewPartitions

from loadtest.stack.rigs import topics as public
from loadtest.stack.rigs.recreating import recreate
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.controllers.framework.bus import BusError, Outgoing, Partition, RecordsLostError, Topic
from sublet.controllers.framework.controller import Shard
from sublet.controllers.intake import read_own_record
from sublet.controllers.wiring import SERVICES
from sublet.runtime.context import RuntimeContext
from sublet.runtime.term import listener
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.lanes import own_topics
from sublet.runtime.topics import Topics
from tests.runtime.term.test_own_topics import submission, with_own_topics
from tests.runtime.world import World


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


async def test_an_own_topic_that_grows_is_blocked_or_is_recreated_ends_no_term(
    context, admin, monkeypatch, kafka
):
    monkeypatch.setattr(own_topics, "_SURVEY_EVERY_S", 0.1)
    inbox, name, tasks = Inbox({}), context.topics.of_tenant("a"), []
    reading = own_topics.OwnTopics(replace(context, heartbeat_s=0.1), Shard(), inbox, read_own_record)
    reading.follow(with_own_topics(World(a=1), "a").context.policy)

    async def step_until(condition):
        while True:
            tasks.extend(event.task for batch in inbox.take() for event, _, _ in batch.events)
            if condition(now := inbox.now(context.clock())):
                return now
            await inbox.changed.wait(0.1)

    async def write(task, partition=0):
        await context.bus.send([submission(task, topic=name, partition=partition)])

    producer = AIOKafkaProducer(
        bootstrap_servers=kafka.bootstrap, transactional_id=name, compression_type="gzip"
    )
    async with asyncio.timeout(60), asyncio.TaskGroup() as group, producer:
        running = group.create_task(reading.run())
        await step_until(lambda now: now.watermark_of("a") > 0)
        await admin.create_partitions({name: NewPartitions(2)})
        await write("in-a-new-partition", 1)
        await step_until(lambda _: tasks)

        await producer.begin_transaction()
        await producer.send_and_wait(name, submission("aborted").value, partition=0)
        await write("behind-it")
        now = await step_until(lambda now: now.watermark - now.watermark_of("a") > 0.3)
        assert (now.lag_causes["a"].reason, len(tasks)) == ("OpenTransaction", 1)
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send_and_wait(name, submission("committed").value, partition=0)
        await step_until(lambda now: len(tasks) == 3 and not now.lagging)

        await admin.delete_topics([name])
        await step_until(lambda now: "a" in now.lag_causes and "recreated" in now.lag_causes["a"].detail)
        await write("afterwards")
        await step_until(lambda now: len(tasks) == 4 and not now.lagging)
        running.cancel()

    assert tasks == ["in-a-new-partition", "behind-it", "committed", "afterwards"]
