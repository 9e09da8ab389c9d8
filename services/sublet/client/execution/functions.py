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
from sublet.client.execution import processes
from sublet.client.execution.container import reap_orphans
from sublet.client.execution.processes import KILL_AFTER_S, in_thread, result_of_exit
from sublet.client.execution.watchdog import ProcessWatchdog
from sublet.client.task import CANCELLED, DEADLINE, AttemptResult, HandBack, Task, outcome_of

Function = Callable[[Task], Any]

log = logging.getLogger("sublet.worker")


class IsolatedAttempt:
    """Runs the function in a child of a fork server. The worker has threads, so it cannot safely fork."""

    def __init__(self, function: Function, lease: Lease, watchdog: ProcessWatchdog) -> None:
        self._function = function
        self._lease = lease
        self._watchdog = watchdog
        self._context = multiprocessing.get_context("forkserver")
        module = getattr(function, "__module__", __name__)
        self._context.set_forkserver_preload(["__main__", __name__, module])
        self._flags = cast(MutableSequence[float], self._context.RawArray("d", 2))

    def set_deadline(self, deadline: datetime | None) -> None:
        self._flags[DEADLINE] = deadline.timestamp() if deadline else 0

    async def run(self) -> AttemptResult:
        receiver, sender = self._context.Pipe(duplex=False)
        arguments = (self._function, self._lease, self._flags, sender)
        process = self._context.Process(target=_in_child, args=arguments)
        with sender:
            process.start()
        group = process.pid
        assert group
        self._watchdog.guard(group)
        receiving = in_thread(_receive, receiver)
        exiting = in_thread(process.join)
        both: list[asyncio.Future[Any]] = [receiving, exiting]
        try:
            await asyncio.wait(both, return_when="FIRST_COMPLETED")
        finally:
            self._flags[CANCELLED] = True
            await asyncio.wait([exiting], timeout=KILL_AFTER_S)
            # The child may not have created its process group yet.
            process.kill()
            self._watchdog.end(group)
            await asyncio.wait(both, timeout=KILL_AFTER_S)
            if os.getpid() == 1:
                in_thread(reap_orphans, group)
        return (receiving.done() and receiving.result()) or result_of_exit(process.exitcode or 0)


class InProcessAttempt:
    """Runs the function in the worker. Peak memory is measured only if the worker runs one task at a time."""

    def __init__(self, function: Function, lease: Lease, *, is_alone: bool) -> None:
        self._function = function
        self._is_alone = is_alone
        self._flags = [0.0, 0.0]
        self._task = Task(lease, self._flags)

    def set_deadline(self, deadline: datetime | None) -> None:
        self._flags[DEADLINE] = deadline.timestamp() if deadline else 0

    async def run(self) -> AttemptResult:
        is_measured = self._is_alone and processes.reset_own_peak()
        result = await (self._await() if inspect.iscoroutinefunction(self._function) else self._call())
        return result._replace(peak_memory=processes.own_peak_bytes()) if is_measured else result

    async def _await(self) -> AttemptResult:
        try:
            return _success(await self._function(self._task))
        except Exception as error:
            return _failure(self._task, error)

    async def _call(self) -> AttemptResult:
        calling = in_thread(_call, self._function, self._task)
        try:
            return await asyncio.shield(calling)
        except asyncio.CancelledError:
            # A thread cannot be stopped, so its slot stays taken until the function returns.
            self._flags[CANCELLED] = True
            await asyncio.wait([calling])
            raise


def _in_child(function: Function, lease: Lease, flags: MutableSequence[float], sender: Connection) -> None:
    os.setsid()
    result = _call(function, Task(lease, flags))
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    sender.send(result._replace(peak_memory=max(map(processes.peak_bytes, usages))))


def _receive(receiver: Connection) -> AttemptResult | None:
    with receiver, suppress(EOFError, OSError):
        return cast(AttemptResult, receiver.recv())
    return None


def _call(function: Function, task: Task) -> AttemptResult:
    try:
        result = function(task)
        return _success(asyncio.run(result) if inspect.iscoroutine(result) else result)
    except SystemExit as error:
        message = f"It called exit({error.code!r})."
        return AttemptResult("failed", message=message) if error.code else AttemptResult("succeeded")
    except Exception as error:
        return _failure(task, error)


def _success(result: object) -> AttemptResult:
    """Round-trip the result through JSON, so that one with no JSON form fails the task, not the worker."""
    return AttemptResult("succeeded", exact_json.loads(exact_json.dumps(result, orjson.OPT_NON_STR_KEYS)))


def _failure(task: Task, error: Exception) -> AttemptResult:
    if isinstance(error, HandBack):
        return AttemptResult("evicted")
    log.error("Task %r has failed.", task.name, exc_info=error)
    return AttemptResult(outcome_of(error), message=f"{type(error).__name__}: {error}".removesuffix(": "))
