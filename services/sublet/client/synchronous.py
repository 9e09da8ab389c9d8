"""`AsyncClient` for code that has no event loop."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, contextmanager
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from sublet.api.gateway import HoldStatus, TaskStatus
from sublet.client.asynchronous import AsyncClient
from sublet.client.holds import Hold, OnChange
from sublet.client.options import Access, HoldOptions, TaskOptions

Result = TypeVar("Result")


class Client:
    """Has the methods of `AsyncClient`. Threads may share a client, but a forked process needs its own."""

    def __init__(self, **access: Unpack[Access]) -> None:
        self._client = AsyncClient(**access)
        # The loop has its own thread, so that the client also works inside a running loop, as in a notebook.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sublet", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.is_closed():
            self._run(self._shut_down())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def submit(self, tenant: str, **options: Unpack[TaskOptions]) -> TaskStatus:
        return self._run(self._client.submit(tenant, **options))

    def submit_many(self, tenant: str, tasks: Iterable[TaskOptions]) -> list[TaskStatus]:
        return self._run(self._client.submit_many(tenant, list(tasks)))

    def status(self, tenant: str, task: str) -> TaskStatus:
        return self._run(self._client.status(tenant, task))

    def wait(self, tenant: str, task: str, timeout: float | None = None) -> TaskStatus:
        return self._run(self._client.wait(tenant, task, timeout))

    def cancel(self, tenant: str, task: str | None = None, *, job: str | None = None) -> int:
        return self._run(self._client.cancel(tenant, task, job=job))

    def running(
        self, tenant: str, task: str, *, worker: str | None = None, attempt: int | None = None
    ) -> AbstractContextManager[None]:
        return self._within(self._client.running(tenant, task, worker=worker, attempt=attempt))

    def hold(
        self,
        tenant: str,
        *,
        wait: float | None = None,
        on_change: OnChange | None = None,
        **options: Unpack[HoldOptions],
    ) -> AbstractContextManager[Hold]:
        """`on_change` runs in the client's own thread, so it must neither block nor call the client."""
        return self._within(self._client.hold(tenant, wait=wait, on_change=on_change, **options))

    def holds(self, tenant: str) -> list[HoldStatus]:
        return self._run(self._client.holds(tenant))

    def break_hold(self, tenant: str, task: str) -> HoldStatus:
        return self._run(self._client.break_hold(tenant, task))

    @contextmanager
    def _within(self, context: AbstractAsyncContextManager[Result]) -> Iterator[Result]:
        entered = AsyncExitStack()
        lock = asyncio.Lock()

        async def locked(step: Callable[[], Awaitable[Any]]) -> Any:
            """After Ctrl-C, the exit must wait until the interrupted entry has cleaned up."""
            async with lock:
                return await step()

        try:
            yield self._run(locked(partial(entered.enter_async_context, context)))
        except BaseException:
            self._run(locked(partial(entered.__aexit__, *sys.exc_info())))
            raise
        self._run(entered.aclose())

    def _run(self, call: Coroutine[Any, Any, Result]) -> Result:
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the call would go on by itself.

    async def _shut_down(self) -> None:
        """Cancel other threads' calls first, or they would wait for ever on a loop that has stopped."""
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        await self._client.close()
