"""Connects to PostgreSQL with nothing but a source's URL and Secret, and limits what the server may send.

asyncpg fills each setting that it is not given from the environment or the home directory, so it is given all
of them. It has no limit on a message's size, and takes `sslmode` only together with files. So this module
opens the socket and negotiates TLS, and asyncpg speaks the protocol through a meter.
"""

import asyncio
import re
import shlex
import ssl
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import asyncpg

from sublet.adapters.sources import SourceError
from sublet.adapters.sources.database_url import DatabaseUrl, parse_database_url, unusable_url
from sublet.adapters.sources.secret import SourceSecret

MOST_ANSWER_BYTES = 2**16
CONNECT_S = 5
RETRY_S = 0.5
"""For this long, a failed attempt to connect stands for all pools, so that each does not make its own."""

_OPTIONS = ("sslmode", "user", "password", "dbname", "application_name", "connect_timeout")
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SSL_REQUEST = struct.pack("!ii", 8, 80877103)
_COSTLY_SCRAM = re.compile(rb",i=\d{6}")
"""The server chooses how often the password is hashed, and asyncpg does that on the event loop."""


class _Meter(asyncio.Protocol):
    """Passes a connection's bytes on to asyncpg, and breaks the connection when there are too many."""

    def __init__(self, inner: asyncio.Protocol, transport: asyncio.Transport) -> None:
        self.allowance = MOST_ANSWER_BYTES
        self.is_logging_in = True
        self.breach: str | None = None
        self._inner, self._transport, self._recent = inner, transport, b""

    def data_received(self, data: bytes) -> None:
        self.allowance -= len(data)
        if self.allowance < 0:
            self.breach = f"the answer is larger than {MOST_ANSWER_BYTES} bytes"
        elif self.is_logging_in:
            self._recent = self._recent[-8:] + data
            if _COSTLY_SCRAM.search(self._recent):
                self.breach = "the password must be stored with scram_iterations below 100000"
        if self.breach:
            self._transport.abort()
        else:
            self._inner.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)

    def raise_breach(self) -> None:
        if self.breach:
            raise SourceError("InvalidAnswer", self.breach)


class MeteredConnection(NamedTuple):
    client: asyncpg.Connection
    meter: _Meter

    @contextmanager
    def one_answer(self) -> Iterator[None]:
        self.meter.allowance = MOST_ANSWER_BYTES
        try:
            yield
        except Exception:
            self.meter.raise_breach()
            raise


class _Dialer:
    """Stands in for the event loop, which is the only way to give asyncpg a transport."""

    def __init__(self, tls: ssl.SSLContext | None, needs_tls: bool) -> None:
        self.meter: _Meter | None = None
        self._loop, self._tls, self._needs_tls = asyncio.get_running_loop(), tls, needs_tls

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    async def create_connection(
        self, factory: Callable[[], asyncio.Protocol], host: str, port: int
    ) -> tuple[asyncio.Transport, asyncio.Protocol]:
        reader, writer = await asyncio.open_connection(host, port)
        try:
            if self._tls is not None:
                writer.write(_SSL_REQUEST)
                if (answer := await reader.read(2)) == b"S":
                    await writer.start_tls(self._tls, server_hostname=host)
                elif answer != b"N":
                    raise ConnectionError
                elif self._needs_tls:
                    raise SourceError("Unreachable", "PostgreSQL offers no TLS, which the source requires")
        except BaseException:
            writer.transport.abort()
            raise
        transport: Any = writer.transport
        if transport.is_closing():
            raise ConnectionError
        # A writer that is collected closes its transport.
        self._writer = writer
        inner = factory()
        self.meter = _Meter(inner, transport)
        transport.set_protocol(self.meter)
        inner.connection_made(transport)
        return transport, inner


class PostgresConnector:
    def __init__(self, address: str, secret: SourceSecret) -> None:
        self._url = parse_database_url(_as_url(address), secret, ("postgresql", "postgres"), 5432, _OPTIONS)
        self._user = self._url.username or secret.require("username")
        self._tls, self._needs_tls = _tls(self._url, secret)
        self.server = self._url.server
        self._one_at_a_time = asyncio.Lock()
        self._failure: Exception | None = None
        self._retry_at = 0.0

    async def connect(self) -> MeteredConnection:
        clock = asyncio.get_running_loop().time
        async with self._one_at_a_time:
            if self._failure is not None and clock() < self._retry_at:
                raise self._failure.with_traceback(None)
            try:
                return await self._log_in()
            except Exception as error:
                self._failure, self._retry_at = error, clock() + RETRY_S
                raise

    async def _log_in(self) -> MeteredConnection:
        url, dialer = self._url, _Dialer(self._tls, self._needs_tls)
        try:
            client = await asyncpg.connect(
                loop=dialer,
                host=url.host,
                port=url.port,
                user=self._user,
                password=url.password or "",
                database=url.database or url.options.get("dbname") or self._user,
                ssl=False,
                direct_tls=False,
                target_session_attrs="any",
                # SSPI exists only on Windows, so no server can ask for this process's Kerberos ticket.
                gsslib="sspi",
                timeout=CONNECT_S,
                # PgBouncer may give each transaction another session, which lacks the prepared statements.
                statement_cache_size=0,
                server_settings={"application_name": url.options.get("application_name", "sublet")},
            )
        except Exception:
            if dialer.meter is not None:
                dialer.meter.raise_breach()
            raise
        assert dialer.meter is not None
        dialer.meter.is_logging_in = False
        return MeteredConnection(client, dialer.meter)


def _as_url(address: str) -> str:
    """Accept libpq's other form too, as in `host=db user=app`, which many Secrets hold."""
    if not re.match(r"\w+=", address):
        return address
    try:
        settings = dict(pair.split("=", 1) for pair in shlex.split(address))
    except ValueError:
        raise unusable_url("is neither a URL nor a list of key=value") from None
    host, port = quote(settings.pop("host", ""), safe=":"), quote(settings.pop("port", ""), safe="")
    return f"postgresql://{f'[{host}]' if ':' in host else host}:{port}?{urlencode(settings)}"


def _tls(url: DatabaseUrl, secret: SourceSecret) -> tuple[ssl.SSLContext | None, bool]:
    """Return the context for the URL's `sslmode`, and whether a server without TLS is refused."""
    mode = url.options.get("sslmode", "verify-full" if secret.has_tls else "prefer")
    if mode not in _SSL_MODES:
        raise unusable_url(f"must have one of these as its sslmode: {', '.join(_SSL_MODES)}")
    if mode == "disable":
        return None, False
    context = secret.tls()
    context.check_hostname = mode == "verify-full"
    # As in libpq, a given authority is checked in every mode.
    if not mode.startswith("verify") and secret.get("ca.crt") is None:
        context.verify_mode = ssl.CERT_NONE
    return context, mode not in ("allow", "prefer")
