"""Kills and freezes Sublet's services, a broker of three and the API server, and checks what Sublet did."""

import asyncio
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import click

from loadtest.faults.crashes.data_loss import DAMAGES, try_loss
from loadtest.faults.crashes.schedule import Fault, rounds
from loadtest.faults.crashes.trial import Recovery, try_faults
from loadtest.stack.fresh import fresh_stack, log_directory
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.servers.kafka import Kafka, replicated_kafka
from sublet.adapters.display.tables import table


def _describe(recovery: Recovery) -> str:
    fault, concurrent, from_start_s, from_end_s = recovery
    beside = f", beside {', '.join(map(str, concurrent))}" if concurrent else ""
    return f"{from_start_s:.1f} s from its start and {from_end_s:.1f} s from its end: {fault}{beside}"


def _tabulated(recoveries: Sequence[Recovery]) -> str:
    by_kind = defaultdict(list)
    for each in recoveries:
        by_kind[each.fault.kind].append((each.from_start_s, each.from_end_s))
    rows = [
        (kind, str(len(times)), *(of(column) for column in zip(*times, strict=True) for of in (median, max)))
        for kind, times in sorted(by_kind.items())
    ]
    headings = (
        "Seconds to recover",
        "Faults",
        "From start: median",
        "slowest",
        "From end: median",
        "slowest",
    )
    slowest = max(recoveries, key=lambda each: each.from_start_s)
    return f"{table(headings, rows, decimals=1)}\n\nThe slowest took {_describe(slowest)}."


async def _inject(
    kafka: Kafka, plane: ControlPlane, directory: Path, schedule: list[list[Fault]], seed: int
) -> bool:
    def report(recovery: Recovery) -> None:
        click.echo(f"{time.strftime('%X')}  {_describe(recovery)}", err=True)

    began = time.monotonic()
    outcome = await try_faults(kafka, plane, directory, schedule, seed=seed, report=report)
    if outcome.recoveries:
        click.echo(_tabulated(outcome.recoveries))
    click.echo("\n".join([*outcome.notes, *(f"BREACH: {each}" for each in outcome.breaches)]))
    took_s = time.monotonic() - began
    click.echo(f"Breaches in {len(outcome.recoveries)} faults and {took_s:.0f} s: {len(outcome.breaches)}.")
    return not outcome.breaches


async def _lose_data(kafka: Kafka, plane: ControlPlane, directory: Path) -> bool:
    results = []
    for number, (what, damage) in enumerate(DAMAGES.items(), 1):
        is_right, text = await try_loss(kafka, plane, directory / str(number), damage)
        click.echo(f"{what}. {'Sublet removed no worker, and logged' if is_right else 'BREACH'}: {text}")
        results.append(is_right)
    return all(results)


@click.command(help=__doc__)
@click.option("--faults", type=click.IntRange(1), default=100, show_default=True)
@click.option("--seed", default=0, show_default=True, help="Repeats the faults, but not their effects.")
@click.option(
    "--together", type=click.IntRange(1), default=4, show_default=True, help="The most faults at once."
)
@click.option("--losses", is_flag=True, help="Try the faults that destroy records instead.")
def main(faults: int, seed: int, together: int, losses: bool) -> None:
    schedule = list(rounds(faults, seed, together))
    directory = log_directory("crashes")
    with fresh_stack(directory, replicated_kafka) as (kafka, plane):
        trial = (
            _lose_data(kafka, plane, directory)
            if losses
            else _inject(kafka, plane, directory, schedule, seed)
        )
        sys.exit(not asyncio.run(trial))


if __name__ == "__main__":
    # The applications' clients would log every lost connection.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    main()
