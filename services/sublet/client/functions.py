"""Runs a task as a function: in a process of its own, or in the worker's."""

import asyncio
import inspect
import logging
import multiprocessing
import os
import resource
from collections.abc import Callable, MutableSequence
from contextlib import suppress
from datetime import datetime
from multiprocessing.connection import Connection
from typing import Any, cast

import orjson

from sublet.api import exact_json
from sublet.api.gateway import Lease
from sublet.client.container import reap_orphans
from sublet.client.processes import (
    KILL_AFTER_S,
    ending_of,
    in_thread,
    own_peak_bytes,
    peak_bytes,
    reset_own_peak,
)
from sublet.client.task import CANCELLED, DEADLINE, Ending, HandBack, Task, outcome_of
from sublet.client.warden import Warden

Function = Callable[[Task], Any]

log = logging.getLogger("sublet.worker")


class IsolatedRun:
    """The process is forked from a clean server, since the worker has threads and an event loop."""

    def __init__(self, function: Function, lease: Lease, warden: Warden) -> None:
        self._function, self._lease, self._warden = function, lease, warden
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(
            ["__main__", __name__, getattr(function, "__module__", __name__)]
        )
        self._news = cast(MutableSequence[float], self._context.RawArray("d", 2))

    def warn(self, deadline: datetime | None) -> None:
        self._news[DEADLINE] = deadline.timestamp() if deadline else 0

    async def perform(self) -> Ending:
        receiver, sender = self._context.Pipe(duplex=False)
        process = self._context.Process(
            target=_in_child, args=(self._function, self._lease, self._news, sender)
        )
        with sender:
            process.start()
        group = process.pid
        assert group
        self._warden.guard(group)
        receiving, exiting = in_thread(lambda: _receive(receiver)), in_thread(process.join)
        both: list[asyncio.Future[Any]] = [receiving, exiting]
        try:
            await asyncio.wait(both, return_when="FIRST_COMPLETED")
        finally:
            self._news[CANCELLED] = True
            await asyncio.wait([exiting], timeout=KILL_AFTER_S)
            process.kill()  # It may not have made its group yet.
            self._warden.end(group)
            await asyncio.wait(both, timeout=KILL_AFTER_S)
            if os.getpid() == 1:
                in_thread(lambda: reap_orphans(group))
        return (receiving.done() and receiving.result()) or ending_of(process.exitcode or 0)


class SharedRun:
    """Memory is measured only where it can be told whose it is: when the worker runs one task at a time."""

    def __init__(self, function: Function, lease: Lease, *, is_alone: bool) -> None:
        self._function, self._is_alone = function, is_alone
        self._news = [0.0, 0.0]
        self._task = Task(lease, self._news)

    def warn(self, deadline: datetime | None) -> None:
        self._news[DEADLINE] = deadline.timestamp() if deadline else 0

    async def perform(self) -> Ending:
        is_measured = self._is_alone and reset_own_peak()
        ending = await (self._await() if inspect.iscoroutinefunction(self._function) else self._call())
        return ending._replace(peak_memory=own_peak_bytes()) if is_measured else ending

    async def _await(self) -> Ending:
        try:
            return _success(await self._function(self._task))
        except Exception as error:
            return _failure(self._task, error)

    async def _call(self) -> Ending:
        calling = in_thread(lambda: _call(self._function, self._task))
        try:
            return await asyncio.shield(calling)
        except asyncio.CancelledError:
            # A thread cannot be stopped, so its slot stays taken until the function returns.
            self._news[CANCELLED] = True
            await asyncio.wait([calling])
            raise


def _in_child(function: Function, lease: Lease, news: MutableSequence[float], sender: Connection) -> None:
    os.setsid()
    ending = _call(function, Task(lease, news))
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    sender.send(ending._replace(peak_memory=max(map(peak_bytes, usages))))


def _receive(receiver: Connection) -> Ending | None:
    with receiver, suppress(EOFError, OSError):
        return cast(Ending, receiver.recv())
    return None


def _call(function: Function, task: Task) -> Ending:
    try:
        result = function(task)
        return _success(asyncio.run(result) if inspect.iscoroutine(result) else result)
    except SystemExit as error:
        return (
            Ending("failed", message=f"It called exit({error.code!r}).")
            if error.code
            else Ending("succeeded")
        )
    except Exception as error:
        return _failure(task, error)


def _success(result: object) -> Ending:
    """By way of JSON, so that a result that has no such form fails its task and not the worker."""
    return Ending("succeeded", exact_json.loads(exact_json.dumps(result, orjson.OPT_NON_STR_KEYS)))


def _failure(task: Task, error: Exception) -> Ending:
    if isinstance(error, HandBack):
        return Ending("evicted")
    log.error("Task %r has failed.", task.name, exc_info=error)
    return Ending(outcome_of(error), message=f"{type(error).__name__}: {error}".removesuffix(": "))
