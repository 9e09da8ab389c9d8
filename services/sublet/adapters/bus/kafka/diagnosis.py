"""Finds out why no broker could be reached. aiokafka logs the cause, and raises the same error for all."""

import os
import ssl

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError
from aiokafka.protocol.metadata import MetadataRequest

from sublet.adapters.bus.kafka.errors import SILENCE, NotConnectedError
from sublet.adapters.bus.kafka.settings import KafkaSettings, PasswordLogin

TOKEN_REFUSED = "the broker did not accept the token"

_TIMEOUT_MS = 3000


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
        return _describe(error, settings)
    return None


def _describe(error: Exception, settings: KafkaSettings) -> str:
    match error, settings.login:
        case NotConnectedError(), _:
            return error.cause
        case SaslAuthenticationFailed(), PasswordLogin(mechanism, account):
            return f"the broker did not accept the {mechanism} password of {account.username}"
        case SaslAuthenticationFailed(), _:
            return TOKEN_REFUSED
        case UnsupportedSaslMechanismError(), login if login:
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
