"""The one way to wait for a condition, for servers, rigs and tests.

A wait ends as soon as its condition holds, so a long patience costs nothing. It only decides how soon a
broken test fails, and must be long enough for a machine that is overloaded.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

PATIENCE_S = 120
POLL_S = 0.02

Found = TypeVar("Found")


class StalledError(Exception):
    """A condition did not come true in time."""


def wait_until(
    condition: Callable[[], Found],
    patience_s: float = PATIENCE_S,
    *,
    every_s: float = POLL_S,
    explain: Callable[[], str] = str,
) -> Found:
    """Return the condition's first true value. `explain` adds to the error's text if there is none."""
    give_up_at = time.monotonic() + patience_s
    while not (found := condition()):
        if time.monotonic() > give_up_at:
            raise _stalled(patience_s, explain)
        time.sleep(every_s)
    return found


async def until(
    condition: Callable[[], Found | Awaitable[Found]],
    patience_s: float = PATIENCE_S,
    *,
    every_s: float = POLL_S,
    explain: Callable[[], str] = str,
) -> Found:
    """`wait_until` on an event loop's clock, which may be virtual. The condition may be a coroutine."""
    clock = asyncio.get_running_loop().time
    give_up_at = clock() + patience_s
    while True:
        answer = condition()
        if found := (await answer if inspect.iscoroutine(answer) else answer):
            return cast("Found", found)
        if clock() > give_up_at:
            raise _stalled(patience_s, explain)
        await asyncio.sleep(every_s)


def _stalled(patience_s: float, explain: Callable[[], str]) -> StalledError:
    return StalledError(f"Gave up waiting after {patience_s:g} s. {explain()}".rstrip())
