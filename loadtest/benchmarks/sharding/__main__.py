"""Exact counts while intakes and ledgers join and leave under load.

Two or three processes, each an intake and a ledger, share six shards on real Kafka. A hundred tenants take
turns to submit tasks and finish older ones. Every count that the scaler gets is compared with what was
written, but for the tenants whose events are still on their way. It exits with 1 if any is wrong.

The lag is how far the slowest shard's watermark falls behind, which at rest is up to one 2 s heartbeat.
On one machine more processes are no faster, so this measures no speed-up.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from itertools import count, cycle
from pathlib import Path
from random import Random
from typing import NamedTuple

import click
import orjson
from aiokafka import AIOKafkaProducer

from loadtest.benchmarks.ledger_rig import broker, ledger_process, other_services, policy_of
from loadtest.benchmarks.measuring import print_header, print_row, spread
from loadtest.benchmarks.sharding.counts import Counts
from loadtest.stack.process import Server, free_port
from loadtest.stack.rigs.bulk_events import bulk_producer, produce
from loadtest.stack.waiting import StalledError, until
from sublet.api.events import Event, TaskFinished, TaskSubmitted
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.messages.ledger import DemandReport
from sublet.runtime.context import RuntimeContext
from sublet.runtime.framing import Unpacker
from sublet.runtime.leadership import first_of
from sublet.runtime.wire import Watermark, unwrap

SHARDS = 6
TENANTS = [f"tenant-{number}" for number in range(100)]
_TURN_S = 0.2
"""Each tenant is then quiet for 20 s, which is longer than it takes to replace a killed process."""
_LOOK_EVERY_S = 0.05


class Phase(NamedTuple):
    events: int
    moved_shards: int
    compared: int
    lag_s: float


class Trial:
    def __init__(self, context: RuntimeContext) -> None:
        self._context = context
        self.counts = Counts(TENANTS, SHARDS)
        self._events = 0
        self._terms: set[tuple[str, int]] = set()

    async def write(self, producer: AIOKafkaProducer, rate: int) -> None:
        """Write tasks. Most events are submissions, so the state that moves with a shard keeps growing."""
        random, began = Random(0), time.monotonic()
        tasks = dict.fromkeys(TENANTS, range(0))
        events = round(rate * _TURN_S)

        async def send(kind: type[Event], tenant: str, numbers: range) -> None:
            values = (orjson.dumps({"task": f"task-{number}", "tenant": tenant}) for number in numbers)
            if numbers:
                await produce(producer, self._context.topics.of_event(kind), values, len(numbers))

        for turn, tenant in enumerate(cycle(TENANTS), 1):
            before, finishes = tasks[tenant], random.randrange(events // 2)
            after = tasks[tenant] = range(before.start + finishes, before.stop + events - finishes)
            self.counts.begin_writing(tenant)
            await send(TaskSubmitted, tenant, range(before.stop, after.stop))
            await send(TaskFinished, tenant, range(before.start, after.start))
            self.counts.end_writing(tenant, len(after), time.time())
            self._events += events
            await asyncio.sleep(began + turn * _TURN_S - time.monotonic())

    async def read(self) -> None:
        """Read the ledger's reports in the way that the scaler does."""
        unpacker, reports = Unpacker(), Partition(self._context.topics.reports("ledger"), 0)
        async with self._context.bus.read({reports: 0}) as reader:
            while True:
                for frame in filter(None, map(unpacker.add, await reader.poll(1))):
                    self._terms.add((frame.sender, frame.epoch))
                    match unwrap(frame):
                        case DemandReport() as report:
                            self.counts.take_report(report)
                        case Watermark(watermark):
                            self.counts.take_watermark(int(name_of(frame.sender)), watermark)

    async def catch_up(self) -> None:
        """Wait until every shard has counted all that has been written so far."""
        now = time.time()
        await until(lambda: self.counts.watermark > now, explain=lambda: "Not every shard has caught up.")

    async def hand_over(self, change: Callable[[], None]) -> None:
        terms = len(self._terms)
        await asyncio.to_thread(change)
        await until(lambda: len(self._terms) > terms, explain=lambda: "No shard has changed hands.")

    async def phase(self, work: Awaitable[None]) -> Phase:
        events, terms, compared, lag_s = self._events, len(self._terms), self.counts.compared, 0.0

        async def watch_lag() -> None:
            nonlocal lag_s
            while True:
                lag_s = max(lag_s, time.time() - self.counts.watermark)
                await asyncio.sleep(_LOOK_EVERY_S)

        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(watch_lag())
            await work
            await self.catch_up()
            watching.cancel()
        return Phase(self._events - events, len(self._terms) - terms, self.counts.compared - compared, lag_s)


async def measure(
    servers: str, directory: Path, rate: int, repeats: int
) -> tuple[dict[str, list[Phase]], Counts]:
    policy = policy_of({name: {} for name in TENANTS}, {}, capacity={"cpu": 1})
    phases: defaultdict[str, list[Phase]] = defaultdict(list)
    processes: deque[Server] = deque()
    logs: Iterator[Path] = (directory / f"ledger-{number}.log" for number in count())

    def join() -> None:
        processes.append(undo.enter_context(ledger_process(servers, next(logs), free_port())))

    changes = (
        ("A process joins", join),
        ("The oldest gets SIGTERM", lambda: processes.popleft().stop()),
        ("A process joins", join),
        ("The oldest gets SIGKILL", lambda: processes.popleft().kill()),
    )
    with ExitStack() as undo:
        async with (
            bulk_producer(servers) as producer,
            other_services(servers, policy, SHARDS) as (context, _),
            asyncio.TaskGroup() as tasks,
        ):
            trial = Trial(context)
            reading = tasks.create_task(trial.read())
            await asyncio.to_thread(join)
            await trial.catch_up()
            await trial.phase(trial.hand_over(join))
            writing = tasks.create_task(trial.write(producer, rate))
            for _ in range(repeats):
                phases["None"].append(await trial.phase(trial.catch_up()))
                for name, change in changes:
                    phases[name].append(await trial.phase(trial.hand_over(change)))
            await trial.catch_up()
            writing.cancel()
            reading.cancel()
    return phases, trial.counts


@click.command(help=__doc__)
@click.option("--rate", type=click.IntRange(20), default=2000, show_default=True, help="Events a second.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(rate: int, repeats: int) -> None:
    try:
        with broker() as (servers, directory):
            phases, counts = asyncio.run(measure(servers, directory, rate, repeats))
    except* StalledError as errors:
        raise click.ClickException(str(first_of(errors))) from None
    print_header("Change", "Events written", "Ledger shards moved", "Counts compared", "Longest lag")
    for name, each in phases.items():
        events, moved, compared, lag_s = zip(*each, strict=True)
        print_row(name, f"{sum(events):,}", sum(moved), f"{sum(compared):,}", spread(lag_s, "{:.1f} s"))
    if counts.faults:
        raise click.ClickException("\n".join(["Counts were wrong:", *counts.faults]))
    click.echo(f"\nAll {counts.compared:,} counts were exact.")


if __name__ == "__main__":
    main()
