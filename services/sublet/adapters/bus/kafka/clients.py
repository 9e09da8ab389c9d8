"""Where every aiokafka client is made and ended. All that touches aiokafka's private parts is here."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.conn import CloseReason
from aiokafka.errors import KafkaConnectionError

from sublet.adapters.bus.kafka.bootstrap import quickest
from sublet.adapters.bus.kafka.diagnosis import TOKEN_REFUSED, why_not_connected
from sublet.adapters.bus.kafka.errors import NotConnectedError
from sublet.adapters.bus.kafka.settings import KafkaSettings, TokenLogin
from sublet.adapters.credentials import CredentialError
from sublet.controllers.framework.bus import BusError

BrokerClient: TypeAlias = AIOKafkaClient
"""Connections to the brokers, for requests made by hand. A producer and a consumer each have one inside."""
Client: TypeAlias = BrokerClient | AIOKafkaProducer | AIOKafkaConsumer

FETCH_WAIT_S = 3
"""Longer than a beat, so that at rest a pulse ends each fetch, and none comes back empty."""
CLOSE_TIMEOUT_S = 1


class Clients:
    """Makes started clients. Callers set the deadline, and `discard` each one when they are done."""

    def __init__(self, settings: KafkaSettings, deadline_s: float) -> None:
        self._settings = settings
        # Half, so that a call has time to try again on a new connection.
        self._request_timeout_s = deadline_s / 2
        self._endings: set[asyncio.Task[None]] = set()

    async def wire(self, broker_wait_s: float = 0) -> BrokerClient:
        wire = AIOKafkaClient(**await self._options(broker_wait_s))
        await self._started(wire, wire.bootstrap)
        # aiokafka overlooks the refusal of a token, and takes the error that follows for an empty cluster.
        if isinstance(self._settings.login, TokenLogin) and not wire.cluster.brokers():
            self.discard(wire)
            raise NotConnectedError(TOKEN_REFUSED)
        return wire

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
            # Both only say how often an idle reader wakes. A record ends the wait at once.
            fetch_max_wait_ms=FETCH_WAIT_S * 1000,
            consumer_timeout_ms=FETCH_WAIT_S * 1000,
        )
        await self._started(consumer, consumer.start)
        # When fetched records have waited 0.1 s for a busy reader, aiokafka fetches without their
        # partition, whose next record must then sit out that whole fetch. A poll takes from every
        # partition, so waiting for it starves none.
        consumer._fetcher._prefetch_backoff = 3600
        return consumer

    def discard(self, client: Client) -> None:
        """Ends a client in the background, where a caller's cancellation cannot leave it half done."""
        ending = asyncio.create_task(_end(client))
        self._endings.add(ending)
        ending.add_done_callback(self._endings.remove)

    async def finish(self) -> None:
        """Waits until all discarded clients have ended."""
        if self._endings:
            await asyncio.wait(self._endings, timeout=2 * CLOSE_TIMEOUT_S)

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
        self._follow_rotation(_wire_of(client))
        return client

    def _follow_rotation(self, wire: BrokerClient) -> None:
        """aiokafka reconnects with its first credentials for ever, so a reader would just fall silent."""
        on_closed = wire._on_connection_closed

        def read_again(connection: object, reason: int | None) -> None:
            if reason != CloseReason.SHUTDOWN:
                with suppress(CredentialError):
                    security = self._settings.security()
                    wire._ssl_context = security["ssl_context"]
                    wire._sasl_plain_password = security.get("sasl_plain_password")
            on_closed(connection, reason)

        wire._on_connection_closed = read_again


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
            # A BusError is Sublet's verdict on a sound answer, and says nothing against the client.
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


async def _end(client: Client) -> None:
    """Ends a client with no help from the broker.

    While the broker is away, `stop()` hangs, or raises halfway and leaves tasks that retry for ever, and
    those would deliver a record long after its send had failed. Nothing needs flushing: sends are awaited.
    """
    wire = _wire_of(client)
    client._closed = True
    # More than once, because some of the tasks answer a cancellation by waiting for something else.
    while tasks := [task for task in asyncio.all_tasks() if _wire_of(_owner_of(task)) is wire]:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.01)
    with suppress(Exception):
        async with asyncio.timeout(CLOSE_TIMEOUT_S):
            await wire.close()


def _owner_of(task: asyncio.Task[Any]) -> object:
    """The aiokafka object whose method the task runs, if there is one."""
    frame = getattr(task.get_coro(), "cr_frame", None)
    if frame is not None and frame.f_globals.get("__name__", "").startswith("aiokafka."):
        return frame.f_locals.get("self")
    return None


def _wire_of(part: object) -> BrokerClient:
    return getattr(part, "client", None) or getattr(part, "_client", part)
