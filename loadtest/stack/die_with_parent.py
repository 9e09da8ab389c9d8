"""`python die_with_parent.py PARENT_PID PROGRAM ARGUMENT...` runs a program that dies with its parent.

This is a script, and not a `preexec_fn`, because Python code between fork and exec can deadlock a parent that
has threads.
"""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    parent_pid, *command = sys.argv[1:]
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(parent_pid):
        sys.exit("The parent has died already.")
    os.execvp(command[0], command)
