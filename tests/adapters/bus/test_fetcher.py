import asyncio

from sublet.controllers.framework.bus import BusError, Fetched, Outgoing, Partition, RecordsLostError


def records(partition, *values):
    return [Outgoing(partition.topic, value, partition=partition.number) for value in values]


async def test_an_error_concerns_only_its_partition(bus, partitions):
    good, trimmed, missing = *partitions[:2], Partition(f"{partitions[0].topic}-missing", 0)
    await bus.send([*records(good, b"0", b"1", b"2"), *records(trimmed, b"0", b"1")])
    await bus.trim(trimmed, 1)

    async with bus.fetcher() as fetcher:
        answers = await fetcher.fetch({missing: 0, trimmed: 0, good: 1})

    assert [record.value for record in answers[good].records] == [b"1", b"2"]
    assert answers[good][1:] == (range(1, 3), 3, 3)
    assert isinstance(answers[trimmed], RecordsLostError)
    assert isinstance(answers[missing], BusError)


async def test_a_backlog_comes_in_parts_however_large_its_records(bus, partition):
    values = [bytes([number]) * 900_000 for number in range(3)]
    await bus.send(records(partition, *values))

    async with bus.fetcher() as fetcher:
        for offset, value in enumerate(values):
            fetched = (await fetcher.fetch({partition: offset}))[partition]
            assert [record.value for record in fetched.records] == [value]
            assert fetched[1:] == (range(offset, offset + 1), 3, 3)


async def test_a_long_poll_ends_with_the_next_record(bus, partitions):
    async with bus.fetcher() as fetcher:
        assert (await fetcher.fetch({partitions[1]: 0}))[partitions[1]] == Fetched([], range(0), 0, 0)
        waiting = asyncio.create_task(fetcher.fetch(dict.fromkeys(partitions, 0), 60))
        await bus.send(records(partitions[1], b"new"))

        assert [record.value for record in (await waiting)[partitions[1]].records] == [b"new"]
