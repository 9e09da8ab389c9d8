"""Measures how much one tenant's flood delays another's reclaims, on real Kafka and a real control plane.

Each flood has an installation of its own, on which the same reclaims are first timed with no flood. A run
fails unless every task and record of the flood is accounted for, exactly.
"""

import asyncio
import multiprocessing
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import click

from loadtest.benchmarks.flood.floods import floods
from loadtest.benchmarks.flood.trial import Result, run_trial
from loadtest.benchmarks.measuring import print_header, print_row
from loadtest.stack.fresh import fresh_stack, log_directory


def _median_and_worst(calm: Sequence[float], flooded: Sequence[float]) -> list[str]:
    return [f"{statistics.median(each):.2f} s, {max(each):.2f} s" for each in (calm, flooded)]


def _cells(result: Result) -> list[str]:
    (calm_notices, calm_evictions), (notices, evictions) = (
        zip(*each, strict=True) for each in (result.calm, result.flooded)
    )
    counts = {"open": result.open_tasks, "ended": result.ended, "dead letters": result.dead_letters}
    restart = "" if result.restart_s is None else f"; a notice {result.restart_s:.0f} s after a SIGKILL"
    return [
        *_median_and_worst(calm_notices, notices),
        *_median_and_worst(calm_evictions, evictions),
        f"{len(notices)} in {result.took_s:.0f} s",
        ", ".join(f"{number:,} {what}" for what, number in counts.items() if number) + restart,
        str(result.leaders_lost),
        f"{result.peak_mb:,.0f} MB, {result.gateway_peak_mb:,.0f} MB",
    ]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(floods(1, 1))))
@click.option("--scale", type=click.FloatRange(0.05), default=1, help="Multiplies the size of each flood.")
@click.option(
    "--rate",
    type=click.IntRange(10),
    default=20_000,
    show_default=True,
    help="Of the steady flood, a second.",
)
@click.option("--cores", type=click.IntRange(20), default=120, show_default=True, help="The most reclaims.")
def main(names: Sequence[str], scale: float, rate: int, cores: int) -> None:
    directory, known = log_directory("flood"), floods(scale, rate)
    click.echo("Times are the median and the worst. Memory is the peak of the services, and of the gateway.")
    print_header(
        "Flood",
        *("To the notice, calm", "Flooded", "To the eviction, calm", "Flooded"),
        *("Reclaims", "Afterwards", "Leaders lost", "Memory"),
    )
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as sender,
        fresh_stack(directory) as (kafka, plane),
    ):
        for name in names or known:
            flood = known[name]
            result = asyncio.run(run_trial(kafka, plane, directory / name, flood, cores, sender))
            print_row(f"{flood.way.capitalize()}: {flood.title}", *_cells(result))


if __name__ == "__main__":
    main()
