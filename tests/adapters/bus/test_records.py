"""Sending and reading, the same on both buses."""

import asyncio
import time

import pytest

from sublet.adapters.bus import polls
from sublet.controllers.framework.bus import BusError, Outgoing, Partition, RecordsLostError
from tests.adapters.bus.steps import put, stored, take, values


async def test_a_record_comes_back_as_it_was_sent(bus, partitions):
    await bus.send([Outgoing(partitions[2].topic, b"v", b"k", [("a", b"1"), ("a", b"")], partition=2)])
    [record] = await stored(bus, partitions[2])
    assert record._replace(time=0) == (partitions[2], 0, 0, b"v", (("a", b"1"), ("a", b"")))
    assert record.time == pytest.approx(time.time(), rel=0.01), "in seconds since the epoch"


async def test_an_empty_value_comes_back_empty(bus, partition):
    await put(bus, partition, b"")
    assert values(await stored(bus, partition)) == [b""]


async def test_offsets_come_back_in_the_order_of_the_records(bus, name, partitions):
    assert await bus.send([Outgoing(name, b"", partition=number) for number in (0, 1, 0, 0, 1)]) == [
        0,
        0,
        1,
        2,
        1,
    ]


async def test_a_send_of_many_batches_keeps_its_order(bus, partition):
    sent = [b"%300d" % number for number in range(12_000)]
    assert await put(bus, partition, *sent) == list(range(len(sent)))
    assert values(await stored(bus, partition)) == sent


async def test_many_tasks_send_at_once(bus, partition):
    offsets = await asyncio.gather(*(put(bus, partition, b"%d" % number) for number in range(100)))
    found = values(await stored(bus, partition))
    assert [found[offset] for [offset] in offsets] == [b"%d" % number for number in range(100)]


async def test_the_key_chooses_the_partition(bus, name, partitions):
    keys = [b"%d" % number for number in range(40)]
    await bus.send([Outgoing(name, key, key) for key in keys * 3])
    async with bus.read(dict.fromkeys(partitions, 0)) as reader:
        records = await take(reader, 120)
    assert len({(record.value, record.partition) for record in records}) == len(keys)
    assert {record.partition for record in records} == set(partitions)


async def test_a_record_needs_neither_key_nor_partition(bus, name, partitions):
    assert await bus.send([Outgoing(name, b"v")]) == [0]


async def test_asking_for_nothing_gets_nothing(bus):
    assert await bus.send([]) == []
    assert await bus.bounds([]) == {}
    assert await bus.describe([]) == {}
    async with bus.read({}) as reader:
        assert await reader.poll(0.01) == []


async def test_a_refused_send_leaves_the_bus_usable(bus, partition):
    with pytest.raises(BusError, match=r"\A.*(?i:too ?large).*\Z"):
        await put(bus, partition, bytes(2**20))
    await put(bus, partition, b"next")
    assert values(await stored(bus, partition)) == [b"next"]


async def test_a_refused_send_does_not_fail_another_tasks(bus, partition):
    sends = [put(bus, partition, value) for value in (b"before", bytes(2**20), b"after")]
    await asyncio.gather(*sends, return_exceptions=True)
    assert sorted(values(await stored(bus, partition))) == [b"after", b"before"]


async def test_a_reader_gets_only_its_partitions_from_its_offsets(bus, partitions):
    for partition in partitions:
        await put(bus, partition, b"a", b"b", b"c")
    async with bus.read({partitions[0]: 2, partitions[1]: 1}) as reader:
        records = await take(reader, 3)
        assert await reader.poll(0.05) == []
    assert sorted((record.partition.number, record.value) for record in records) == [
        (0, b"c"),
        (1, b"b"),
        (1, b"c"),
    ]


async def test_a_waiting_poll_wakes_for_each_partition_in_turn(bus, partitions):
    async with bus.read(dict.fromkeys(partitions, 0)) as reader:
        for partition in partitions * 2:
            records, _ = await asyncio.gather(
                asyncio.wait_for(reader.poll(3600), 30), put(bus, partition, b"v")
            )
            assert [record.partition for record in records] == [partition]


async def test_polling_without_waiting_still_gets_records(bus, partition):
    async with asyncio.timeout(30), bus.read({partition: 0}) as reader:
        sending = asyncio.create_task(put(bus, partition, b"v"))
        while not (records := await reader.poll(0)):
            pass
        await sending
    assert values(records) == [b"v"]


async def test_cancelled_polls_lose_no_record(bus, partition):
    async def trickle():
        for number in range(100):
            await put(bus, partition, b"%d" % number)

    records = []
    async with asyncio.timeout(30), bus.read({partition: 0}) as reader, asyncio.TaskGroup() as tasks:
        tasks.create_task(trickle())
        turns = 0
        while reader.positions[partition] < 100:
            poll = asyncio.create_task(reader.poll(30))
            # Each poll gets another number of turns of the loop, so the cancellation lands everywhere.
            for _ in range(turns := (turns + 1) % 9):
                await asyncio.sleep(0)
            poll.cancel()
            await asyncio.wait([poll])
            records += [] if poll.cancelled() else poll.result()
    assert values(records) == [b"%d" % number for number in range(100)]


async def test_positions_move_only_with_a_poll(bus, partitions):
    start = dict.fromkeys(partitions[:2], 0)
    async with bus.read(start) as reader:
        await put(bus, partitions[0], b"a", b"b")
        assert reader.positions == start
        await take(reader, 2)
        assert reader.positions == {partitions[0]: 2, partitions[1]: 0}


async def test_bounds_follow_sends_and_trims(bus, partitions):
    first, second = partitions[:2]
    await put(bus, first, b"a", b"b", b"c")
    await bus.trim(first, before=2)
    assert await bus.bounds([first, second]) == {first: range(2, 3), second: range(0)}
    assert values(await stored(bus, first)) == [b"c"]


async def test_a_partition_trimmed_to_its_end_goes_on_counting(bus, partition):
    await put(bus, partition, b"a", b"b")
    await bus.trim(partition, before=2)
    bounds = (await bus.bounds([partition]))[partition]
    assert (bounds.start, bounds.stop) == (2, 2)
    assert await put(bus, partition, b"c") == [2]


@pytest.mark.parametrize("before", [-1, 0, 1])
async def test_trimming_what_is_gone_changes_nothing(bus, partition, before):
    await put(bus, partition, b"a", b"b")
    await bus.trim(partition, before=1)
    await bus.trim(partition, before)
    assert values(await stored(bus, partition)) == [b"b"]


async def test_trimming_past_the_end_is_refused(bus, partition):
    await put(bus, partition, b"a")
    with pytest.raises(RecordsLostError):
        await bus.trim(partition, before=2)
    assert values(await stored(bus, partition)) == [b"a"]


@pytest.mark.parametrize("offset", [-1, 0, 3])
async def test_a_position_outside_the_partition_is_an_error_and_never_a_jump(bus, partition, offset):
    await put(bus, partition, b"a", b"b")
    await bus.trim(partition, before=1)
    with pytest.raises(RecordsLostError, match=partition.topic):
        async with bus.read({partition: offset}) as reader:
            await take(reader, 1)


async def test_a_partition_that_does_not_exist_is_named(bus, name, partitions):
    for call in (put(bus, Partition(name, 4), b"v"), stored(bus, Partition(name, 4))):
        with pytest.raises(BusError, match=f"Topic {name} has no partition 4"):
            await call


@pytest.mark.parametrize("in_headers", [False, True])
async def test_a_poll_is_bounded_in_bytes(bus, partition, monkeypatch, in_headers):
    monkeypatch.setattr(polls, "MAX_POLL_BYTES", 25_000)
    value, headers = (b"", [("h", b"x" * 10_000)]) if in_headers else (b"x" * 10_000, [])
    await bus.send([Outgoing(partition.topic, value, headers=headers, partition=partition.number)] * 10)
    async with bus.read({partition: 0}) as reader:
        while (position := reader.positions[partition]) < 10:
            offsets = [record.offset for record in await reader.poll(5)]
            assert offsets == list(range(position, reader.positions[partition]))
            assert 1 <= len(offsets) <= 3


async def test_a_backlog_does_not_hold_up_a_quiet_partition(bus, partitions, monkeypatch):
    monkeypatch.setattr(polls, "MAX_POLL_RECORDS", 10)
    for deep in partitions[:-1]:
        await put(bus, deep, *[b"flood"] * 100)
    await put(bus, partitions[-1], b"quiet")
    async with bus.read(dict.fromkeys(partitions, 0)) as reader:
        first = await reader.poll(5)
        assert sorted(values(first)) == [*[b"flood"] * 9, b"quiet"]
        assert len({(each.partition, each.offset) for each in first + await take(reader, 291)}) == 301


async def test_a_large_send_puts_each_key_where_a_small_one_does(bus, name, partitions):
    records = [Outgoing(name, b"%d " % n * 1000, key=b"key-%d" % (n % 7)) for n in range(300)]
    offsets = await bus.send(records[:7]) + await bus.send(records[7:])
    found = {each.value: each for partition in partitions for each in await stored(bus, partition)}
    assert [found[record.value].offset for record in records] == offsets
    assert len({(record.key, found[record.value].partition) for record in records}) == 7


async def test_a_large_send_with_a_record_that_is_too_large_is_refused(bus, partition):
    with pytest.raises(BusError):
        await put(bus, partition, *[b"v"] * 100, b"x" * 2**21)
    assert await put(bus, partition, b"after")
