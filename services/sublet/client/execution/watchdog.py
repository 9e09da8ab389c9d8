"""Kills process groups when the process that started them dies, even by SIGKILL.

The watchdog is this file, run as a script. It reads group ids from a pipe, and kills those groups when the
parent's end of the pipe closes. It imports little, to stay small.
"""

import os
import signal
import sys
from contextlib import suppress


class ProcessWatchdog:
    def __enter__(self) -> "ProcessWatchdog":
        from subprocess import DEVNULL, PIPE, Popen

        command = [sys.executable, "-I", "-S", __file__]
        self._process = Popen(command, stdin=PIPE, stdout=DEVNULL, bufsize=0, start_new_session=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def guard(self, group: int) -> None:
        self._send(group)

    def end(self, group: int) -> None:
        """Kill what is left of a group, and forget it before its number can be used again."""
        signal_group(group, signal.SIGKILL)
        self._send(-group)

    def _send(self, number: int) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"%d\n" % number)


def signal_group(group: int, number: signal.Signals) -> None:
    # macOS refuses to signal a group that holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _main() -> None:
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        (groups.add if number > 0 else groups.discard)(abs(number))
    for group in groups:
        signal_group(group, signal.SIGKILL)


if __name__ == "__main__":
    _main()
