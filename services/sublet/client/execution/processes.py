"""Helpers for child processes: exit codes, peak memory, and blocking waits."""

import asyncio
import re
import resource
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from sublet.client.task import AttemptResult

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

KILL_AFTER_S = 3
"""How long a cancelled task has to stop by itself, before SIGKILL."""


def result_of_exit(exit_code: int) -> AttemptResult:
    """The result of a process that failed without a signal from the worker. A negative code is a signal."""
    if exit_code == -signal.SIGKILL:
        return AttemptResult("oom", message="It was killed, as the kernel does when memory runs out.")
    if exit_code < 0:
        return AttemptResult("failed", message=f"It was ended by a signal: {signal.strsignal(-exit_code)}.")
    return AttemptResult("failed", message=f"It exited with status {exit_code}.")


def peak_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def reset_own_peak() -> bool:
    """Reset this process's peak memory, and return whether that worked. It does only on Linux."""
    with suppress(OSError):
        return bool(Path("/proc/self/clear_refs").write_text("5"))
    return False


def own_peak_bytes() -> int | None:
    """This process's peak memory since `reset_own_peak`."""
    found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    return int(found[1]) * 1024 if found else None


def in_thread(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> asyncio.Future[Result]:
    """Run `work` in a daemon thread. Unlike a pool's, it is never queued and never blocks the exit."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
