"""What the tasks of many sources share: ticks, Secrets and clients. Each lives only while it is in use."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Generic, NamedTuple, TypeVar

from sublet.adapters.bus.timing import until_tick_s
from sublet.adapters.sources import Reading, Source, SourceError, SourceReason, source_class
from sublet.adapters.sources.guard import AddressGuard
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import SourceSpec
from sublet.runtime.poller.limits import READ_TIMEOUT_S

Value = TypeVar("Value")
Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]

SECRET_EVERY_S = 1
"""How often a Secret is looked up. In Sublet, a cache answers most of these look-ups."""
_REOPEN_AFTER_S = 10


class Ticks:
    """Wakes all the tasks that wait for one period in the same turn of the event loop."""

    def __init__(self) -> None:
        self._next: dict[float, asyncio.Event] = {}

    def next(self, period_s: float) -> Awaitable[object]:
        if (tick := self._next.get(period_s)) is None:
            tick = self._next[period_s] = asyncio.Event()
            loop = asyncio.get_running_loop()
            # A timer can fire a little early, which must not give the same tick twice.
            due = (loop.time() / period_s + 0.01) // 1 * period_s + period_s
            loop.call_at(due, lambda: self._next.pop(period_s).set())
        return tick.wait()


class SharedValue(Generic[Value]):
    """A value that a task of its own keeps up to date, or the reason why there is none."""

    def __init__(self) -> None:
        self.users = 0
        self.value: Value | SourceError | None = None
        self._is_set = asyncio.Event()

    def set(self, value: Value | SourceError) -> None:
        self.value = value
        self._is_set.set()

    async def get(self) -> Value | SourceError:
        while self.value is None:
            await self._is_set.wait()
        return self.value


class SharedValues(Generic[Value]):
    def __init__(self, spawn: Spawn) -> None:
        self._spawn = spawn
        self._kept: dict[Hashable, tuple[SharedValue[Value], asyncio.Task[None]]] = {}

    @contextmanager
    def use(
        self, key: Hashable, keep: Callable[[SharedValue[Value]], Coroutine[Any, Any, None]]
    ) -> Iterator[SharedValue[Value]]:
        """The first user of a key starts `keep`, and the last one cancels it."""
        if key not in self._kept:
            self._kept[key] = (shared := SharedValue[Value]()), self._spawn(keep(shared))
        shared, task = self._kept[key]
        shared.users += 1
        try:
            yield shared
        finally:
            shared.users -= 1
            if not shared.users:
                del self._kept[key]
                task.cancel()


class GuardedSource(NamedTuple):
    source: Source[Any]
    guard: AddressGuard


async def read_once(client: SharedValue[GuardedSource], queue: object) -> Reading | SourceError:
    """Whatever the client does, this ends within the time limit, with a reading or an error."""
    outcome: Reading | SourceError
    try:
        async with asyncio.timeout(READ_TIMEOUT_S) if client.value is None else nullcontext():
            opened = await client.get()
        if isinstance(opened, SourceError):
            return opened
        with opened.guard.active():
            try:
                async with asyncio.timeout(READ_TIMEOUT_S):
                    outcome = await opened.source.read(queue)
            except (Exception, asyncio.CancelledError) as error:
                raise as_source_error(error) from None
    except (SourceError, TimeoutError) as error:
        outcome = as_source_error(error)
    raise_if_cancelled()
    if isinstance(outcome, Reading) and min(outcome.waiting, outcome.running or 0) < 0:
        return SourceError("InvalidAnswer", "a count is negative")
    return outcome


async def keep_secret(read: Callable[[], Awaitable[SourceSecret]], shared: SharedValue[SourceSecret]) -> None:
    while True:
        try:
            if (secret := await read()) != shared.value:
                shared.set(secret)
        except Exception as error:
            shared.set(as_source_error(error))
        await asyncio.sleep(until_tick_s(SECRET_EVERY_S))


async def keep_client(spec: SourceSpec, secret: SourceSecret, shared: SharedValue[GuardedSource]) -> None:
    guard = AddressGuard()
    while True:
        try:
            with guard.active():
                async with source_class(spec.kind)(spec.queue, secret) as source:
                    shared.set(GuardedSource(source, guard))
                    await asyncio.Future()
        except Exception as error:
            shared.set(as_source_error(error))
        raise_if_cancelled()
        await asyncio.sleep(_REOPEN_AFTER_S)


def raise_if_cancelled() -> None:
    """A client library can swallow this task's cancellation, or raise another error in its place."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def as_source_error(error: BaseException) -> SourceError:
    """Keep only the type of a library's exception, since its text may quote a password or an answer."""
    if isinstance(error, SourceError):
        return SourceError(error.reason, " ".join(error.message.split()))
    if isinstance(error, TimeoutError):
        return SourceError("TimedOut", f"there was no answer within {READ_TIMEOUT_S} s")
    reason: SourceReason = "Unreachable" if isinstance(error, OSError) else "InvalidAnswer"
    return SourceError(reason, f"the client failed with {type(error).__name__}")
