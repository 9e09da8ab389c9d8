"""How the benchmarks measure a process, and how they print their results."""

import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class Timed(NamedTuple):
    printed: bytes
    wall_s: float
    cpu_s: float
    peak_mb: float
    """The peak memory of the command's largest process."""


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


def peak_mb_of(pid: int | None) -> float:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def print_header(*headings: str) -> None:
    """Begin a Markdown table. Rows are printed one by one, because each may take minutes to measure."""
    print_row(*headings)
    print("|---" * len(headings) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def spread(values: Iterable[float], unit_format: str = "{:.2f} s") -> str:
    """Format the median, the least and the most, as in `0.66 s (0.62 to 1.34)`."""
    measured, number = sorted(values), unit_format[: unit_format.index("}") + 1]
    middle = unit_format.format(statistics.median(measured))
    return f"{middle} ({number.format(measured[0])} to {number.format(measured[-1])})"


def percentile(values: Iterable[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]
