"""Lets a worker run as a container's PID 1, and on a read-only root file system."""

import os
import signal
import tempfile
from contextlib import suppress

from sublet.client.errors import SubletError

SIGNALLED = 128
"""A shell adds this to the number of the signal that ended a command."""
FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)

_SHARED_MEMORY = "/dev/shm"
"""Container runtimes mount this writable, even if the root file system is read-only."""


def fork_under_init() -> None:
    """If this is PID 1, fork: the child returns, and the parent acts as init. Call it before any thread.

    PID 1 inherits every orphan and must reap it, and the kernel drops any signal for which it has no handler.
    """
    if os.getpid() != 1:
        return
    awaited = {signal.SIGCHLD, *FORWARDED}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if (child := os.fork()) == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    while True:
        if (number := signal.sigwait(awaited)) != signal.SIGCHLD:
            os.kill(child, number)
            continue
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else SIGNALLED - code)


def reap_orphans(group: int) -> None:
    """Waits for the members of a killed process group that this process has inherited as PID 1."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-group, 0)


def ensure_temporary_folder() -> None:
    """Makes `tempfile` use shared memory if none of the usual folders is writable."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        if not os.access(_SHARED_MEMORY, os.W_OK):
            raise SubletError(
                f"Neither /tmp nor {_SHARED_MEMORY} is writable. Mount an emptyDir at /tmp, or set TMPDIR."
            ) from None
        tempfile.tempdir = _SHARED_MEMORY
