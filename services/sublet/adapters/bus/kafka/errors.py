"""Turns aiokafka's errors and timeouts into a `BusError` of one line."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TypeVar

from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    GroupAuthorizationFailedError,
    IllegalSaslStateError,
    KafkaConnectionError,
    KafkaError,
    OffsetOutOfRangeError,
    TopicAuthorizationFailedError,
    for_code,
)

from sublet.controllers.framework.bus import BusError, ForbiddenError, RecordsLostError

T = TypeVar("T")

RETRY_PAUSE_S = 0.1
SILENCE = "Kafka did not answer"

_FORBIDDEN = (TopicAuthorizationFailedError, GroupAuthorizationFailedError, ClusterAuthorizationFailedError)


class NotConnectedError(KafkaConnectionError):  # type: ignore[misc]
    """A failed connection with a readable cause. It is retriable, since credentials can be fixed in place."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


def check(error_code: int, detail: str | None = None) -> None:
    """Kafka reports most refusals as a code inside a response that otherwise looks like success."""
    if error_code:
        raise for_code(error_code)(detail) if detail else for_code(error_code)()


def is_retriable(error: Exception) -> bool:
    # A connection whose token was refused answers every request with this. The next token may work.
    if isinstance(error, IllegalSaslStateError):
        return True
    return error.retriable if isinstance(error, KafkaError) else isinstance(error, OSError)


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except BusError:
        raise
    except _FORBIDDEN as error:
        raise ForbiddenError(f"Could not {action}: a permission is missing. {_one_line(error)}") from error
    # Not only KafkaError: aiokafka also fails with assertions, and with errors from sockets and codecs.
    except Exception as error:
        kind = RecordsLostError if isinstance(error, OffsetOutOfRangeError) else BusError
        raise kind(f"Could not {action}: {_one_line(error)}") from error


@asynccontextmanager
async def within(deadline_s: float, action: str) -> AsyncIterator[None]:
    with explained(action):
        try:
            async with asyncio.timeout(deadline_s):
                yield
        except TimeoutError:
            raise BusError(f"Could not {action} within {deadline_s:g} s: {SILENCE}") from None


async def retried(deadline_s: float, action: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Retry transient errors, such as a partition's leader election, until the deadline."""
    cause = SILENCE
    with explained(action), suppress(TimeoutError):
        async with asyncio.timeout(deadline_s):
            while True:
                try:
                    return await attempt()
                except Exception as error:
                    if not is_retriable(error):
                        raise
                    cause = _one_line(error)
                await asyncio.sleep(RETRY_PAUSE_S)
    raise BusError(f"Could not {action} within {deadline_s:g} s: {cause}")


def _one_line(error: Exception) -> str:
    if isinstance(error, NotConnectedError):
        return error.cause
    name, text = type(error).__name__, " ".join(str(error).split())
    return text if name in text else f"{name} {text}".rstrip()
