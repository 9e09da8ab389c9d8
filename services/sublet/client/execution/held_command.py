"""Runs the command of `sublet hold` while the hold lasts, and stops it if the hold is lost."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sublet.api.gateway import HoldStatus
from sublet.api.units import format_time
from sublet.client.asynchronous import AsyncClient
from sublet.client.errors import SubletError
from sublet.client.execution.command import post_notice
from sublet.client.execution.container import FORWARDED, SIGNALLED
from sublet.client.execution.processes import KILL_AFTER_S, in_thread
from sublet.client.execution.watchdog import ProcessWatchdog, signal_group
from sublet.client.holds import Hold, explained
from sublet.client.options import HoldOptions


class _FailedError(Exception):
    """Raised inside the hold's block, so that the hold is released as failed."""


@dataclass
class HeldCommand:
    command: Sequence[str]
    watchdog: ProcessWatchdog
    notice_file: Path
    print_status: Callable[[str], None]
    _group: int | None = None
    _exit_status: int | None = None
    _is_lost: asyncio.Event = field(default_factory=asyncio.Event)
    _last_printed: str = ""

    async def run(self, client: AsyncClient, tenant: str, wait_s: float | None, options: HoldOptions) -> int:
        """Return the command's exit status, as a shell would. A signal before it starts ends the wait."""

        async def hold_and_run() -> None:
            async with client.hold(tenant, wait=wait_s, on_change=self._on_change, **options) as hold:
                self._exit_status = await self._execute(hold)
                if self._exit_status and not hold.lost:
                    raise _FailedError

        def forward(number: signal.Signals) -> None:
            if self._group:
                signal_group(self._group, number)
            elif self._exit_status is None:
                self._exit_status = SIGNALLED + number
                holding.cancel()

        holding = asyncio.create_task(hold_and_run())
        for number in FORWARDED:
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, forward, number)
        with suppress(_FailedError, asyncio.CancelledError):
            await holding
        assert self._exit_status is not None
        return self._exit_status

    async def _execute(self, hold: Hold) -> int:
        environment = {
            "SUBLET_HOLD": hold.task,
            "SUBLET_HOSTS": ",".join(hold.nodes),
            "SUBLET_NOTICE_FILE": str(self.notice_file),
        }
        try:
            process = subprocess.Popen(  # noqa: ASYNC220 (a signal must find it either started or not)
                self.command,
                env=os.environ | environment,
                start_new_session=True,
                # The child registers itself, so that it never runs without the watchdog knowing.
                preexec_fn=lambda: self.watchdog.guard(os.getpid()),
            )
        except OSError as error:
            raise SubletError(f"{self.command[0]} could not be started: {error.strerror}.") from None
        group = self._group = process.pid
        stopping = asyncio.create_task(self._stop_when_lost(group))
        try:
            exit_code = await in_thread(process.wait)
        finally:
            stopping.cancel()
            self._group = None
            self.watchdog.end(group)
        return exit_code if exit_code >= 0 else SIGNALLED - exit_code

    async def _stop_when_lost(self, group: int) -> None:
        await self._is_lost.wait()
        signal_group(group, signal.SIGTERM)
        await asyncio.sleep(KILL_AFTER_S)
        signal_group(group, signal.SIGKILL)

    def _on_change(self, status: HoldStatus) -> None:
        if status.state == "ended":
            self._is_lost.set()
            return
        post_notice(self.notice_file, status.deadline)
        if self._last_printed != (text := _describe(status)):
            self.print_status(text)
        self._last_printed = text


def _describe(status: HoldStatus) -> str:
    nodes = ", ".join(status.nodes)
    if status.state == "granted":
        until = f" until {format_time(status.deadline.timestamp())}" if status.deadline else ""
        return f"{status.task} has {nodes}{until}."
    why = f" {explained(status)}" if status.reason else ""
    return f"{status.task} waits for {f'{nodes} to drain' if status.state == 'draining' else 'nodes'}.{why}"
