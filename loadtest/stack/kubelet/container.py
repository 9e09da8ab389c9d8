"""`python container.py LIMIT_BYTES PROGRAM ARGUMENT...` runs the program as a container would, on Linux.

SIGTERM is passed on. Every process of the program's is killed when it exits, when together they pass the
memory limit (0 for none), or when standard input closes, as it does if the kubelet dies. The one line of
output is the exit code and the reason. The program's own output goes to standard error.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
LOOK_EVERY_S = 0.05
KILLED = 128 + signal.SIGKILL


def descendants() -> dict[int, int]:
    """Return the resident bytes of each descendant of this process, by its id."""
    children: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for path in Path("/proc").iterdir():
        if path.name.isdigit():
            with suppress(OSError, IndexError):
                # The command's name comes before these fields, in parentheses, and may hold any character.
                fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
                children[int(fields[1])][int(path.name)] = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        theirs = children.pop(parents.pop(), {})
        found |= theirs
        parents += theirs
    return found


def supervise(program: subprocess.Popen[bytes], limit_bytes: int) -> tuple[int, str]:
    while (status := program.poll()) is None:
        if select.select([sys.stdin], [], [], LOOK_EVERY_S)[0]:
            return KILLED, "Error"
        if limit_bytes and sum(descendants().values()) > limit_bytes:
            return KILLED, "OOMKilled"
    return (status if status >= 0 else 128 - status), ("Error" if status else "Completed")


def kill_all() -> None:
    while remaining := descendants():
        for pid in remaining:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.wait()


def run(command: list[str], limit_bytes: int) -> tuple[int, str]:
    # As a subreaper, this process adopts orphans, so that it can count and kill them.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        program = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    except OSError as error:
        print(error, file=sys.stderr)
        return 128, "StartError"
    signal.signal(signal.SIGTERM, lambda *_: program.terminate())
    try:
        return supervise(program, limit_bytes)
    finally:
        kill_all()


if __name__ == "__main__":
    print(*run(sys.argv[2:], int(sys.argv[1])))
