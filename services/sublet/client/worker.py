"""A worker whose tasks are calls of one function."""

import asyncio
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

from sublet.client.connection import Connection
from sublet.client.container import ensure_temporary_folder
from sublet.client.functions import Function, IsolatedRun, SharedRun
from sublet.client.options import Access
from sublet.client.slots import Slots
from sublet.client.warden import Warden


class Worker:
    """Calls `function(task)` for each task of its pool, as many at once as the pool's `concurrency`.

    The function may be async. What it returns is the task's result, and an exception fails the attempt.

    With `isolated`, each task has a process of its own, so its peak memory is known and it can be stopped.
    Without, tasks start much sooner, but their memory is measured only if they run one at a time.
    `grace` is how many seconds running tasks get after SIGTERM. `name` defaults to `SUBLET_WORKER`, else to
    the pod that the token is bound to.
    """

    def __init__(
        self,
        function: Function,
        *,
        isolated: bool = True,
        grace: float = 20,
        name: str | None = None,
        **access: Unpack[Access],
    ) -> None:
        if isolated:
            _check_importable(function)
        self._function, self._isolated, self._grace_s, self._name = function, isolated, grace, name
        self._connection = Connection(access)

    def run(self) -> None:
        """Work until SIGTERM or SIGINT."""
        with self._slots() as slots:
            asyncio.run(slots.run_until_signalled())

    async def serve(self) -> None:
        """Work until cancelled, in a program that has its own event loop and signals."""
        with self._slots() as slots:
            working = asyncio.create_task(slots.run())
            try:
                await asyncio.shield(working)
            except asyncio.CancelledError:
                slots.stop()
                await working
                raise

    @contextmanager
    def _slots(self) -> Iterator[Slots]:
        function, settings = self._function, (self._name, self._grace_s)
        if self._isolated:
            ensure_temporary_folder()
            with Warden() as warden:
                yield Slots(
                    self._connection, lambda lease, _: IsolatedRun(function, lease, warden), *settings
                )
        else:
            yield Slots(
                self._connection, lambda lease, n: SharedRun(function, lease, is_alone=n == 1), *settings
            )


def _check_importable(function: Function) -> None:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        advice = "Define the function at the top level of a module, or pass isolated=False."
        raise TypeError(f"Another process could not import {function!r}. {advice}") from error
