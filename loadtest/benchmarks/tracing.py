"""What tracing adds to the intake's CPU time for each event.

That time is for reading records and packing them for the ledger. Kafka's client is left out, so tracing's
share is larger here than in service. Sampled spans are exported over OTLP, and that is counted too.
"""

import json
import statistics
import time
from contextlib import nullcontext

import click
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from loadtest.benchmarks.measuring import print_header, print_row
from loadtest.stack.rigs.topics import cloud_event
from loadtest.stack.servers.span_receiver import span_receiver
from sublet.controllers.framework.bus import Partition, Record
from sublet.controllers.framework.controller import Now, Shard
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.intake import Intake
from sublet.runtime.framing import pack
from sublet.runtime.process import collect_garbage_seldom
from sublet.runtime.telemetry.tracing import spans_of, spans_to
from sublet.runtime.topics import Topics
from sublet.runtime.wire import wrap

MOST_UNSAMPLED_SHARE = 0.1
OFF, UNSAMPLED, SAMPLED = "Off", "On, not sampled", "On, sampled and exported"

_BATCH = 500


def records_of(events: int, flags: str) -> list[Record]:
    def record(n: int) -> Record:
        data = {"task": f"task-{n}", "tenant": f"tenant-{n % 10}"}
        event = cloud_event("task-submitted", "bench", data, traceparent=f"00-{n:032x}-{n:016x}-{flags}")
        return Record(Partition("sublet.task-submitted", 0), n, 0, json.dumps(event).encode(), [])

    return [record(n) for n in range(1, events + 1)]


def microseconds_each(records: list[Record], processor: SpanProcessor | None) -> float:
    intake, topics, now = Intake(MemoryStore(), Shard()), Topics(), time.time()
    with spans_to(processor) if processor else nullcontext():
        spans, began = spans_of("intake"), time.process_time()
        for first in range(0, len(records), _BATCH):
            outputs = intake.step(records[first : first + _BATCH], Now(now, now))
            for batch in spans.trace(outputs, now, now, topics.of_event) if spans else outputs:
                assert isinstance(batch, TaskEventBatch)
                list(pack(Partition(topics.reports("intake"), 0), wrap(batch, "intake/0", 0)))
        if processor:
            processor.force_flush()
        return (time.process_time() - began) / len(records) * 1e6


@click.command(help=__doc__)
@click.option("--events", default=2000, type=click.IntRange(1), show_default=True)
@click.option("--repeats", default=31, type=click.IntRange(1), show_default=True)
def main(events: int, repeats: int) -> None:
    collect_garbage_seldom()
    unsampled, sampled = records_of(events, "00"), records_of(events, "01")
    with span_receiver() as receiver:
        exporter = OTLPSpanExporter(f"{receiver.endpoint}/v1/traces")
        processor = BatchSpanProcessor(exporter, max_queue_size=events + 512)
        cases = {OFF: (unsampled, None), UNSAMPLED: (unsampled, processor), SAMPLED: (sampled, processor)}
        # Interleave the cases, so that a busy moment on the machine slows all of them alike.
        rounds = [{name: microseconds_each(*case) for name, case in cases.items()} for _ in range(repeats)]
    if (received := len(receiver.spans())) != events * repeats:
        raise click.ClickException(f"{received} spans came, for {events * repeats} sampled events.")

    added = {name: statistics.median(each[name] / each[OFF] - 1 for each in rounds) for name in cases}
    print_header("Tracing", "CPU for each event", "Added")
    for name in cases:
        print_row(name, f"{statistics.median(each[name] for each in rounds):.1f} µs", f"{added[name]:+.1%}")
    if added[UNSAMPLED] >= MOST_UNSAMPLED_SHARE:
        raise click.ClickException(f"Unsampled tracing should add under {MOST_UNSAMPLED_SHARE:.0%}.")


if __name__ == "__main__":
    main()
