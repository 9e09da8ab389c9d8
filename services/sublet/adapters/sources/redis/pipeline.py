"""One connection to Redis, on which the commands of all concurrent reads travel as one pipeline."""

import asyncio
import ssl
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from redis import exceptions
from redis.asyncio import Connection

from sublet.adapters.sources import SourceError, SourceReason
from sublet.adapters.sources.database_url import parse_database_url, unusable_url
from sublet.adapters.sources.redis.replies import LimitedParser, ReplyTooLargeError
from sublet.adapters.sources.secret import SourceSecret

PATIENCE_S = 5
"""After this long without its replies, a connection is given up, so that later reads get a new one."""

_Command = tuple[str | bytes | int, ...]
_SHARDED: tuple[SourceReason, str] = (
    "InvalidAnswer",
    "the key is on another node of a Redis Cluster, and Sublet follows no redirect. Use a proxy's address",
)
_STALE: tuple[SourceReason, str] = ("Incomplete", "Redis is a replica that has lost its primary")
_REFUSALS: dict[str | None, tuple[SourceReason, str]] = {
    "NOPERM": ("AccessDenied", "the Redis user may not run {command}"),
    "WRONGTYPE": ("InvalidAnswer", "the key has the wrong type for {command}. Check `list` and `stream`"),
    "NOGROUP": ("NotFound", "the consumer group was deleted during the reading"),
    "MOVED": _SHARDED,
    "ASK": _SHARDED,
    "MASTERDOWN": _STALE,
    "CLUSTERDOWN": ("Incomplete", "the Redis Cluster is down"),
    "BUSY": ("TimedOut", "Redis is busy with a script"),
}


def refusal(error: exceptions.RedisError, command: str) -> SourceError:
    reason, message = _REFUSALS.get(error.status_code, ("InvalidAnswer", "Redis refused {command}"))
    return SourceError(reason, message.format(command=command))


class _RedisConnection(Connection):
    """The library's own class for TLS takes a client's key only from a file."""

    tls: ssl.SSLContext | None = None

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "ssl": self.tls}


class _Question(NamedTuple):
    commands: Sequence[_Command]
    replies: asyncio.Future[list[Any]]

    def fail(self, error: SourceError) -> None:
        if not self.replies.done():
            self.replies.set_exception(SourceError(error.reason, error.message))


class SharedPipeline:
    def __init__(self, address: str, secret: SourceSecret) -> None:
        url = parse_database_url(address, secret, ("redis", "rediss"), 6379, ("db", "ssl_cert_reqs"))
        database = url.options.get("db") or url.database or "0"
        if not (database.isdecimal() and len(database) < 10):
            raise unusable_url("must end with a database's number, such as /0")
        if secret.has_tls and url.scheme == "redis":
            raise unusable_url("must begin with rediss://, since the Secret has certificates")
        self._server, self._has_password = url.server, bool(url.password)
        self._connection = _RedisConnection(
            host=url.host,
            port=url.port,
            db=int(database),
            username=url.username,
            password=url.password,
            protocol=2,
            parser_class=LimitedParser,
            driver_info=None,
            socket_timeout=None,
            socket_connect_timeout=None,
        )
        if url.scheme == "rediss":
            self._connection.tls = tls = secret.tls()
            if url.options.get("ssl_cert_reqs", "").lower() in ("none", "cert_none"):
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        self._is_replica = False
        self._questions: deque[_Question] = deque()
        self._sender: asyncio.Task[None] | None = None

    async def ask(self, *commands: _Command) -> list[Any]:
        """Return a reply for each command. That of a refused command is a `ResponseError`."""
        question = _Question(commands, asyncio.get_running_loop().create_future())
        self._questions.append(question)
        if self._sender is None or self._sender.done():
            # The task first runs after the other reads of this tick have added their questions.
            self._sender = asyncio.create_task(self._send_all())
        return await question.replies

    async def close(self) -> None:
        if self._sender is not None:
            self._sender.cancel()
            await asyncio.wait([self._sender])
        await self._connection.disconnect(nowait=True)

    async def _send_all(self) -> None:
        while self._questions:
            batch = deque(question for question in self._questions if not question.replies.done())
            self._questions.clear()
            was_connected = self._connection.is_connected
            try:
                async with asyncio.timeout(PATIENCE_S):
                    await self._exchange(batch)
            except asyncio.CancelledError:
                for question in (*batch, *self._questions):
                    question.fail(SourceError("Unreachable", "the connection to Redis was closed"))
                raise
            except Exception as error:
                # A server that is not Redis can make the library raise anything.
                with suppress(exceptions.RedisError):
                    await self._connection.disconnect(nowait=True)
                if was_connected and type(error) is exceptions.ConnectionError:
                    # Servers and proxies close idle connections, which is no failure.
                    self._questions.extend(batch)
                    continue
                failure = self._explain(error)
                for question in batch:
                    question.fail(failure)

    async def _exchange(self, batch: deque[_Question]) -> None:
        await self._connection.connect()  # type: ignore[no-untyped-call]
        # A failover can turn the server into a replica while the connection stays open, so ask each time.
        asks_info = self._is_replica
        commands: list[_Command] = [("HELLO", 2), ("INFO", "replication")] if asks_info else [("HELLO", 2)]
        commands += (command for question in batch for command in question.commands)
        await self._connection.send_packed_command(self._connection.pack_commands(commands))
        hello = await self._reply()
        # Proxies and old versions do not know HELLO.
        about = dict(zip(hello[::2], hello[1::2], strict=True)) if isinstance(hello, list) else {}
        if about.get(b"mode") == b"sentinel":
            raise SourceError("InvalidAnswer", "the url names a Sentinel. Name the primary's Service instead")
        self._is_replica = about.get(b"role") == b"replica"
        info = await self._reply() if asks_info else None
        if self._is_replica and not asks_info:
            await self._connection.disconnect(nowait=True)
            self._questions.extend(batch)
            return
        if self._is_replica:
            _check_replica(info)

        # A question leaves the batch with its replies, so that those of a whole batch are never in memory.
        while batch:
            question = batch[0]
            try:
                replies = [await self._reply() for _ in question.commands]
            except ReplyTooLargeError as error:
                # The library has dropped the connection, so the other questions go again on a new one.
                question.fail(self._explain(error))
                self._questions.extend(batch)
                return
            if not batch.popleft().replies.done():
                question.replies.set_result(replies)

    async def _reply(self) -> Any:
        try:
            return await self._connection.read_response()
        except exceptions.ResponseError as error:
            return error

    def _explain(self, error: Exception) -> SourceError:
        redis = f"Redis at {self._server}"
        match error:
            case SourceError():
                return error
            case exceptions.AuthenticationError() if not self._has_password:
                return SourceError(
                    "AccessDenied", f"{redis} needs a login: name a Secret with the key password"
                )
            case exceptions.AuthenticationError() | exceptions.AuthenticationWrongNumberOfArgsError():
                return SourceError("AccessDenied", f"{redis} refused the Secret's username and password")
            case exceptions.BusyLoadingError():
                return SourceError("Incomplete", f"{redis} is still loading its data")
            case TimeoutError() | exceptions.TimeoutError():
                return SourceError("TimedOut", f"{redis} did not answer in {PATIENCE_S} s")
            case exceptions.ResponseError():
                return refusal(error, "AUTH or SELECT. Check the login and the database's number")
            case ReplyTooLargeError():
                return SourceError("InvalidAnswer", str(error))
            case Exception(__cause__=ssl.SSLCertVerificationError()):
                return SourceError("Unreachable", f"the certificate of {redis} is not trusted. Check ca.crt")
            case exceptions.ConnectionError() | OSError():
                return SourceError("Unreachable", f"cannot connect to {redis}. Check the address and TLS")
        return SourceError("InvalidAnswer", f"the server at {self._server} does not answer as Redis does")


def _check_replica(info: Any) -> None:
    """By default, a replica that is cut off answers with old data, or with none before its first sync."""
    if isinstance(info, exceptions.ResponseError):
        raise refusal(info, "INFO, which tells whether this replica is current")
    if b"master_link_status:up" not in info:
        raise SourceError(*_STALE)
