"""One connection to Kafka, which is made when it is needed and which many requests share."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from aiokafka.conn import collect_hosts
from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)

from sublet.adapters.bus.kafka.bootstrap import cause_of
from sublet.adapters.bus.kafka.errors import NotConnectedError
from sublet.adapters.bus.kafka.internals import BadAnswerError, WaryConnection
from sublet.adapters.sources import SourceError
from sublet.adapters.sources.kafka.login import SecretLogin

BrokerAddress: TypeAlias = tuple[str, int]

TIMEOUT_S = 8
"""A connection that has been silent for this long is closed, since its broker may be gone for good."""


def addresses_in(servers: str) -> list[BrokerAddress]:
    try:
        return sorted((host, port) for host, port, _ in collect_hosts(servers.strip(" ,")))
    except ValueError:
        raise SourceError("Unreachable", "the servers are not like HOST:PORT,HOST:PORT") from None


class _OneVersion(NamedTuple):
    """Has what a connection needs of a request, for one whose version is already chosen."""

    request: Any

    def prepare(self, versions: object) -> Any:
        return self.request


class BrokerLink:
    """With several addresses, it connects to the first that answers."""

    def __init__(self, addresses: Sequence[BrokerAddress], login: SecretLogin) -> None:
        self._addresses = addresses
        self._login = login
        self._connection: WaryConnection | None = None
        self._connecting: asyncio.Task[WaryConnection | SourceError] | None = None

    def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        if self._connection:
            self._connection.close()

    async def supports(self, request: Any) -> bool:
        return (await self._connected()).supports(request)

    async def send(self, request: Any) -> Any:
        try:
            return await self._send(request)
        except SourceError as error:
            if not isinstance(error.__cause__, KafkaError) or error.reason != "Unreachable":
                raise
        # A broker ends a SASL session that has expired by hanging up at the next request.
        return await self._send(request)

    async def _send(self, request: Any) -> Any:
        connection = await self._connected()
        if not connection.supports(request):
            raise SourceError("InvalidAnswer", "the brokers lack a request that came with Kafka 2.4")
        try:
            return await connection.send(_OneVersion(request))
        except (OSError, KafkaError) as error:
            connection.close()
            raise self._explain(error) from error

    async def _connected(self) -> WaryConnection:
        if self._connection and self._connection.connected():
            return self._connection
        if self._connecting is None or self._connecting.done():
            self.close()
            self._connecting = asyncio.create_task(self._connect_to_any())
        if isinstance(outcome := await asyncio.shield(self._connecting), SourceError):
            raise SourceError(outcome.reason, outcome.message)
        return outcome

    async def _connect_to_any(self) -> WaryConnection | SourceError:
        options = self._login.options | {"client_id": "sublet", "request_timeout_ms": TIMEOUT_S * 1000}
        connections = [WaryConnection(host, port, **options) for host, port in self._addresses]
        attempts = [asyncio.create_task(self._connect(each)) for each in connections]
        try:
            for attempt in asyncio.as_completed(attempts):
                if not isinstance(outcome := await attempt, SourceError):
                    self._connection = outcome
                    return outcome
            # A broker that refused the login says more than one that is away.
            failures = [failure for each in attempts if isinstance(failure := each.result(), SourceError)]
            return min(failures, key=lambda failure: failure.reason != "AccessDenied")
        finally:
            for task, connection in zip(attempts, connections, strict=True):
                task.cancel()
                if connection is not self._connection:
                    connection.close()

    async def _connect(self, connection: WaryConnection) -> WaryConnection | SourceError:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await connection.connect()
        except SourceError as error:
            return error
        # Not only KafkaError: aiokafka meets an odd handshake with assertions and all kinds of errors.
        except Exception as error:
            return self._explain(error)
        return connection

    def _explain(self, error: Exception) -> SourceError:
        """A broker's own messages are never passed on."""
        where = f"Kafka at {','.join(f'{host}:{port}' for host, port in self._addresses)}"
        sasl = self._login.sasl
        match error:
            case SaslAuthenticationFailed() if sasl:
                return SourceError("AccessDenied", f"{where} did not accept the {sasl.mechanism} login")
            case IllegalSaslStateError():
                return SourceError("AccessDenied", f"{where} takes no SASL login on this port")
            case UnsupportedSaslMechanismError() | NotConnectedError():
                return SourceError("AccessDenied", f"cannot log in to {where}: {cause_of(error, sasl)}")
            case TimeoutError():
                return SourceError("TimedOut", f"{where} did not answer")
        if isinstance(error.__cause__, BadAnswerError):
            limit = f"{WaryConnection.most_answer_bytes / 2**20:g} MiB"
            message = f"the answer of {where} is over {limit} or is not Kafka's. Check whether it expects TLS"
            return SourceError("InvalidAnswer", message)
        return SourceError("Unreachable", f"cannot reach {where}: {cause_of(error, None)}")
