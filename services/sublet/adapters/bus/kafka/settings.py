"""The brokers' addresses, and the TLS and SASL settings with which Sublet connects."""

import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aiokafka.abc import AbstractTokenProvider

from sublet.adapters.bus.kafka.errors import NotConnectedError
from sublet.adapters.credentials import CredentialError, Tls, read_secret


@dataclass(frozen=True, slots=True)
class Account:
    username: str
    password: str | Path = field(repr=False)
    """The password, or the file that holds it."""

    def secret(self) -> str:
        return read_secret(self.password) if isinstance(self.password, Path) else self.password


@dataclass(frozen=True, slots=True)
class PasswordLogin:
    mechanism: str
    """As Kafka spells it: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."""
    account: Account

    def options(self) -> dict[str, Any]:
        return {
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.account.username,
            "sasl_plain_password": self.account.secret(),
        }


class TokenLogin(AbstractTokenProvider):  # type: ignore[misc]
    """SASL/OAUTHBEARER, with a token that is requested for each new connection."""

    mechanism = "OAUTHBEARER"

    def __init__(self, source: Callable[[], Awaitable[str]]) -> None:
        self._source = source

    def options(self) -> dict[str, Any]:
        return {"sasl_mechanism": self.mechanism, "sasl_oauth_token_provider": self}

    async def token(self) -> str:
        try:
            return await self._source()
        except CredentialError as error:
            # Any error but a KafkaError would end aiokafka's background tasks for good.
            raise NotConnectedError(str(error)) from None


@dataclass(frozen=True, slots=True)
class KafkaSettings:
    servers: str
    """Bootstrap servers, as `host:port` with commas between."""
    tls: Tls | None = None
    login: PasswordLogin | TokenLogin | None = None

    def security(self) -> dict[str, Any]:
        """Return aiokafka's keyword arguments, with the current contents of the credential files."""
        return security_options(self.tls.context() if self.tls else None, self.login)


def security_options(tls: ssl.SSLContext | None, login: PasswordLogin | TokenLogin | None) -> dict[str, Any]:
    transport = "SSL" if tls else "PLAINTEXT"
    return {
        "security_protocol": f"SASL_{transport}" if login else transport,
        "ssl_context": tls,
        **(login.options() if login else {}),
    }
