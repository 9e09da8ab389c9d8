"""Chooses the bootstrap server for a new client, and finds out why none could be reached.

aiokafka tries the servers one by one, so a frozen or unreachable broker would cost a whole timeout. And when
all fail, it only logs the cause, and raises the same error for every cause.
"""

import asyncio
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aiokafka.conn import AIOKafkaConnection, collect_hosts, create_conn, get_ip_port_afi
from aiokafka.errors import KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError
from aiokafka.protocol.metadata import MetadataRequest

from sublet.adapters.bus.kafka.errors import SILENCE, NotConnectedError
from sublet.adapters.bus.kafka.settings import KafkaSettings, PasswordLogin, TokenLogin

TOKEN_REFUSED = "the broker did not accept the token"
_TIMEOUT_MS = 3000


async def quickest(servers: str, security: Mapping[str, Any], timeout_s: float) -> str:
    """Return the first server to answer. If none does, return all, so that the client finds out why."""
    if "," not in servers:
        return servers
    attempts = [asyncio.create_task(_connect(each, security, timeout_s)) for each in servers.split(",")]
    try:
        for attempt in asyncio.as_completed(attempts):
            with suppress(OSError, KafkaError):
                return await attempt
        return servers
    finally:
        for each in attempts:
            each.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)


async def _connect(server: str, security: Mapping[str, Any], timeout_s: float) -> str:
    host, port, _ = get_ip_port_afi(server)
    connection = AIOKafkaConnection(host, port, request_timeout_ms=timeout_s * 1000, **security)
    try:
        # Connecting also asks for the broker's API versions, and authenticates.
        await connection.connect()
    finally:
        connection.close()
    return server


async def why_not_connected(settings: KafkaSettings) -> str | None:
    """Connect to the first server once more, and return the cause of failure, or `None` on success."""
    (host, port, _), *_ = collect_hosts(settings.servers, randomize=False)
    try:
        connection = await create_conn(host, port, request_timeout_ms=_TIMEOUT_MS, **settings.security())
        try:
            await connection.send(MetadataRequest([]))
        finally:
            connection.close()
    except (OSError, KafkaError) as error:
        return cause_of(error, settings.login)
    return None


def cause_of(error: Exception, login: PasswordLogin | TokenLogin | None) -> str:
    """Say in plain words why a connection failed."""
    match error, login:
        case NotConnectedError(), _:
            return error.cause
        case SaslAuthenticationFailed(), PasswordLogin(mechanism, account):
            return f"the broker did not accept the {mechanism} password of {account.username}"
        case SaslAuthenticationFailed(), _:
            return TOKEN_REFUSED
        case UnsupportedSaslMechanismError(), _ if login:
            return f"the broker does not offer {login.mechanism} on this port"
        case ssl.SSLCertVerificationError(verify_message=message), _:
            return f"the broker's certificate is not trusted: {message}"
        case TimeoutError(), _:
            return SILENCE
        case OSError(errno=int(number)), _ if not isinstance(error, ssl.SSLError):
            return os.strerror(number) if number > 0 else "there is no such host"
    return (
        "the broker hung up. Check whether this port expects TLS, a client certificate or SASL "
        f"({type(error).__name__})"
    )
