"""The tests that every source passes against its real server.

A source's test module subclasses `SourceContract` as `TestContract`, and defines the fixture `subject`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import pytest

from loadtest.stack.waiting import until
from sublet.adapters.sources import SourceError, source_class


@dataclass
class Subject:
    """An empty queue that belongs to one test."""

    kind: str
    port: int
    """The real server's port on 127.0.0.1."""
    queue_at: Callable[[int], object]
    """The queue's spec, for a server at this port of 127.0.0.1."""
    put: Callable[[int], Awaitable[object]]
    """Adds this many messages."""
    secret: object
    wrong_secret: object
    hidden: tuple[str, ...]
    """The right and the wrong password, which no message may contain."""


class Relay:
    """A TCP proxy before the real server, which can go away, or accept connections and never answer."""

    def __init__(self, target):
        self.port, self.is_silent, self.accepted = 0, False, 0
        self._target, self._connections = target, set()

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)
        self.port = self._server.sockets[0].getsockname()[1]

    async def stop(self):
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections)

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        self.accepted += 1
        with suppress(OSError, asyncio.CancelledError):
            if self.is_silent:
                await reader.read()
            else:
                answers, requests = await asyncio.open_connection("127.0.0.1", self._target)
                await asyncio.gather(_copy(reader, requests), _copy(answers, writer))
        writer.close()


async def _copy(reader, writer):
    try:
        while data := await reader.read(2**16):
            writer.write(data)
    finally:
        writer.close()


async def outcome(source, queue):
    """The number of open tasks, or the error."""
    try:
        reading = await source.read(queue)
    except SourceError as error:
        return error
    return reading.waiting + (reading.running or 0)


async def until_it_counts(source, queue, count):
    async def counts():
        return await outcome(source, queue) == count

    await until(counts, 30, every_s=0.1)


def assert_fails(subject, error, reason):
    assert isinstance(error, SourceError)
    assert error.reason == reason
    assert len(str(error).splitlines()) == 1
    assert not [text for text in subject.hidden if text in repr(error)]


class SourceContract:
    @pytest.fixture
    async def relay(self, subject):
        relay = Relay(subject.port)
        await relay.start()
        yield relay
        await relay.stop()

    async def test_an_empty_queue_is_zero_and_then_its_messages_wait(self, subject):
        queue = subject.queue_at(subject.port)
        async with source_class(subject.kind)(queue, subject.secret) as source:
            assert await outcome(source, queue) == 0
            await subject.put(3)
            await until_it_counts(source, queue, 3)
            readings = await asyncio.gather(*(source.read(queue) for _ in range(5)))
        assert [reading.waiting for reading in readings] == [3] * 5

    async def test_a_wrong_password_is_named_as_the_cause_and_is_not_shown(self, subject, caplog):
        queue = subject.queue_at(subject.port)
        async with source_class(subject.kind)(queue, subject.wrong_secret) as source:
            first, second = await outcome(source, queue), await outcome(source, queue)
        assert_fails(subject, first, "AccessDenied")
        assert str(first) == str(second)
        assert not [text for text in subject.hidden if text in caplog.text]

    async def test_a_server_that_is_away_is_an_error_until_it_is_back(self, subject, relay):
        queue = subject.queue_at(relay.port)
        await subject.put(2)
        await relay.stop()
        async with source_class(subject.kind)(queue, subject.secret) as source:
            first, second = await outcome(source, queue), await outcome(source, queue)
            assert_fails(subject, first, "Unreachable")
            assert str(first) == str(second)
            await relay.start()
            await until_it_counts(source, queue, 2)

    async def test_a_lost_connection_is_never_zero_and_is_made_again(self, subject, relay):
        queue = subject.queue_at(relay.port)
        await subject.put(2)
        async with source_class(subject.kind)(queue, subject.secret) as source:
            await until_it_counts(source, queue, 2)
            await relay.stop()
            # A Kafka client knows the brokers' own addresses by now, so it may not notice.
            found = await outcome(source, queue)
            assert found == 2 or isinstance(found, SourceError)
            await relay.start()
            await subject.put(1)
            await until_it_counts(source, queue, 3)

    async def test_a_read_that_gets_no_answer_can_be_cancelled_and_a_later_one_works(self, subject, relay):
        queue = subject.queue_at(relay.port)
        await subject.put(2)
        relay.is_silent = True
        async with source_class(subject.kind)(queue, subject.secret) as source:
            read = asyncio.create_task(source.read(queue))
            await until(lambda: relay.accepted, 30)
            assert read.cancel()
            await asyncio.wait([read], timeout=30)
            assert read.cancelled()
            await relay.stop()
            relay.is_silent = False
            await relay.start()
            await until_it_counts(source, queue, 2)
