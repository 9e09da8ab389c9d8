"""An asyncio event loop that skips ahead instead of sleeping, and runs in the same order every time."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

START = 1_700_000_000
TICK_S = 1e-5
"""Each iteration of the loop advances the clock by this much, as it would on a real clock."""

Result = TypeVar("Result")


class _Clock(selectors.DefaultSelector):
    elapsed_s = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        assert timeout is not None, "Every task waits for another."
        self.elapsed_s += timeout + TICK_S
        return []


class _Task(asyncio.Task[Any]):
    """A task with a stable hash. A TaskGroup cancels in set order, which would otherwise vary by address."""

    def __init__(self, number: int, *arguments: Any, **options: Any) -> None:
        self._number = number
        super().__init__(*arguments, **options)

    def __hash__(self) -> int:
        return self._number


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._clock = _Clock()
        numbers = count()
        super().__init__(self._clock)
        self.set_task_factory(lambda loop, work, **options: _Task(next(numbers), work, loop=loop, **options))

    def time(self) -> float:
        return self._clock.elapsed_s


def clock() -> float:
    return START + asyncio.get_running_loop().time()


async def until(condition: Callable[[], object], patience_s: float, every_s: float = 0.5) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(patience_s):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(every_s)
    return bool(condition())


def run(work: Coroutine[Any, Any, Result]) -> Result:
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(work)
