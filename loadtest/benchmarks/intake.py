"""The intake's CPU time for each event, Kafka's client included.

The baseline is a bare aiokafka loop that validates the data of the same events, and passes nothing on. The
same loop is then timed with Sublet's reader of CloudEvents, which also checks their attributes. What the
intake takes beyond that is for sorting the events, and writing them to Kafka again for the ledger.
"""

import asyncio
import time
from collections.abc import Callable, Sequence

import click
import orjson
from aiokafka import AIOKafkaConsumer

from loadtest.benchmarks.ledger_rig import broker
from loadtest.benchmarks.measuring import print_header, print_row, spread
from loadtest.stack.rigs.bulk_events import bulk_producer, produce, submissions
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.api.envelope import decode
from sublet.api.events import TaskSubmitted
from sublet.controllers.framework.bus import Outgoing
from sublet.controllers.wiring import SERVICES
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.topics import Topics, ensure_topics


class WatchedBus(KafkaBus):
    def __init__(self, servers: str) -> None:
        super().__init__(KafkaSettings(servers))
        self.caught_up = asyncio.Event()
        """Set by the intake's first watermark, which means that it has forwarded the whole backlog."""

    async def send(self, records: Sequence[Outgoing]) -> list[int]:
        offsets = await super().send(records)
        if any(b" Pulse " in label for record in records for _, label in record.headers):
            self.caught_up.set()
        return offsets


def data_in(value: bytes) -> object:
    return TaskSubmitted.model_validate(orjson.loads(value)["data"])


async def bare_loop_s(servers: str, topic: str, events: int, read: Callable[[bytes], object]) -> float:
    began = time.process_time()
    async with AIOKafkaConsumer(topic, bootstrap_servers=servers, auto_offset_reset="earliest") as consumer:
        while events:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                for record in records:
                    read(record.value)
                events -= len(records)
        return time.process_time() - began


async def intake_s(bus: WatchedBus, topics: Topics) -> float:
    began = time.process_time()
    async with asyncio.TaskGroup() as tasks:
        intake = tasks.create_task(leadership.run(RuntimeContext(bus, topics), [SERVICES["intake"]]))
        await bus.caught_up.wait()
        intake.cancel()
        return time.process_time() - began


async def microseconds_each(servers: str, prefix: str, events: int) -> list[float]:
    async with WatchedBus(servers) as bus:
        topics = await ensure_topics(bus, Topics(prefix, shards=1))
        topic = topics.of_event(TaskSubmitted)
        async with bulk_producer(servers) as producer:
            await produce(producer, topic, submissions([f"tenant-{n}" for n in range(10)]), events)
        loops_s = [await bare_loop_s(servers, topic, events, read) for read in (data_in, decode)]
        return [each / events * 1e6 for each in (*loops_s, await intake_s(bus, topics))]


@click.command(help=__doc__)
@click.option("--events", type=click.IntRange(1), default=100_000, show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
def main(events: int, repeats: int) -> None:
    with broker() as (servers, _):
        rounds = [asyncio.run(microseconds_each(servers, f"round-{n}", events)) for n in range(repeats)]
    bare_us, decoding_us, intake_us = zip(*rounds, strict=True)
    rows = {
        "A bare loop": bare_us,
        "The same, reading whole CloudEvents": decoding_us,
        "The intake": intake_us,
    }
    print_header("", "CPU for each event", "Events in a CPU second", "Of the bare loop's rate")
    for name, costs_us in rows.items():
        print_row(
            name,
            spread(costs_us, "{:.1f} µs"),
            spread((1e6 / each for each in costs_us), "{:,.0f}"),
            spread((bare / each for bare, each in zip(bare_us, costs_us, strict=True)), "{:.0%}"),
        )


if __name__ == "__main__":
    main()
