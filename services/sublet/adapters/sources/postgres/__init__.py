"""Reads the numbers of waiting and running tasks with a query to PostgreSQL.

Each query runs in a read-only transaction that is rolled back, so it leaves nothing for the next one, and any
server connection of a PgBouncer will do. Slow queries have connections of their own, so that quick ones do
not wait behind them. `connector` makes the connections.
"""

import asyncio
import math
import re
import ssl
import time
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from typing import Any, ClassVar, Self

import asyncpg

from sublet.adapters.sources import Reading, SourceError, SourceReason
from sublet.adapters.sources.postgres.connector import MeteredConnection, PostgresConnector
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import PostgresQuery

QUICK_S = 0.25
"""A query that takes longer is cancelled, and counts as slow until it takes less than half of this."""
TIME_LIMIT_S = 5.0
QUICK_CONNECTIONS = 4
SLOW_CONNECTIONS = 6
_NETWORK_S = 3
"""How much longer than the server's time limit the client waits."""

_CANCELLED = "57014"
_ONE_SELECT = "the query must be one valid SELECT that changes and locks nothing"
_BY_SQLSTATE: dict[str, tuple[SourceReason, str]] = {
    "08": ("Unreachable", "the connection to PostgreSQL failed"),
    "0A": ("InvalidAnswer", _ONE_SELECT),
    "25006": ("InvalidAnswer", _ONE_SELECT),
    "28": ("AccessDenied", "PostgreSQL refused the login. Check the Secret, sslmode and pg_hba.conf"),
    "3D": ("NotFound", "the database does not exist"),
    "42501": ("AccessDenied", "the user lacks a privilege that the query needs"),
    "42601": ("InvalidAnswer", _ONE_SELECT),
    "42703": ("NotFound", "the query names a column that does not exist"),
    "42883": ("NotFound", "the query names a function or operator that does not exist"),
    "42P01": ("NotFound", "the query names a table that does not exist"),
    "53": ("Unreachable", "PostgreSQL has too many connections, or too little memory or disk"),
    "57": ("Unreachable", "PostgreSQL is starting or stopping, or has ended the session"),
    _CANCELLED: ("TimedOut", "the query ran past its time limit. An index may help"),
}
"""A code's own row comes before that of its class, which is its first two characters."""


class PostgresSource:
    default_interval_s: ClassVar[float] = 1.0

    @staticmethod
    def server_of(queue: PostgresQuery) -> Hashable:
        return queue.url

    def __init__(self, queue: PostgresQuery, secret: SourceSecret) -> None:
        self._connector = PostgresConnector(queue.url or secret.require("url"), secret)
        self._quick_turns = asyncio.Semaphore(QUICK_CONNECTIONS)
        self._slow_turns = asyncio.Semaphore(SLOW_CONNECTIONS)
        self._slow_queries: set[str] = set()
        self._idle: list[MeteredConnection] = []
        self._is_closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().client.terminate()

    async def read(self, queue: PostgresQuery) -> Reading:
        try:
            rows = await self._rows(queue.query)
        except Exception as error:
            # A server that is not PostgreSQL, or an odd value, can make the library raise anything.
            raise _explain(error, self._connector.server) from None
        return _reading(rows)

    async def _rows(self, query: str) -> Sequence[Any]:
        if query not in self._slow_queries:
            try:
                async with self._connection(self._quick_turns) as client:
                    return await _fetch(client, query, QUICK_S)
            except asyncpg.QueryCanceledError:
                self._slow_queries.add(query)
        async with self._connection(self._slow_turns) as client:
            began = time.monotonic()
            rows = await _fetch(client, query, TIME_LIMIT_S)
            if time.monotonic() - began < QUICK_S / 2:
                self._slow_queries.discard(query)
            return rows

    @asynccontextmanager
    async def _connection(self, turns: asyncio.Semaphore) -> AsyncIterator[asyncpg.Connection]:
        async with turns:
            self._idle = [each for each in self._idle if not each.client.is_closed()]
            connection = self._idle.pop() if self._idle else await self._connector.connect()
            client, is_clean = connection.client, False
            try:
                with connection.one_answer():
                    yield client
                is_clean = True
            except asyncpg.PostgresError:
                is_clean = not client.is_closed() and not client.is_in_transaction()
                raise
            finally:
                if is_clean and not self._is_closed:
                    self._idle.append(connection)
                else:
                    client.terminate()


async def _fetch(client: asyncpg.Connection, query: str, limit_s: float) -> Sequence[Any]:
    # An advisory lock would outlast the transaction, unlike a setting.
    end = "ROLLBACK; SELECT pg_catalog.pg_advisory_unlock_all()"
    async with asyncio.timeout(limit_s + _NETWORK_S):
        status = await client.execute(
            f"BEGIN READ ONLY; SET LOCAL statement_timeout = {math.ceil(limit_s * 1000)};"
            "SET LOCAL cursor_tuple_fraction = 1; SELECT 1 WHERE pg_catalog.pg_is_in_recovery()"
        )
        if status == "SELECT 1":
            await _check_standby(client)
        try:
            # The server allows only a SELECT in a cursor, and only one statement in what `fetch` sends.
            await client.fetch(f"DECLARE sublet NO SCROLL CURSOR FOR {query}")
            rows: Sequence[Any] = await client.fetch("FETCH 2 FROM sublet")
        except asyncpg.PostgresError:
            if not client.is_closed():
                await client.execute(end)
            raise
        await client.execute(end)
    return rows


async def _check_standby(client: asyncpg.Connection) -> None:
    """A standby that is cut off goes on answering with old data. Every user can see whether it is."""
    with suppress(asyncpg.FeatureNotSupportedError):
        if await client.execute("SELECT 1 FROM pg_catalog.pg_stat_wal_receiver") == "SELECT 1":
            return
    raise SourceError("Incomplete", "PostgreSQL is a standby that streams from no primary. Name the primary")


def _reading(rows: Sequence[Any]) -> Reading:
    if len(rows) != 1:
        found = "several rows" if rows else "no row"
        raise _invalid(f"{found}. It must give exactly one, as count(*) does without GROUP BY")
    [row] = rows
    if len(row) not in (1, 2):
        raise _invalid("the wrong number of columns. It must give waiting, and optionally running")
    names, values = list(row.keys()), list(row.values())
    if names[0] == "running" or names[-1] == "waiting":
        values.reverse()
    waiting = _count(values[0], "waiting")
    return Reading(waiting, _count(values[1], "running") if len(values) == 2 else None)


def _count(value: object, column: str) -> int:
    if value is None:
        raise _invalid(f"NULL for {column}. If that means none, use COALESCE(..., 0)")
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise _invalid(f"something other than a number for {column}. Cast it, as with ::bigint")
    if not Decimal(value).is_finite() or value >= 2**48:
        raise _invalid(f"NaN, infinity or too large a number for {column}. It must give a count of tasks")
    if value < 0:
        raise _invalid(f"a negative number for {column}. If that means none, use GREATEST(..., 0)")
    return math.ceil(value)


def _invalid(what: str) -> SourceError:
    return SourceError("InvalidAnswer", f"the query gave {what}")


def _explain(error: Exception, server: str) -> SourceError:
    """A server's own text can quote rows, so only its SQLSTATE is passed on."""
    match error:
        case SourceError():
            return SourceError(error.reason, error.message)
        case asyncpg.PostgresError(sqlstate=str(code)) if re.fullmatch("[0-9A-Z]{5}", code):
            known = _BY_SQLSTATE.get(code) or _BY_SQLSTATE.get(code[:2])
            reason, message = known or ("InvalidAnswer", "the query failed")
            return SourceError(reason, f"{message} (SQLSTATE {code})")
        case TimeoutError():
            return SourceError("TimedOut", f"PostgreSQL at {server} did not answer in time")
        case ssl.SSLCertVerificationError():
            return SourceError("Unreachable", f"the certificate of {server} is not trusted. Check ca.crt")
        case OSError():
            return SourceError("Unreachable", f"cannot connect to PostgreSQL at {server}")
    return SourceError("InvalidAnswer", f"the exchange with {server} failed. Check the url and the query")
