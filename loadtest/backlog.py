"""`python -m loadtest.backlog`: one shard with a million open tasks, which is killed and restored.

Every task is submitted several times, so that the journal is compacted with all of them in it. The memory is
the peak of the whole process, with its intake. A stall is the longest that its health probe took.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing
from pathlib import Path

import aiohttp
import click

from loadtest.stack.process import LOOPBACK
from loadtest.support.floods import submissions
from loadtest.support.grid import Grid, broker, policy_of, running
from loadtest.support.topics import Json

_PATIENCE_S = 600
_PROBE_EVERY_S = 0.02
_PARTITIONS = 6


def _peak_bytes(pid: int) -> int:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024


class Gauge:
    def __init__(self, grid: Grid, endings: AsyncIterator[Json]) -> None:
        self._grid, self._endings, self._strays = grid, endings, submissions(["nobody"])
        self._stall_s = 0.0

    async def caught_up(self) -> None:
        """The ledger has refused a task that came last in each partition."""
        await self._grid.submit(self._strays, _PARTITIONS)
        async with asyncio.timeout(_PATIENCE_S):
            for _ in range(_PARTITIONS):
                if (data := (await anext(self._endings))["data"])["tenant"] != "nobody":
                    raise click.ClickException(f"A task has ended: {data}")

    async def row(self, name: str, work: Awaitable[None]) -> None:
        began, self._stall_s = time.monotonic(), 0
        async with asyncio.TaskGroup() as tasks:
            probing = tasks.create_task(self._probe())
            await work
            await self.caught_up()
            probing.cancel()
        ledger = self._grid.ledger
        took_s, cpu_s, peak = time.monotonic() - began, ledger.cpu_s, _peak_bytes(ledger.pid)
        click.echo(
            f"| {name} | {took_s:.1f} s | {cpu_s:.1f} s | {self._stall_s:.2f} s | {peak / 1e6:,.0f} MB |"
        )

    async def _probe(self) -> None:
        async with aiohttp.ClientSession() as session:
            while True:
                began = time.monotonic()
                async with session.get(f"http://{LOOPBACK}:{self._grid.health_port}/healthz"):
                    self._stall_s = max(self._stall_s, time.monotonic() - began)
                await asyncio.sleep(_PROBE_EVERY_S)


async def measure(servers: str, directory: Path, tasks: int, tenants: int, queue: str, repeats: int) -> None:
    names = [f"tenant-{number}" for number in range(tenants)]
    policy = policy_of({name: {"queue": queue} for name in names}, {}, capacity={"cpu": 1})
    async with (
        running(servers, directory, policy) as grid,
        aclosing(grid.topics.read(["task-ended"])) as endings,
    ):
        gauge = Gauge(grid, endings)
        await gauge.caught_up()
        click.echo("| | Took | CPU since the start | Longest stall | Peak memory |\n|---|---|---|---|---|")
        await gauge.row(f"{tasks:,} new tasks", grid.submit(submissions(names), tasks))
        for _ in range(repeats):
            await gauge.row("The same again", grid.submit(submissions(names), tasks))
        await asyncio.to_thread(grid.ledger.restart)
        await gauge.row("From SIGKILL to an answer", asyncio.sleep(0))


@click.command(help=__doc__)
@click.option("--tasks", type=click.IntRange(1), default=1_000_000, show_default=True)
@click.option("--tenants", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--queue", type=click.Choice(["external", "sublet"]), default="external", show_default=True)
@click.option("--repeats", type=click.IntRange(0), default=2, show_default=True)
def main(tasks: int, tenants: int, queue: str, repeats: int) -> None:
    with broker() as (servers, directory):
        asyncio.run(measure(servers, directory, tasks, tenants, queue, repeats))


if __name__ == "__main__":
    main()
