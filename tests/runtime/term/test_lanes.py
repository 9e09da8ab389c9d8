"""A listener and its inbox on the memory bus, with the test in the driver's place."""

import asyncio
import random
from contextlib import asynccontextmanager

import pytest

from sublet.adapters.bus.memory import MemoryBus
from sublet.api.envelope import Cause
from sublet.api.events import DeadLetter, TaskSubmitted
from sublet.controllers.framework.batching import TenantBatches, refuse_after
from sublet.controllers.framework.bus import Outgoing, Partition, Record
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.requests import Request, Requests, WatchTask
from sublet.controllers.wiring import SERVICES
from sublet.runtime import framing
from sublet.runtime.context import RuntimeContext
from sublet.runtime.term import listener
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.lanes import frames
from sublet.runtime.term.publisher import Publisher
from sublet.runtime.topics import Topics, ensure_topics
from sublet.runtime.wire import Watermark, wrap

TOPICS = Topics(partitions=1, shards=1)
BATCHES, REQUESTS = Partition(TOPICS.reports("intake"), 0), Partition(TOPICS.requests, 0)


@pytest.fixture
async def context():
    await ensure_topics(bus := MemoryBus(), TOPICS)
    return RuntimeContext(bus, TOPICS)


def batch(*tasks):
    """A task's first letter is its tenant."""
    return TaskEventBatch(0, [(TaskSubmitted(tenant=task[0], task=task), 1, Cause("")) for task in tasks])


def records(message, sender="intake/0", partition=BATCHES):
    return list(framing.pack(partition, wrap(message, sender, 1)))


async def send(context, *messages):
    await context.bus.send([record for message in messages for record in records(message)])


async def settle(turns=40):
    for _ in range(turns):
        await asyncio.sleep(0)


@asynccontextmanager
async def listening(context, positions=(), service="ledger"):
    inbox = Inbox(dict(positions), turn_events=1)
    reading = listener.Listener(context, SERVICES[service], Shard(), inbox)
    reading._unsynced.clear()
    await reading.resync(Publisher(context, SERVICES[service], f"{service}/0", 1))
    await reading.resume()
    inbox.watermarks.pop("observer/0", None)
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(reading.listen())
        yield inbox
        task.cancel()


def step(inbox):
    return [event.task for each in inbox.take() for event, _, _ in each.events]


async def test_a_tenant_overtakes_a_backlog_whose_own_watermark_advances_as_it_drains(context):
    await send(context, Watermark(10), batch("a1"), batch("a2"), Watermark(20), batch("a3"), batch("b1"))
    await send(context, Watermark(30), batch("a4"))
    async with listening(context) as inbox:
        await settle()
        steps = [(step(inbox), inbox.now(99).lagging) for _ in range(4)]

    assert inbox.watermark == 30
    assert steps == [(["a1", "b1"], {"a": 10}), (["a2"], {"a": 20}), (["a3"], {}), (["a4"], {})]


@pytest.mark.parametrize("seed", range(10))
async def test_whenever_leaders_crash_each_event_is_applied_once_and_in_order(context, monkeypatch, seed):
    """Two senders interleave the parts of their frames, and some frames mix tenants as released ones do."""
    monkeypatch.setattr(framing, "PART_BYTES", 70)
    monkeypatch.setattr(frames, "_COMPRESS_FROM_BYTES", 100)
    monkeypatch.setattr(listener, "CAPACITY", 6)
    chance, parts, written = random.Random(seed), [[], []], []
    for number in range(60):
        sender, tenants = chance.randrange(2), chance.choices("aaaabcd", k=chance.randint(1, 2))
        written += (tasks := [f"{tenant}{sender}-{number:02}-{n}" for n, tenant in enumerate(tenants)])
        parts[sender] += records(batch(*tasks), f"intake/{sender}")
    while left := [each for each in parts if each]:
        await context.bus.send([chance.choice(left).pop(0)])

    journal, applied = {}, []
    for _ in range(500):
        async with listening(context, journal) as inbox:
            for _ in range(chance.randrange(4)):
                await settle(chance.randrange(30))
                applied += step(inbox)
                journal |= inbox.positions.take_changes()
        if Inbox(journal).positions == {BATCHES: (await context.bus.bounds([BATCHES]))[BATCHES].stop}:
            break
    else:
        pytest.fail("The position never reached the end, or a tenant's was left behind.")

    assert sorted(applied, key=lambda task: task[:2]) == sorted(written)


async def test_a_step_serves_and_journals_only_a_few_of_many_tenants(context):
    tenants = "abcdefghijklmnopqrstuvwxyz"
    await send(context, *(batch(f"{tenant}{number}") for number in range(3) for tenant in tenants))
    async with listening(context) as inbox:
        await settle()
        applied = step(inbox)
        inbox.positions.take_changes()
        while tasks := step(inbox):
            applied += tasks
            assert len(tasks) < len(tenants) / 2
            assert len(inbox.positions.take_changes()) <= len(tasks) + 2

    assert len(applied) == 3 * len(tenants)


async def test_full_lanes_leave_the_rest_in_kafka_and_hold_up_no_request(context, monkeypatch):
    monkeypatch.setattr(frames, "_READ_AHEAD_BYTES", 1000)
    monkeypatch.setattr(listener, "CAPACITY", 2)
    await send(context, *(batch(f"a{number}") for number in range(9)), Watermark(10))
    async with listening(context) as inbox:
        await settle()
        for name in ("a1", "a2", "a3", "b1"):
            asking = Requests(0, [Request(name, name[0], WatchTask("t"))])
            await context.bus.send(records(asking, "gateway/x", REQUESTS))
        asked = []
        for _ in range(3):
            await settle()
            asked += [each.items[0].id for each in inbox.take() if isinstance(each, Requests)]

        assert asked == ["a1", "b1", "a2", "a3"]
        assert inbox.watermark == 0


async def test_a_step_is_bounded_in_bytes(context):
    await context.bus.send([Outgoing("sublet.task-submitted", bytes(300_000))] * 6)
    async with listening(context, service="intake") as inbox:
        sizes = []
        for _ in range(3):
            await settle()
            sizes.append(len(inbox.take()))

    assert sizes == [2, 2, 2]


def test_downstream_a_tenant_has_its_oldest_time_and_never_goes_back():
    inbox = Inbox({})
    inbox.watermarks.update(ledger=0, scaler=0)
    inbox.follow("ledger", Watermark(20, None, {"a": 8}))
    inbox.follow("scaler", Watermark(10, None, {"a": 5, "b": 7}))
    assert inbox.now(99).lagging == {"a": 5, "b": 7}

    inbox.take()
    inbox.follow("scaler", Watermark(10))
    assert (inbox.changed.is_set, inbox.now(99).lagging) == (True, {"a": 8})

    # A new leader reads its input again, and knows nothing yet of the topic of "c".
    inbox.follow("ledger", Watermark(9, None, {"c": 0}))
    assert inbox.now(99).lagging == {"a": 9}


def batches_of(sizes, time=1):
    batches = TenantBatches(Shard())
    for offset, (tenant, size) in enumerate(sizes):
        record = Record(Partition("topic", 3), offset, time, bytes(size), ())
        batches.add(record, TaskSubmitted(tenant=tenant, task=f"{offset}"), time, Cause(""))
    return batches.all


def test_a_batch_has_one_tenant_and_is_bounded_in_events_and_bytes():
    batches = batches_of([("a", 1)] * 100 + [("b", 200_000)] * 2 + [("a", 1)] * 100)

    sizes = [(wrap(each, "intake/0", 1).tenant, len(each.events)) for each in batches]
    assert sizes == [("a", 150), ("b", 1), ("b", 1), ("a", 50)]


def test_backdating_a_record_does_not_let_the_shared_topics_speak_again():
    [backdated] = batches_of([("a", 1)], time=1)

    kept, refused = refuse_after(50, backdated, 60, "own", TOPICS.of_event)

    assert not kept.events
    assert isinstance(refused.event, DeadLetter)
    assert (refused.event.topic, refused.event.partition) == ("sublet.task-submitted", 3)
