"""Starts, shares and closes aiokafka's clients."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaConnectionError

from sublet.adapters.bus.kafka import internals
from sublet.adapters.bus.kafka.bootstrap import TOKEN_REFUSED, quickest, why_not_connected
from sublet.adapters.bus.kafka.errors import NotConnectedError
from sublet.adapters.bus.kafka.settings import KafkaSettings, TokenLogin
from sublet.adapters.credentials import CredentialError
from sublet.controllers.framework.bus import BusError

BrokerClient: TypeAlias = AIOKafkaClient
"""Connections to the brokers, for requests made by hand. A producer and a consumer each have one inside."""
Client: TypeAlias = BrokerClient | AIOKafkaProducer | AIOKafkaConsumer

FETCH_WAIT_S = 3
"""This is longer than a heartbeat, so at rest a watermark ends each fetch, and none comes back empty."""
MAX_FETCH_BYTES = 16 * 2**20
"""The most that a reader buffers from one broker. Each partition adds at most 1 MiB to it."""


class ClientFactory:
    """Creates and starts clients. Callers set the deadline, and `discard` each one when they are done."""

    def __init__(self, settings: KafkaSettings, deadline_s: float) -> None:
        internals.check_batches()
        self._settings = settings
        # Half of the deadline leaves a call time to try again on a new connection.
        self._request_timeout_s = deadline_s / 2
        self._closing: set[asyncio.Task[None]] = set()

    async def broker_client(self, broker_wait_s: float = 0) -> BrokerClient:
        client = AIOKafkaClient(**await self._options(broker_wait_s))
        await self._started(client, client.bootstrap)
        # aiokafka overlooks the refusal of a token, and takes the error that follows for an empty cluster.
        if isinstance(self._settings.login, TokenLogin) and not client.cluster.brokers():
            self.discard(client)
            raise NotConnectedError(TOKEN_REFUSED)
        return client

    async def producer(self) -> AIOKafkaProducer:
        producer = AIOKafkaProducer(
            **await self._options(),
            acks="all",
            enable_idempotence=True,
            # A partition has one batch in flight at a time, so the batch's size bounds throughput.
            max_batch_size=256 * 1024,
        )
        return await self._started(producer, producer.start)

    async def consumer(self) -> AIOKafkaConsumer:
        consumer = AIOKafkaConsumer(
            **await self._options(FETCH_WAIT_S),
            isolation_level="read_committed",
            auto_offset_reset="none",
            enable_auto_commit=False,
            fetch_max_bytes=MAX_FETCH_BYTES,
            # These two only set how often an idle reader wakes. A record ends the wait at once.
            fetch_max_wait_ms=FETCH_WAIT_S * 1000,
            consumer_timeout_ms=FETCH_WAIT_S * 1000,
        )
        await self._started(consumer, consumer.start)
        internals.fetch_partitions_together(consumer)
        return consumer

    def discard(self, client: Client) -> None:
        """Close a client in the background, where a caller's cancellation cannot leave it half done."""
        task = asyncio.create_task(internals.abort(client))
        self._closing.add(task)
        task.add_done_callback(self._closing.remove)

    async def finish(self) -> None:
        """Wait until all discarded clients are closed."""
        if self._closing:
            await asyncio.wait(self._closing, timeout=2 * internals.CLOSE_TIMEOUT_S)

    async def _options(self, broker_wait_s: float = 0) -> dict[str, Any]:
        """`broker_wait_s` is how long a healthy broker may hold back its answer on purpose."""
        try:
            security = self._settings.security()
        except CredentialError as error:
            raise NotConnectedError(str(error)) from None
        return security | {
            "bootstrap_servers": await quickest(self._settings.servers, security, self._request_timeout_s),
            "client_id": "sublet",
            "request_timeout_ms": round((broker_wait_s + self._request_timeout_s) * 1000),
        }

    async def _started(self, client: Client, start: Callable[[], Awaitable[None]]) -> Client:
        try:
            await start()
        except BaseException as error:
            self.discard(client)
            if isinstance(error, KafkaConnectionError) and (cause := await why_not_connected(self._settings)):
                raise NotConnectedError(cause) from None
            raise
        internals.reload_credentials_on_reconnect(client, self._settings.security)
        return client


class SharedClient:
    """One client for many tasks: started when first needed, and replaced once a call on it has failed."""

    def __init__(self, start: Callable[[], Awaitable[Client]], discard: Callable[[Client], None]) -> None:
        self._start = start
        self._discard = discard
        self._starting = asyncio.Lock()
        self._current: Client | None = None
        self._users: Counter[Client] = Counter()
        self._closed = False

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Client]:
        async with self._starting:
            if self._closed:
                raise BusError("The bus is closed.")
            client = self._current = self._current or await self._start()
        self._users[client] += 1
        try:
            yield client
        except BaseException as error:
            # Sublet itself raises a BusError about a valid response, so the client is healthy.
            if client is self._current and not isinstance(error, BusError):
                self._current = None
            raise
        finally:
            self._users[client] -= 1
            self._release(client)

    def close(self) -> None:
        self._closed = True
        if self._current is not None:
            self._release(self._current)

    def _release(self, client: Client) -> None:
        # A replaced client serves its remaining users first: one task's bad record must not fail another's.
        if not self._users[client] and (self._closed or client is not self._current):
            del self._users[client]
            self._discard(client)
