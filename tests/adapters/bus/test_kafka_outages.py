"""A broker or a member that goes away."""

import asyncio
import socket
import sys
from contextlib import AsyncExitStack, contextmanager

import pytest

from loadtest.stack.process import LOOPBACK, Server
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.controllers.framework.bus import BusError, Topic
from tests.adapters.bus.steps import PATIENCE_S, joined, next_assignment, put, stored, take, values

ALL = {0, 1, 2, 3}

OTHER_MEMBER = """
import asyncio, sys
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings

async def main(servers, name):
    async with KafkaBus(KafkaSettings(servers), session_s=2) as bus, bus.join_group(name, name) as member:
        async for hand in member:
            print("holds", len(hand), flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def unopened_bus(kafka):
    return KafkaBus(KafkaSettings(kafka.bootstrap), session_s=2)


@pytest.fixture
def hasty_bus(kafka):
    return KafkaBus(KafkaSettings(kafka.bootstrap), deadline_s=2)


@contextmanager
def frozen(server):
    server.freeze()
    try:
        yield
    finally:
        server.thaw()


async def test_every_call_to_a_frozen_broker_fails_and_the_bus_works_afterwards(
    kafka, hasty_bus, name, partitions
):
    doubtful, partition = partitions[:2]
    async with hasty_bus as bus, bus.read({partition: 0}) as reader:
        await put(bus, partition, b"before")
        await take(reader, 1)
        with frozen(kafka.server):
            calls = asyncio.gather(
                reader.poll(0.1),
                put(bus, doubtful, b"may be stored"),
                bus.read({partition: 0}).__aenter__(),
                bus.bounds([partition]),
                bus.trim(partition, 0),
                bus.describe([name]),
                bus.create([Topic(f"{name}.new", 1, None)]),
                KafkaBus(KafkaSettings(kafka.bootstrap), deadline_s=1).__aenter__(),
                return_exceptions=True,
            )
            polled, *failures = await asyncio.wait_for(calls, PATIENCE_S)
        assert polled == []
        assert [type(failure) for failure in failures] == [BusError] * 7
        assert [len(str(failure).splitlines()) for failure in failures] == [1] * 7

        await put(bus, partition, b"after")
        assert values(await take(reader, 1)) == [b"after"]


async def test_closing_needs_no_broker_and_leaves_nothing_running(kafka, hasty_bus, name, partition):
    before = asyncio.all_tasks()
    async with AsyncExitStack() as opened:
        bus = await opened.enter_async_context(hasty_bus)
        await opened.enter_async_context(bus.read({partition: 0}))
        await opened.enter_async_context(joined(bus, name))
        await put(bus, partition, b"v")
        with frozen(kafka.server):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(put(bus, partition, b"in flight"), 0.1)
            await asyncio.wait_for(opened.aclose(), PATIENCE_S)
            assert asyncio.all_tasks() <= before
    with pytest.raises(BusError, match="closed"):
        await put(bus, partition, b"v")


async def test_readers_senders_and_members_outlast_a_crash_of_the_broker(kafka, bus, name, partition):
    async with bus.read({partition: 0}) as reader, joined(bus, name) as (member, _):
        await put(bus, partition, b"before")
        kafka.server.kill()
        try:
            with pytest.raises(BusError, match=kafka.bootstrap):
                await KafkaBus(KafkaSettings(kafka.bootstrap)).__aenter__()
            assert await next_assignment(member) == set(), (
                "cut off, it must assume that others have taken over"
            )
        finally:
            await asyncio.to_thread(kafka.server.start)

        assert await next_assignment(member) == ALL
        await put(bus, partition, b"after")
        assert values(await take(reader, 2)) == values(await stored(bus, partition)) == [b"before", b"after"]


async def test_a_member_that_stalls_loses_its_partition_and_learns_of_it(kafka, bus, name, tmp_path):
    await bus.create([Topic(name, 1, None)])
    log = tmp_path / "member.log"
    command = [sys.executable, "-c", OTHER_MEMBER, kafka.bootstrap, name]
    with Server("member", command, log=log, ready=lambda: "holds 1" in log.read_text()) as other:
        async with joined(bus, name) as (standby, given):
            assert given == set()
            with frozen(other):
                assert await next_assignment(standby) == {0}
            await asyncio.to_thread(other.wait_until, lambda: "holds 0" in log.read_text(), PATIENCE_S)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(standby), 1)


async def test_leaving_does_not_wait_for_the_session_to_run_out(kafka, bus, name, partitions):
    async with KafkaBus(KafkaSettings(kafka.bootstrap), session_s=10 * PATIENCE_S) as slow_to_die:
        async with joined(slow_to_die, name):
            pass
        async with joined(bus, name) as (_, given):
            assert given == ALL


async def test_a_group_that_refuses_a_member_says_why(kafka, name, partitions):
    async with (
        KafkaBus(KafkaSettings(kafka.bootstrap), session_s=10**5) as bus,
        bus.join_group(name, name) as member,
    ):
        with pytest.raises(BusError, match="InvalidSessionTimeout"):
            await next_assignment(member)


async def test_servers_that_accept_and_never_answer_hold_up_no_new_client(kafka, partition):
    with socket.create_server((LOOPBACK, 0)) as silent:
        servers = [f"{LOOPBACK}:{silent.getsockname()[1]}"] * 9 + [kafka.bootstrap]
        async with KafkaBus(KafkaSettings(",".join(servers))) as bus:
            await put(bus, partition, b"v")
            assert values(await stored(bus, partition)) == [b"v"]
