"""Kills and restores a ledger shard that has a million open tasks, and one that has a tenth as many.

The memory is the peak of the whole process, with its intake, before or after the restart. A stall is the
slowest answer to a health probe. With `--submissions 3`, the journal is compacted with all tasks in it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

import aiohttp
import click

from loadtest.benchmarks.ledger_rig import LedgerRig, broker, ledger_rig, policy_of
from loadtest.benchmarks.measuring import peak_mb_of, print_header, print_row, spread
from loadtest.stack.process import LOOPBACK
from loadtest.stack.rigs.bulk_events import submissions
from loadtest.stack.rigs.topics import Json

_PATIENCE_S = 600
_PROBE_EVERY_S = 0.02
_PARTITIONS = 6


class Cost(NamedTuple):
    taken_in_s: float
    restored_s: float
    stall_s: float
    peak_mb: float


class Meter:
    def __init__(self, rig: LedgerRig, endings: AsyncIterator[Json]) -> None:
        self._rig = rig
        self._endings = endings
        self._strays = submissions(["nobody"])
        self.stall_s = self.peak_mb = 0.0

    async def caught_up(self) -> None:
        """Send an unknown tenant's task to the end of each partition, and wait for the ledger's refusals."""
        await self._rig.submit(self._strays, _PARTITIONS)
        async with asyncio.timeout(_PATIENCE_S):
            for _ in range(_PARTITIONS):
                if (data := (await anext(self._endings))["data"])["tenant"] != "nobody":
                    raise click.ClickException(f"A task has ended: {data}")

    async def time_s(self, work: Awaitable[None]) -> float:
        """Time the work until the ledger has processed all of it."""
        began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            probing = tasks.create_task(self._probe())
            await work
            await self.caught_up()
            probing.cancel()
        self.peak_mb = max(self.peak_mb, peak_mb_of(self._rig.ledger.pid))
        return time.monotonic() - began

    async def _probe(self) -> None:
        async with aiohttp.ClientSession() as session:
            while True:
                began = time.monotonic()
                async with session.get(f"http://{LOOPBACK}:{self._rig.health_port}/healthz"):
                    self.stall_s = max(self.stall_s, time.monotonic() - began)
                await asyncio.sleep(_PROBE_EVERY_S)


async def measure(servers: str, directory: Path, tasks: int, tenants: int, queue: str, times: int) -> Cost:
    names = [f"tenant-{number}" for number in range(tenants)]
    policy = policy_of({name: {"queue": queue} for name in names}, {}, capacity={"cpu": 1})
    async with (
        ledger_rig(servers, directory, policy) as rig,
        aclosing(rig.topics.read(["task-ended"])) as endings,
    ):
        meter = Meter(rig, endings)
        await meter.caught_up()
        taken_in_s, *_ = [await meter.time_s(rig.submit(submissions(names), tasks)) for _ in range(times)]
        await asyncio.to_thread(rig.ledger.restart)
        return Cost(taken_in_s, await meter.time_s(asyncio.sleep(0)), meter.stall_s, meter.peak_mb)


@click.command(help=__doc__)
@click.option("--tasks", type=click.IntRange(10), default=1_000_000, show_default=True)
@click.option("--tenants", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--queue", type=click.Choice(["external", "sublet"]), default="external", show_default=True)
@click.option(
    "--submissions", "times", type=click.IntRange(1), default=1, show_default=True, help="Of each task."
)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(tasks: int, tenants: int, queue: str, times: int, repeats: int) -> None:
    def cost_of(size: int) -> Cost:
        with broker() as (servers, directory):
            return asyncio.run(measure(servers, directory, size, tenants, queue, times))

    print_header("Open tasks", "Taken in", "Restored", "Longest stall", "Peak memory")
    for size in (tasks // 10, tasks):
        *spans_s, peaks_mb = zip(*(cost_of(size) for _ in range(repeats)), strict=True)
        print_row(
            f"{size:,}", *(spread(each, "{:.1f} s") for each in spans_s), spread(peaks_mb, "{:,.0f} MB")
        )


if __name__ == "__main__":
    main()
