"""Times one change of many pods, with the CPU time that the API server and Sublet spent on it."""

import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from loadtest.benchmarks.comparisons.testbed import Table, Testbed
from loadtest.benchmarks.measuring import spread
from loadtest.stack.process import Server


class Timing(NamedTuple):
    took_s: float
    api_server_cpu_s: float
    sublet_cpu_s: float


class Stopwatch:
    """Starts when it is created."""

    def __init__(self, testbed: Testbed, services: Iterable[Server] = ()) -> None:
        self._api_server = testbed.plane.api_server
        self._services = list(services)
        self._used = self._cpu_s()
        self.began = time.time()

    def timing(self, ended: float) -> Timing:
        return Timing(
            ended - self.began, *(now - then for now, then in zip(self._cpu_s(), self._used, strict=True))
        )

    def _cpu_s(self) -> tuple[float, float]:
        return self._api_server.cpu_s, sum(each.cpu_s for each in self._services)


def comparison_table(what: str, timings: Mapping[str, Sequence[Timing]]) -> Table:
    table = [(what, "Time", "As a multiple of the first", "The API server's CPU", "Sublet's CPU")]
    first_s = statistics.median(timing.took_s for timing in next(iter(timings.values())))
    for title, each in timings.items():
        times, api_server, sublet = zip(*each, strict=True)
        multiple = f"{statistics.median(times) / first_s:.2f}"
        table.append(
            (title, spread(times), multiple, spread(api_server), spread(sublet) if any(sublet) else "")
        )
    return table
