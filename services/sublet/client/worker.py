"""A worker whose tasks are calls of one function."""

import asyncio
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Unpack

from sublet.api.gateway import Lease
from sublet.client.connection import Connection
from sublet.client.execution.container import ensure_temporary_folder
from sublet.client.execution.functions import Function, InProcessAttempt, IsolatedAttempt
from sublet.client.execution.watchdog import ProcessWatchdog
from sublet.client.execution.worker_loop import WorkerLoop
from sublet.client.options import Access
from sublet.client.task import RunningAttempt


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
        try:
            if isolated:
                pickle.dumps(function)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            advice = "Define the function at the top level of a module, or pass isolated=False."
            raise TypeError(f"Another process could not import {function!r}. {advice}") from error
        self._function = function
        self._isolated = isolated
        self._grace_s = grace
        self._name = name
        self._connection = Connection(access)

    def run(self) -> None:
        """Work until SIGTERM or SIGINT."""
        with self._open_loop() as loop:
            asyncio.run(loop.run_until_signalled())

    async def serve(self) -> None:
        """Work until cancelled, in a program that has its own event loop and signals."""
        with self._open_loop() as loop:
            working = asyncio.create_task(loop.run())
            try:
                await asyncio.shield(working)
            except asyncio.CancelledError:
                loop.stop()
                await working
                raise

    @contextmanager
    def _open_loop(self) -> Iterator[WorkerLoop]:
        if self._isolated:
            ensure_temporary_folder()
        with ProcessWatchdog() if self._isolated else nullcontext() as watchdog:

            def begin(lease: Lease, concurrency: int) -> RunningAttempt:
                if watchdog:
                    return IsolatedAttempt(self._function, lease, watchdog)
                return InProcessAttempt(self._function, lease, is_alone=concurrency == 1)

            yield WorkerLoop(self._connection, begin, self._name, self._grace_s)
