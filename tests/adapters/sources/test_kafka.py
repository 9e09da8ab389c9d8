"""Consumer lag on a real broker. `tests/real/test_secure_kafka_source.py` has the contract and logins."""

import asyncio
import os
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewPartitions, RecordsToDelete
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import CommitFailedError, IllegalStateError

from loadtest.stack.process import Server
from loadtest.stack.rigs.life_cycle import life_cycle
from loadtest.stack.servers.java import java
from loadtest.stack.waiting import until
from sublet.adapters.bus.kafka.internals import WaryConnection
from sublet.adapters.sources import Consumer, Reading, SourceError
from sublet.adapters.sources.kafka import KafkaSource
from sublet.adapters.sources.kafka import source as source_module
from sublet.adapters.sources.kafka.link import BrokerLink
from sublet.adapters.sources.kafka.protocol import OffsetFetchRequestV8
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import KafkaLag
from tests.adapters.sources.contract import outcome
from tests.adapters.sources.kafka_queue import PARTITIONS, kafka_queue

METADATA, LIST_OFFSETS, OFFSET_FETCH, DESCRIBE_GROUPS, FETCH = 3, 2, 9, 15, 1


@pytest.fixture
async def queue(kafka):
    async with kafka_queue(kafka.bootstrap) as made:
        yield made


@pytest.fixture
def clock(monkeypatch):
    """The source's clock, which stands still until a test moves it."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(source_module, "time", clock)
    return clock


@pytest.fixture
async def source(queue, clock):
    async with KafkaSource(queue.spec, SourceSecret()) as opened:
        yield opened


@pytest.fixture
def wire(monkeypatch):
    """Counts the source's requests by their API key, and lets a test change or hold the broker's answers."""
    wire, send = SimpleNamespace(sent=Counter(), change={}), BrokerLink.send

    async def watched(link, request):
        wire.sent[request.API_KEY] += 1
        response = await send(link, request)
        if asyncio.iscoroutine(held := wire.change.get(request.API_KEY, id)(response)):
            await held
        return response

    monkeypatch.setattr(BrokerLink, "send", watched)
    return wire


@pytest.fixture
async def transactions(queue):
    async with AIOKafkaProducer(bootstrap_servers=queue.bootstrap, transactional_id=queue.name) as producer:
        yield producer


async def until_end_is(queue, offset):
    """A transaction's marker is written a moment after its end is acknowledged."""
    async with queue.consumer("ends", isolation_level="read_committed") as consumer:

        async def has_ended():
            return (await consumer.end_offsets([queue.partition(0)]))[queue.partition(0)] == offset

        await until(has_ended)


async def until_consumers(queue, count, **changes):
    async def reading():
        found = await queue.read(**changes)
        return len(found.consumers or ()) == count and found

    return await until(reading, every_s=0.1)


async def test_a_group_that_never_committed_is_at_zero_and_wakes_on_the_first_record(queue, source):
    assert await source.read(queue.spec) == Reading(0, None, (), PARTITIONS)
    await queue.put(1)
    assert await source.read(queue.spec) == Reading(1, None, None, 1)


async def test_lag_adds_up_over_partitions_and_topics_and_falls_with_commits(queue, source):
    await queue.create(other := f"{queue.name}-other")
    spec = queue.spec_with(topics=(queue.name, other))
    await queue.put(5)
    await queue.put(2, partition=1)
    await queue.put(4, topic=other)
    assert await source.read(spec) == Reading(11, None, None, 3)
    await queue.commit(3)
    assert await outcome(source, spec) == 8


@pytest.mark.parametrize("commit", [None, 2])
async def test_deleted_records_are_no_lag(queue, source, clock, commit):
    await queue.put(10)
    if commit:
        await queue.commit(commit)
    await queue.admin.delete_records({queue.partition(0): RecordsToDelete(7)})
    assert await outcome(source, queue.spec) == 3
    await queue.admin.delete_records({queue.partition(0): RecordsToDelete(10)})
    clock.now += source_module.PERIOD_S
    assert await outcome(source, queue.spec) == 0


async def test_a_commit_beyond_the_log_hides_no_record(queue, source):
    await queue.put(2)
    await queue.commit(1000)
    assert await outcome(source, queue.spec) == 2


async def test_a_slow_task_stays_lag_however_long_its_commit_stands_still(queue, source, clock):
    await queue.put(2)
    await queue.commit(1)
    for clock.now in (0, 1, 60, 3600):
        assert await outcome(source, queue.spec) == 1


async def test_an_open_transaction_and_a_commit_marker_are_no_lag(queue, source, transactions):
    async with transactions.transaction():
        await transactions.send_and_wait(queue.name, b"task", partition=0)
        assert await outcome(source, queue.spec) == 0
    await until_end_is(queue, 2)
    assert await outcome(source, queue.spec) == 2
    await queue.commit(1)
    assert (await queue.read()).waiting == 0
    # A group that is advancing is not scanned until it stops.
    assert [await outcome(source, queue.spec) for _ in range(3)] == [1, 0, 0]


async def test_aborted_records_are_no_lag_and_hide_no_later_record(queue, source, transactions):
    await transactions.begin_transaction()
    for _ in range(3):  # Each takes a fetch of its own.
        await transactions.send_and_wait(queue.name, os.urandom(100_000), partition=0)
    await transactions.abort_transaction()
    await until_end_is(queue, 4)
    assert await outcome(source, queue.spec) == 0
    async with transactions.transaction():
        await transactions.send_and_wait(queue.name, b"task", partition=0)
    await until_end_is(queue, 6)
    assert await outcome(source, queue.spec) == (await queue.read()).waiting == 6


async def test_one_hot_partition_asks_for_one_worker(queue, source, clock):
    await queue.put(500)
    assert await source.read(queue.spec) == Reading(500, None, None, 1)
    await queue.put(1, partition=1)
    assert (await source.read(queue.spec)).most_workers == 2
    await queue.commit(1, partition=1)
    assert (await source.read(queue.spec)).most_workers == 2
    clock.now += source_module.IN_USE_S
    assert (await source.read(queue.spec)).most_workers == 1


async def test_topics_do_not_add_workers_under_the_range_assignor(queue):
    await queue.create(other := f"{queue.name}-other")
    topics = (queue.name, other)
    assert (await queue.read(topics=topics)).most_workers == 2 * PARTITIONS
    async with queue.consumer("a", *topics, partition_assignment_strategy=[RangePartitionAssignor]):
        assert (await until_consumers(queue, 1, topics=topics)).most_workers == PARTITIONS


async def test_new_partitions_and_a_reset_commit_are_seen_in_the_next_period(queue, source, clock):
    await queue.put(2)
    await queue.commit(2)
    assert await outcome(source, queue.spec) == 0
    await queue.commit(0)
    await queue.admin.create_partitions({queue.name: NewPartitions(PARTITIONS + 1)})

    async def is_seen():
        clock.now += source_module.PERIOD_S
        await queue.producer.client.force_metadata_update()
        return len(await queue.producer.partitions_for(queue.name)) > PARTITIONS

    await until(is_seen)
    await queue.put(1, partition=PARTITIONS)
    assert await outcome(source, queue.spec) == 3


async def test_only_the_member_whose_partition_has_lag_is_busy_and_reading_disturbs_nobody(queue):
    await queue.put(1)
    async with queue.consumer("a") as a, queue.consumer("b", group_instance_id="pod-b") as b:
        await until(lambda: len(a.assignment()) in (1, 2) and b.assignment())
        generation = a._coordinator.generation
        reading = await until_consumers(queue, 2)
        assert set(reading.consumers) == {
            Consumer(("a",), "127.0.0.1", queue.partition(0) in a.assignment()),
            Consumer(("pod-b", "b"), "127.0.0.1", queue.partition(0) in b.assignment()),
        }
        await a.commit({queue.partition(number): 0 for _, number in a.assignment()})
        assert a._coordinator.generation == generation


async def test_nobody_is_known_to_be_idle_during_a_rebalance(queue):
    # The first member learns of the rebalance only with a heartbeat, so the group waits for it.
    async with queue.consumer("a", heartbeat_interval_ms=9000) as a:
        await until_consumers(queue, 1)
        joining = asyncio.create_task((b := queue.consumer("b")).start())

        async def is_unknown():
            return await queue.read() == Reading(0, None, None, PARTITIONS)

        await until(is_unknown, 8)
        await a.stop()
        await joining
        await b.stop()


async def test_a_group_on_the_new_consumer_protocol_has_members_too(queue, tmp_path):
    await queue.put(1)
    properties = ("group.protocol=consumer", "client.id=new", "enable.auto.commit=false")
    command = [
        *java("org.apache.kafka.tools.consumer.ConsoleConsumer"),
        *("--bootstrap-server", queue.bootstrap, "--topic", queue.name, "--group", queue.name),
        *(word for each in properties for word in ("--command-property", each)),
    ]
    with Server("A consumer", command, log=tmp_path / "consumer.log", ready=lambda: True):
        reading = await until_consumers(queue, 1)
    assert reading == Reading(1, None, (Consumer(("new",), "127.0.0.1", True),), 1)


async def test_a_missing_topic_is_an_error_that_fails_no_other_pool(queue, source, wire):
    missing = queue.spec_with(topics=(queue.name, "no-such-topic"))
    error, count = await asyncio.gather(outcome(source, missing), outcome(source, queue.spec))
    assert (error.reason, error.message, count) == (
        "NotFound",
        "Kafka does not have the topic no-such-topic",
        0,
    )


async def test_a_deleted_topic_is_an_error_and_not_the_last_zero(queue, source):
    assert await outcome(source, queue.spec) == 0
    await queue.admin.delete_topics([queue.name])

    async def is_missing():
        return getattr(await outcome(source, queue.spec), "reason", None) == "NotFound"

    await until(is_missing, 30)


async def test_reading_never_asks_for_a_topic_to_be_created(queue, source, monkeypatch):
    send, allowed = BrokerLink.send, []

    def watched(link, request):
        allowed.extend([request.allow_auto_topic_creation] if request.API_KEY == METADATA else [])
        return send(link, request)

    monkeypatch.setattr(BrokerLink, "send", watched)
    await source.read(queue.spec)
    assert allowed == [False]


def lose_a_leader(response):
    partitions = response.topics[0][-1]
    partitions[0] = (5, partitions[0][1], -1, [], [])


@pytest.mark.parametrize(
    ("api_key", "change"),
    [
        (METADATA, lose_a_leader),
        (METADATA, lambda response: response.topics.clear()),
        (LIST_OFFSETS, lambda response: response.topics[0][1].pop()),
        (OFFSET_FETCH, lambda response: response.groups[0][1][0][1].pop()),
        (DESCRIBE_GROUPS, lambda response: response.groups.clear()),
    ],
)
async def test_a_partial_answer_is_an_error_and_never_zero(queue, source, wire, api_key, change):
    wire.change[api_key] = change
    assert (await outcome(source, queue.spec)).reason == "Incomplete"
    wire.change.clear()
    assert await outcome(source, queue.spec) == 0


async def test_pools_share_requests_and_ask_only_for_ends_while_at_rest(queue, source, wire):
    await queue.create(*(names := [f"{queue.name}-{number}" for number in range(5)]))
    specs = [queue.spec_with(group=name, topics=(name,)) for name in names]

    async def tick():
        wire.sent.clear()
        return await asyncio.gather(*(outcome(source, spec) for spec in specs))

    await tick()
    assert await tick() == [0] * 5
    assert wire.sent == {LIST_OFFSETS: 1}
    for name in names[:3]:
        await queue.put(1, topic=name)
    assert await tick() == [1, 1, 1, 0, 0]
    assert wire.sent[FETCH] == 1
    await tick()
    assert [wire.sent[key] for key in (LIST_OFFSETS, OFFSET_FETCH, DESCRIBE_GROUPS, FETCH)] == [1, 1, 1, 0]


@pytest.mark.parametrize("takes_many_groups", [True, False])
async def test_groups_on_one_topic_have_lags_of_their_own(queue, source, monkeypatch, takes_many_groups):
    if not takes_many_groups:
        monkeypatch.setattr(OffsetFetchRequestV8, "API_VERSION", 1000)
    await queue.put(5)
    await queue.commit(2, group=(other := f"{queue.name}-other"))
    specs = (queue.spec, queue.spec_with(group=other))
    assert await asyncio.gather(*(outcome(source, spec) for spec in specs)) == [5, 3]


async def test_a_slow_group_delays_no_pool_at_rest_and_its_cancellation_fails_no_other(queue, source, wire):
    await queue.create(other := f"{queue.name}-other")
    resting = queue.spec_with(topics=(other,))
    await source.read(resting)
    await queue.put(1)
    wire.sent.clear()
    wire.change[OFFSET_FETCH] = lambda response: answered.wait()
    answered = asyncio.Event()
    first, second = (asyncio.create_task(outcome(source, queue.spec_with(group=name))) for name in "ab")
    await until(lambda: wire.sent[OFFSET_FETCH])
    assert await outcome(source, resting) == 0
    first.cancel()
    answered.set()
    assert await second == 1


async def test_an_answer_over_the_limit_is_refused(queue, source, monkeypatch):
    await queue.producer.send_and_wait(queue.name, os.urandom(50_000))
    monkeypatch.setattr(WaryConnection, "most_answer_bytes", 10_000)
    assert (await outcome(source, queue.spec)).reason == "InvalidAnswer"


async def test_a_server_that_is_not_kafka_is_an_error_and_nothing_of_its_answer_is_logged(caplog):
    async def answer(reader, writer):
        writer.write(b"\0\0\0\x07private")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        spec = KafkaLag(servers=f"127.0.0.1:{server.sockets[0].getsockname()[1]}", group="g", topics=("t",))
        async with KafkaSource(spec, SourceSecret()) as source:
            error = await outcome(source, spec)
    assert isinstance(error, SourceError)
    assert not caplog.text


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"sasl": "gssapi"}, "sasl is not"),
        ({"tls": "maybe"}, "tls is neither"),
        ({"username": "team"}, "key password"),
        ({"sasl": "oauthbearer"}, "key token"),
    ],
)
def test_a_secret_that_cannot_be_used_names_the_key(values, words):
    with pytest.raises(SourceError, match=words) as raised:
        KafkaSource(KafkaLag(servers="127.0.0.1:1", group="g", topics=("t",)), SourceSecret(values))
    assert raised.value.reason == "SecretUnusable"


async def test_a_pool_goes_from_zero_up_down_and_to_zero_and_loses_no_message(queue):
    async def put(bodies):
        for number, body in enumerate(bodies):
            await queue.producer.send(queue.name, body.encode(), partition=number % PARTITIONS)
        await queue.producer.flush()

    async def consume(pod):
        async with queue.consumer(pod.name) as consumer:
            while not pod.is_stopping:
                for partition, (record,) in (await consumer.getmany(timeout_ms=100, max_records=1)).items():
                    await pod.work(record.value.decode())
                    # If a rebalance took the partition meanwhile, its new owner gets the record again.
                    with suppress(CommitFailedError, IllegalStateError):
                        await consumer.commit({partition: record.offset + 1})

    await life_cycle({"kafka": queue.spec.model_dump(), "interval": "0.1s"}, put, consume)
