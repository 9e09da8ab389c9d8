"""Measures how much one tenant's flood of events delays another tenant's reclaim.

A borrower has the whole grid, and the owner reclaims it one worker at a time. A steady flood runs throughout.
A burst reaches Kafka just before the owner submits, and another just before the deadline.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import click

from loadtest.benchmarks.ledger_rig import LedgerRig, broker, ledger_rig, policy_of
from loadtest.benchmarks.measuring import print_header, print_row, spread
from loadtest.stack.rigs.bulk_events import poison, submissions
from loadtest.stack.rigs.topics import Json, name_of, seconds
from sublet.runtime.leadership import first_of

GRACE_S = 1
_TICK_S = 0.05
_PATIENCE_S = 120


class Reclaim(NamedTuple):
    to_notice_s: float
    to_eviction_s: float


class Owner:
    def __init__(self, rig: LedgerRig, events: AsyncIterator[Json]) -> None:
        self._rig = rig
        self._events = events
        self._tasks = submissions(["owner"])

    async def reclaim(self, burst: Callable[[], Awaitable[None]] | None = None) -> Reclaim:
        """Reclaim one worker. Both times end when a consumer receives the event."""
        if burst:
            await burst()
        submitted = time.time()
        await self._rig.submit(self._tasks, 1)
        deadline, noticed = seconds((await self._next("notice"))["deadline"]), time.time()
        if burst:
            await asyncio.sleep(deadline - time.time() - 4 * _TICK_S)
            await burst()
        await self._next("eviction")
        return Reclaim(noticed - submitted, time.time() - deadline)

    async def _next(self, name: str) -> Json:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                event = await anext(self._events)
        except TimeoutError:
            advice = "A --rate above what this machine can read builds a backlog without end."
            raise click.ClickException(f"No {name} came in {_PATIENCE_S} s. {advice}") from None
        if name_of(event) != name or event["data"]["claimant"] != "owner":
            raise click.ClickException(f"The owner's {name} was due, and this came: {event}")
        data: Json = event["data"]
        return data


async def flood(rig: LedgerRig, values: Iterator[bytes], rate: int) -> None:
    began = time.monotonic()
    for tick in count(1):
        await rig.submit(values, round(rate * _TICK_S))
        await asyncio.sleep(began + tick * _TICK_S - time.monotonic())


async def measure(
    servers: str, directory: Path, rate: int, burst: int, repeats: int
) -> dict[str, list[Reclaim]]:
    floods = {
        "valid tasks": submissions(["flooder"]),
        "tasks over maxOpenTasks": submissions(["full"]),
        "poison": poison(),
    }
    cores = 1 + repeats * (1 + 2 * len(floods))
    tenants: dict[str, Json] = {"owner": {"reserved": {"cpu": cores}}, "full": {"maxOpenTasks": 1}}
    policy = policy_of(
        tenants | {"borrower": {}, "flooder": {}}, {"owner": cores, "borrower": cores}, grace=GRACE_S
    )
    async with (
        ledger_rig(servers, directory, policy) as rig,
        aclosing(rig.topics.read(["notice", "eviction"])) as events,
    ):
        await rig.submit(submissions(["borrower"]), cores)
        async with asyncio.timeout(_PATIENCE_S), rig.cluster.watch() as deltas:
            while sum(pod.ready for pod in rig.cluster.simulated.pods.values()) < cores:
                await anext(deltas)
        owner = Owner(rig, events)
        await owner.reclaim()
        reclaims = {"None": [await owner.reclaim() for _ in range(repeats)]}
        for name, values in floods.items():
            async with asyncio.TaskGroup() as tasks:
                flooding = tasks.create_task(flood(rig, values, rate))
                reclaims[f"{rate:,} a second: {name}"] = [await owner.reclaim() for _ in range(repeats)]
                flooding.cancel()
            at_once = partial(rig.submit, values, burst)
            reclaims[f"{burst:,} at once: {name}"] = [await owner.reclaim(at_once) for _ in range(repeats)]
        return reclaims


@click.command(help=__doc__)
@click.option("--rate", type=click.IntRange(20), default=1000, show_default=True, help="Records a second.")
@click.option("--burst", type=click.IntRange(1), default=10_000, show_default=True, help="Records at once.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(rate: int, burst: int, repeats: int) -> None:
    try:
        with broker() as (servers, directory):
            reclaims = asyncio.run(measure(servers, directory, rate, burst, repeats))
    except* click.ClickException as errors:
        raise first_of(errors) from None
    print_header("Flood", "Submission to notice", "Deadline to eviction")
    for name, each in reclaims.items():
        print_row(name, *map(spread, zip(*each, strict=True)))


if __name__ == "__main__":
    main()
