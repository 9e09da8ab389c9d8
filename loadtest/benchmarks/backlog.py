"""Kills a ledger shard that has a million open tasks, and one that has none, and times the recovery.

Right after the SIGKILL, another tenant of the same shard submits a task. The time runs until that tenant's
Deployment is scaled, and so includes the start of the process and the consumer group's session timeout. The
memory is the peak of the whole process, with its intake, before or after the restart. A stall is the slowest
answer to a health probe. With `--queue external --submissions 3`, the journal is full of outdated rows.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import click

from loadtest.benchmarks.ledger_rig import LedgerRig, broker, ledger_rig, policy_of
from loadtest.benchmarks.measuring import peak_mb_of, print_header, print_row, spread
from loadtest.stack.process import LOOPBACK
from loadtest.stack.rigs.bulk_events import submissions
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.messages.ledger import DemandReport
from sublet.runtime.framing import Unpacker
from sublet.runtime.topics import Topics
from sublet.runtime.wire import unwrap

_PATIENCE_S = 900
_PROBE_EVERY_S = 0.02
_BEFORE, _AFTER = "before", "after"
"""The tenants that are scaled once: before the backlog to show that all is up, and after the kill."""


class Cost(NamedTuple):
    taken_in_s: float
    scaled_s: float
    stall_s: float
    peak_before_mb: float
    peak_after_mb: float


class Meter:
    def __init__(self, rig: LedgerRig) -> None:
        self._rig = rig
        self._open: dict[str, int] = {}
        self.stall_s = 0.0

    @property
    def open_tasks(self) -> int:
        return sum(self._open.values())

    async def follow_demand(self, bus: KafkaBus) -> None:
        unpacker = Unpacker()
        async with bus.read({Partition(Topics(self._rig.topics.prefix).reports("ledger"), 0): 0}) as reader:
            while True:
                for frame in filter(None, map(unpacker.add, await reader.poll(1))):
                    if isinstance(report := unwrap(frame), DemandReport):
                        changes = {pool: demand.open for pool, demand in report.demand.items()}
                        self._open = changes if report.full else self._open | changes

    async def probe(self) -> None:
        async with aiohttp.ClientSession() as session:
            while True:
                began = time.monotonic()
                with suppress(aiohttp.ClientConnectionError):  # The process is down.
                    async with session.get(f"http://{LOOPBACK}:{self._rig.health_port}/healthz"):
                        self.stall_s = max(self.stall_s, time.monotonic() - began)
                await asyncio.sleep(_PROBE_EVERY_S)

    async def until(self, condition: Callable[[], object]) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                while not condition():
                    if not self._rig.ledger.running:
                        raise self._rig.ledger.failure("has exited")
                    await asyncio.sleep(_PROBE_EVERY_S)
        except TimeoutError:
            raise click.ClickException(f"The ledger is stuck at {self.open_tasks:,} open tasks.") from None

    async def until_scaled(self, tenant: str) -> None:
        await self.until(lambda: self._rig.cluster.simulated.deployments[f"default/{tenant}"].replicas)


async def measure(servers: str, directory: Path, tasks: int, tenants: int, queue: str, times: int) -> Cost:
    names = [f"tenant-{number}" for number in range(tenants)]
    specs = {name: {"queue": queue} for name in (*names, _BEFORE, _AFTER)}
    policy = policy_of(specs, {_BEFORE: 1, _AFTER: 1}, capacity={"cpu": 2})
    async with (
        ledger_rig(servers, directory, policy) as rig,
        KafkaBus(KafkaSettings(servers)) as bus,
        asyncio.TaskGroup() as group,
    ):
        meter = Meter(rig)
        watchers = [group.create_task(meter.follow_demand(bus)), group.create_task(meter.probe())]
        await rig.submit(submissions([_BEFORE]), 1)
        await meter.until_scaled(_BEFORE)

        began = time.monotonic()
        for _ in range(times if tasks else 0):
            await rig.submit(submissions(names), tasks)
        await meter.until(lambda: meter.open_tasks == tasks + 1)
        taken_in_s, peak_before_mb = time.monotonic() - began, peak_mb_of(rig.ledger.pid)

        rig.ledger.kill()
        killed_at = time.monotonic()
        await asyncio.gather(asyncio.to_thread(rig.ledger.start), rig.submit(submissions([_AFTER]), 1))
        await meter.until_scaled(_AFTER)
        scaled_s = time.monotonic() - killed_at
        await meter.until(lambda: meter.open_tasks == tasks + 2)
        for watcher in watchers:
            watcher.cancel()
        return Cost(taken_in_s, scaled_s, meter.stall_s, peak_before_mb, peak_mb_of(rig.ledger.pid))


@click.command(help=__doc__)
@click.option("--tasks", type=click.IntRange(1), default=1_000_000, show_default=True)
@click.option("--tenants", type=click.IntRange(1), default=1, show_default=True, help="That have the tasks.")
@click.option("--queue", type=click.Choice(["sublet", "external"]), default="sublet", show_default=True)
@click.option(
    "--submissions", "times", type=click.IntRange(1), default=1, show_default=True, help="Of each task."
)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(tasks: int, tenants: int, queue: str, times: int, repeats: int) -> None:
    def cost_of(size: int) -> Cost:
        with broker() as (servers, directory):
            return asyncio.run(measure(servers, directory, size, tenants, queue, times))

    print_header(
        "Open tasks", "Taken in", "Another tenant is scaled", "Longest stall", "Peak before", "Peak after"
    )
    for size in (0, tasks):
        *spans_s, before_mb, after_mb = zip(*(cost_of(size) for _ in range(repeats)), strict=True)
        peaks = (spread(each, "{:,.0f} MB") for each in (before_mb, after_mb))
        print_row(f"{size:,}", *(spread(each, "{:.1f} s") for each in spans_s), *peaks)


if __name__ == "__main__":
    main()
