"""Reads the length of a Redis list, or the lag and the pending entries of a stream's consumer group.

This module chooses the commands and interprets their replies. `pipeline` sends them, and `replies` parses.
"""

from collections.abc import Hashable
from typing import Any, ClassVar, Self

from redis.exceptions import ResponseError

from sublet.adapters.sources import Consumer, Reading, SourceError
from sublet.adapters.sources.redis.pipeline import SharedPipeline, refusal
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import RedisQueue

MOST_COUNTED = 1000
"""How many of a stream's entries the server is asked to count, when it does not know a group's lag."""

_CELERY_PRIORITIES = ("\x06\x163", "\x06\x166", "\x06\x169")
"""Celery keeps a queue's tasks of lower priority in lists that have these suffixes."""
_LENGTH_COMMANDS = {b"none": "LLEN", b"list": "LLEN", b"zset": "ZCARD", b"set": "SCARD", b"hash": "HLEN"}
# A script keeps the messages' bodies on the server.
_COUNT_AFTER = "return #redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', ARGV[2])"


class RedisSource:
    default_interval_s: ClassVar[float] = 1.0

    @staticmethod
    def server_of(queue: RedisQueue) -> Hashable:
        return queue.url

    def __init__(self, queue: RedisQueue, secret: SourceSecret) -> None:
        self._pipeline = SharedPipeline(queue.url or secret.require("url"), secret)
        self._length_commands: dict[str, str] = {}
        """The command that last fitted each key that was not a list."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._pipeline.close()

    async def read(self, queue: RedisQueue) -> Reading:
        try:
            if queue.stream is None:
                assert queue.list is not None
                return Reading(await self._length(queue.list))
            if queue.group is None:
                [length] = await self._pipeline.ask(("XLEN", queue.stream))
                return Reading(_count(length, "XLEN"))
            return await self._read_group(queue.stream, queue.group)
        except (TypeError, ValueError, LookupError):
            raise SourceError("InvalidAnswer", "the server's reply is not one that Redis gives") from None

    async def _length(self, key: str) -> int:
        command = self._length_commands.get(key, "LLEN")
        suffixes = _CELERY_PRIORITIES if command == "LLEN" else ()
        length, *others = await self._pipeline.ask((command, key), *(("LLEN", key + s) for s in suffixes))
        if isinstance(length, ResponseError) and length.status_code == "WRONGTYPE":
            [kind] = await self._pipeline.ask(("TYPE", key))
            if _checked(kind, "TYPE") not in _LENGTH_COMMANDS:
                message = "the key is not a list, sorted set, set or hash. If it is a stream, use `stream`"
                raise SourceError("InvalidAnswer", message)
            if _LENGTH_COMMANDS[kind] != command:
                self._length_commands[key] = _LENGTH_COMMANDS[kind]
                return await self._length(key)
        what = "LLEN on Celery's priority lists, whose names begin with the list's"
        return _count(length, command) + sum(_count(other, what) for other in others)

    async def _read_group(self, stream: str, group: str) -> Reading:
        groups, reply = await self._pipeline.ask(("XINFO", "GROUPS", stream), ("XLEN", stream))
        length = _count(reply, "XLEN")
        if isinstance(groups, ResponseError) and "no such key" in str(groups):
            groups = []
        by_name = {fields[b"name"]: fields for fields in map(_fields, _checked(groups, "XINFO GROUPS"))}
        if (found := by_name.get(group.encode())) is None:
            # Workers usually create their group, so its absence must not keep the first one from starting.
            return Reading(length)

        lag = found.get(b"lag")
        if lag is None or not 0 <= lag <= length:
            # Redis has no lag after deletions, and some versions count entries that were trimmed.
            script = ("EVAL", _COUNT_AFTER, 1, stream, found[b"last-delivered-id"], MOST_COUNTED)
            [reply] = await self._pipeline.ask(script)
            lag = _count(reply, "EVAL with XRANGE")
            if lag == MOST_COUNTED:
                # The count stopped early, and too low a number would shrink the pool.
                lag = max(lag, length)
        running = _count(found[b"pending"], "XINFO GROUPS")
        busy = await self._busy_consumers(stream, group) if running else ()
        return Reading(_count(lag, "XINFO GROUPS"), running, busy)

    async def _busy_consumers(self, stream: str, group: str) -> tuple[Consumer, ...]:
        """Idle consumers are left out, because Redis remembers every one that the group has ever had."""
        [summary] = await self._pipeline.ask(("XPENDING", stream, group))
        holders = _checked(summary, "XPENDING")[3] or []
        return tuple(Consumer((str(name, errors="replace"),), None, True) for name, _ in holders)


def _checked(reply: Any, command: str) -> Any:
    if isinstance(reply, ResponseError):
        raise refusal(reply, command)
    return reply


def _count(reply: Any, command: str) -> int:
    if not isinstance(_checked(reply, command), int) or not 0 <= reply < 2**48:
        raise ValueError
    return int(reply)


def _fields(reply: list[Any]) -> dict[bytes, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))
