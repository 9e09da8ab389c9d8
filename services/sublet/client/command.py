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
from uuid import uuid4

from sublet.api.events import payload_text
from sublet.api.gateway import Lease
from sublet.api.units import format_time
from sublet.client.processes import KILL_AFTER_S, ending_of, in_thread, peak_bytes
from sublet.client.tail import Tail
from sublet.client.task import Ending
from sublet.client.warden import Warden, signal_group

HAND_BACK_STATUS = os.EX_TEMPFAIL

_DRAIN_S = 1


class CommandRun:
    def __init__(self, command: Sequence[str], lease: Lease, warden: Warden, scratch: Path) -> None:
        self._command, self._lease, self._warden = command, lease, warden
        self._notice_file = scratch / uuid4().hex
        self._is_warned = False

    def warn(self, deadline: datetime | None) -> None:
        self._is_warned |= deadline is not None
        post_notice(self._notice_file, deadline)

    async def perform(self) -> Ending:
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
                self._command, payload_text(lease.payload).encode(), environment, self._warden
            )
        except (OSError, ValueError) as error:
            return Ending("failed", message=f"{self._command[0]} could not be started: {error}.")
        finally:
            self._notice_file.unlink(missing_ok=True)
        # Without a notice, a command that always exits so would run for ever.
        if exit_code == HAND_BACK_STATUS and self._is_warned:
            return Ending("evicted")
        ending = ending_of(exit_code) if exit_code else Ending("succeeded")
        return ending._replace(result=output, peak_memory=peak)


def post_notice(file: Path, deadline: datetime | None) -> None:
    """The file exists while there is a deadline, and is never seen half written."""
    if deadline is None:
        file.unlink(missing_ok=True)
        return
    draft = file.with_suffix(".draft")
    draft.write_text(f"{format_time(deadline.timestamp())}\n")
    draft.replace(file)


async def execute(
    command: Sequence[str], given: bytes, environment: Mapping[str, str], warden: Warden
) -> tuple[int, str, int]:
    """Its exit code, its output as a result and its peak memory. None of its process group outlives this."""
    # From a file, a command can read as little as it likes, and nothing blocks.
    with TemporaryFile() as stdin:
        stdin.write(given)
        stdin.seek(0)
        process = subprocess.Popen(  # noqa: ASYNC220 (asyncio would reap it, and lose its peak memory)
            command,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **environment},
            start_new_session=True,
        )
    warden.guard(process.pid)
    tail = Tail()
    reading, exiting = in_thread(lambda: _read(process, tail)), in_thread(lambda: _reap(process))
    try:
        peak = await asyncio.shield(exiting)
    except asyncio.CancelledError:
        signal_group(process.pid, signal.SIGTERM)
        await asyncio.wait([exiting], timeout=KILL_AFTER_S)
        raise
    finally:
        warden.end(process.pid)
        # A process that has left the group may hold the pipe open for ever.
        await asyncio.wait([asyncio.gather(reading, exiting)], timeout=_DRAIN_S)
    return process.returncode, tail.text(), peak


def _read(process: subprocess.Popen[bytes], tail: Tail) -> None:
    assert process.stdout
    with process.stdout as output, suppress(OSError):
        while chunk := os.read(output.fileno(), 2**16):
            tail.add(chunk)


def _reap(process: subprocess.Popen[bytes]) -> int:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return peak_bytes(usage)
