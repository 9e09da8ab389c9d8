"""All that touches aiokafka's private parts. `test_kafka_internals.py` fails if a release changes them."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition
from aiokafka.conn import AIOKafkaConnection, CloseReason, OAuthAuthenticator
from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import READ_COMMITTED, FetchError, PartitionRecords
from aiokafka.errors import SaslAuthenticationFailed
from aiokafka.record._crecords import default_records

from sublet.adapters.bus.kafka.batches import BOUNDED_DECODERS, CheckedBatches, to_record
from sublet.adapters.bus.polls import Poll
from sublet.adapters.credentials import CredentialError
from sublet.controllers.framework.bus import Partition

CLOSE_TIMEOUT_S = 1


def fetch_partitions_together(consumer: Any) -> None:
    """Make a started consumer wait for a busy reader, rather than fetch only some of its partitions.

    Once fetched records have waited 0.1 s, aiokafka fetches without their partition, whose next record must
    then sit out that whole fetch. A poll takes from every partition, so waiting for it starves none.
    """
    consumer._fetcher._prefetch_backoff = 3600


def check_batches() -> None:
    """aiokafka has no setting that bounds decompression, or that gets it past a batch that it cannot read."""
    vars(default_records).update(BOUNDED_DECODERS)
    vars(fetcher).update(MemoryRecords=CheckedBatches)


class FetchBuffers:
    """Takes a consumer's fetched records. `getmany` has no limit in bytes, and no order of partitions."""

    def __init__(self, consumer: Any, partitions: Mapping[TopicPartition, Partition]) -> None:
        self._fetcher = consumer._fetcher
        self._partitions = partitions
        self._queue: dict[TopicPartition, Any] = {}
        """The buffers in the order in which they will be read. Only the first has a batch unpacked."""

    async def wait(self, timeout_s: float) -> None:
        """Wait for a fetch, unless there is a buffer already."""
        if self._fetcher.error_future.done():
            self._fetcher.error_future.result()
        if not self._fetcher._records and timeout_s > 0:
            waiter = self._fetcher._create_fetch_waiter()
            try:
                await asyncio.wait([waiter], timeout=timeout_s)
                if waiter.done():
                    waiter.result()
            finally:
                waiter.cancel()

    def fill(self, poll: Poll) -> None:
        self._queue_new_buffers()
        for partition, buffer in list(self._queue.items()):
            is_drained = poll.take(buffer._partition_records._records_iterator)
            buffer._update_position()
            if not is_drained:
                return
            del self._queue[partition]
            self._release(partition)

    def _queue_new_buffers(self) -> None:
        """Of those that came together the smallest goes first, so a quiet partition waits for no backlog."""
        buffers = self._fetcher._records
        # A seek drops a buffer.
        self._queue = {key: buffer for key, buffer in self._queue.items() if buffers.get(key) is buffer}
        new = [(key, buffer) for key, buffer in buffers.items() if key not in self._queue]
        for partition, buffer in new:
            if isinstance(buffer, FetchError):
                self._release(partition)
                buffer.check_raise()
        new.sort(key=lambda pair: pair[1]._partition_records._records.size_in_bytes())
        for partition, buffer in new:
            source = buffer._partition_records
            # aiokafka passes this to the function that builds each record, and only prints it otherwise.
            source._tp, source._consumer_record = self._partitions[partition], to_record
            self._queue[partition] = buffer

    def _release(self, partition: TopicPartition) -> None:
        del self._fetcher._records[partition]
        self._fetcher._notify(self._fetcher._wait_consume_future)


class CommittedRecords:
    """Unpacks one partition's part of a fetch as a consumer would, a poll at a time."""

    def __init__(self, partition: Partition, offset: int, data: bytes, aborted: object) -> None:
        batches = CheckedBatches(data)
        self._source = PartitionRecords(partition, batches, aborted, offset, None, None, True, READ_COMMITTED)
        self._source._consumer_record = to_record

    def fill(self, poll: Poll) -> int:
        """Return the next offset."""
        poll.take(self._source._records_iterator)
        return int(self._source.next_fetch_offset)

    def close(self) -> None:
        """aiokafka's iterator is a reference cycle, which would keep a decompressed batch in memory."""
        self._source._records_iterator.close()


class BadAnswerError(OSError):
    """This is an `OSError` because aiokafka logs any other error, with bytes of the answer."""


class WaryConnection(AIOKafkaConnection):  # type: ignore[misc]
    """A connection to a server that somebody else chose, and that may not be Kafka at all."""

    most_answer_bytes = 16 * 2**20
    most_scram_iterations = 99_999

    def supports(self, request: Any) -> bool:
        lowest, highest = self._versions.get(request.API_KEY, (0, -1))
        return bool(lowest <= request.API_VERSION <= highest)

    def authenticator_oauth(self) -> Any:
        return _CheckedOAuth(sasl_oauth_token_provider=self._sasl_oauth_token_provider)

    def authenticator_scram(self) -> Any:
        """The server chooses how often the password is hashed, and nothing can stop that midway."""
        scram = super().authenticator_scram()
        salt = scram.create_salted_password

        def bounded(with_salt: bytes, iterations: int) -> None:
            if iterations > self.most_scram_iterations:
                raise SaslAuthenticationFailed
            salt(with_salt, iterations)

        scram.create_salted_password = bounded
        return scram

    def _create_reader_task(self) -> Any:
        read = self._reader.readexactly

        async def bounded(size: int) -> Any:
            if not 0 <= size <= self.most_answer_bytes:
                raise BadAnswerError
            return await read(size)

        self._reader.readexactly = bounded
        return super()._create_reader_task()

    def _handle_frame(self, frame: bytes) -> None:
        try:
            super()._handle_frame(frame)
        except Exception:
            raise BadAnswerError from None


class _CheckedOAuth(OAuthAuthenticator):  # type: ignore[misc]
    """A broker refuses a token by answering it with a reason, which aiokafka takes for success."""

    async def step(self, payload: bytes | None) -> Any:
        if payload:
            raise SaslAuthenticationFailed
        return await super().step(payload)


def reload_credentials_on_reconnect(client: Any, security: Callable[[], Mapping[str, Any]]) -> None:
    """aiokafka reconnects with its first credentials for ever, so a rotation would silence a reader."""
    inner = _inner_client(client)
    on_closed = inner._on_connection_closed

    def reload(connection: object, reason: int | None) -> None:
        if reason != CloseReason.SHUTDOWN:
            with suppress(CredentialError):
                options = security()
                inner._ssl_context = options["ssl_context"]
                inner._sasl_plain_password = options.get("sasl_plain_password")
        on_closed(connection, reason)

    inner._on_connection_closed = reload


async def abort(client: Any) -> None:
    """Close a client without the broker's help. Nothing needs flushing, since every send is awaited.

    While the broker is unreachable, `stop()` hangs, or raises halfway and leaves tasks that retry for ever.
    Those tasks would deliver a record long after its send had failed.
    """
    inner = _inner_client(client)
    client._closed = True
    # Cancel repeatedly, because some of the tasks answer a cancellation by waiting for something else.
    while tasks := [task for task in asyncio.all_tasks() if _inner_client(_owner_of(task)) is inner]:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.01)
    with suppress(Exception):
        async with asyncio.timeout(CLOSE_TIMEOUT_S):
            await inner.close()


def _owner_of(task: asyncio.Task[Any]) -> object:
    """Return the aiokafka object whose method the task runs, if there is one."""
    frame = getattr(task.get_coro(), "cr_frame", None)
    if frame is not None and frame.f_globals.get("__name__", "").startswith("aiokafka."):
        return frame.f_locals.get("self")
    return None


def _inner_client(owner: object) -> Any:
    """Return the `AIOKafkaClient` of a producer, a consumer or one of their parts."""
    return getattr(owner, "client", None) or getattr(owner, "_client", owner)
