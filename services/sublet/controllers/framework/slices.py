"""Spreads one long decision over several steps, for a controller whose work does not divide by tenant.

The controller writes its step as a generator of outputs, which yields `PAUSE` after each slice of work. Input
that arrives meanwhile waits, so the generator sees nothing change. Each slice is journalled by itself, so at
every pause the stored rows must agree with the events so far.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from sublet.controllers.framework.controller import Input, Now, Output

Item = TypeVar("Item")

PODS_PER_SLICE = 2000
"""A slice is some 50 ms of work."""


class Pause:
    """Ends a step. The generator goes on in the next."""


PAUSE = Pause()


class SlicedSteps:
    def __init__(self, run: Callable[[Sequence[Input], Now], Iterator[Output | Pause]]) -> None:
        self._run = run
        self._paused: Iterator[Output | Pause] | None = None
        self._unread: list[Input] = []
        """The runtime holds input back during a pause, and the simulator does not."""

    @property
    def is_behind(self) -> bool:
        return self._paused is not None or bool(self._unread)

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        self._unread += inputs
        work, self._paused = self._paused, None
        if work is None:
            work, self._unread = self._run(self._unread, now), []
        outputs: list[Output] = []
        for each in work:
            if isinstance(each, Pause):
                self._paused = work
                break
            outputs.append(each)
        return outputs


def for_each(pods: Iterable[Item], handle: Callable[[Item], object]) -> Iterator[Pause]:
    """Handle the pods, with a pause between two slices of them."""
    for number, pod in enumerate(pods):
        if number and number % PODS_PER_SLICE == 0:
            yield PAUSE
        handle(pod)


def with_pauses(outputs: Iterable[Item], every: int) -> Iterator[Item | Pause]:
    for number, output in enumerate(outputs, 1):
        yield output
        if number % every == 0:
            yield PAUSE
