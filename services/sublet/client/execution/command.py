"""Runs a task as a command, with its payload on standard input."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from uuid import uuid4

from sublet.api.events import payload_text
from sublet.api.gateway import Lease
from sublet.api.units import format_time
from sublet.client.execution.processes import KILL_AFTER_S, in_thread, peak_bytes, result_of_exit
from sublet.client.execution.watchdog import ProcessWatchdog, signal_group
from sublet.client.task import AttemptResult

HAND_BACK_STATUS = os.EX_TEMPFAIL

_DRAIN_S = 1
TAIL_BYTES = 8 * 1024
"""This much fits in a result even if JSON escapes every byte as six."""
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class OutputTail:
    """Keeps the end of a command's output. The text says so if it was cut or is not UTF-8."""

    def __init__(self) -> None:
        self._kept = b""
        self._total_bytes = 0

    def read_from(self, pipe: IO[bytes]) -> None:
        with pipe, suppress(OSError):
            while chunk := os.read(pipe.fileno(), 2**16):
                self._total_bytes += len(chunk)
                self._kept = (self._kept + chunk)[-TAIL_BYTES:]

    def text(self) -> str:
        kept = self._kept
        note = ""
        if self._total_bytes > TAIL_BYTES:
            # The cut may have fallen inside a character.
            kept = kept[:3].lstrip(_CONTINUATION_BYTES) + kept[3:]
            note = f"[The first {self._total_bytes - len(kept):,} bytes of output are left out.]\n"
        try:
            return note + kept.decode()
        except UnicodeDecodeError:
            # The task has already run, so rejecting its output would only lose it.
            escaped = kept.decode(errors="backslashreplace")
            return f"{note}[The output is not UTF-8. Each invalid byte is written as \\xNN.]\n{escaped}"


class CommandAttempt:
    def __init__(
        self, command: Sequence[str], lease: Lease, watchdog: ProcessWatchdog, scratch: Path
    ) -> None:
        self._command = command
        self._lease = lease
        self._watchdog = watchdog
        self._notice_file = scratch / uuid4().hex
        self._had_notice = False

    def set_deadline(self, deadline: datetime | None) -> None:
        self._had_notice |= deadline is not None
        post_notice(self._notice_file, deadline)

    async def run(self) -> AttemptResult:
        lease = self._lease
        environment = {
            "SUBLET_TASK": lease.task,
            "SUBLET_TENANT": lease.tenant,
            "SUBLET_POOL": lease.pool,
            "SUBLET_ATTEMPT": str(lease.attempt),
            "SUBLET_INDEX": str(lease.index),
            "SUBLET_HOSTS": ",".join(lease.hosts),
            "SUBLET_ADDRESSES": ",".join(lease.addresses),
            "SUBLET_NOTICE_FILE": str(self._notice_file),
            **({"TRACEPARENT": lease.traceparent} if lease.traceparent else {}),
        }
        try:
            exit_code, output, peak = await execute(
                self._command, payload_text(lease.payload).encode(), environment, self._watchdog
            )
        except (OSError, ValueError) as error:
            return AttemptResult("failed", message=f"{self._command[0]} could not be started: {error}.")
        finally:
            self._notice_file.unlink(missing_ok=True)
        # The status counts only after a notice, or a command that always returns it would run for ever.
        if exit_code == HAND_BACK_STATUS and self._had_notice:
            return AttemptResult("evicted")
        result = result_of_exit(exit_code) if exit_code else AttemptResult("succeeded")
        return result._replace(result=output, peak_memory=peak)


def post_notice(file: Path, deadline: datetime | None) -> None:
    """Write the deadline to the file atomically, or remove the file if there is no deadline."""
    if deadline is None:
        file.unlink(missing_ok=True)
        return
    draft = file.with_suffix(".draft")
    draft.write_text(f"{format_time(deadline.timestamp())}\n")
    draft.replace(file)


async def execute(
    command: Sequence[str], payload: bytes, environment: Mapping[str, str], watchdog: ProcessWatchdog
) -> tuple[int, str, int]:
    """Return the exit code, the output's tail and the peak memory. The whole process group is then killed."""
    # With a file instead of a pipe, nothing blocks if the command does not read its input.
    with TemporaryFile() as stdin:
        stdin.write(payload)
        stdin.seek(0)
        process = subprocess.Popen(  # noqa: ASYNC220 (asyncio would reap it, and lose its peak memory)
            command,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **environment},
            start_new_session=True,
        )
    watchdog.guard(process.pid)
    tail = OutputTail()
    assert process.stdout
    reading = in_thread(tail.read_from, process.stdout)
    exiting = in_thread(_reap, process)
    try:
        peak = await asyncio.shield(exiting)
    except asyncio.CancelledError:
        signal_group(process.pid, signal.SIGTERM)
        await asyncio.wait([exiting], timeout=KILL_AFTER_S)
        raise
    finally:
        watchdog.end(process.pid)
        # A process that has left the group may hold the pipe open for ever.
        await asyncio.wait([asyncio.gather(reading, exiting)], timeout=_DRAIN_S)
    return process.returncode, tail.text(), peak


def _reap(process: subprocess.Popen[bytes]) -> int:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return peak_bytes(usage)
