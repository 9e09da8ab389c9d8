"""What a command costs, with all its processes."""

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Timed(NamedTuple):
    printed: bytes
    wall_s: float
    cpu_s: float
    peak_mb: float
    """Of its largest process."""


def timed(command: Sequence[str | Path]) -> Timed:
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    cpu_s = usage.ru_utime + usage.ru_stime
    return Timed(printed, time.perf_counter() - began, cpu_s, usage.ru_maxrss * 1024 / 1e6)
