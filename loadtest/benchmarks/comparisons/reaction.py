"""From a new task until a watch sees its Deployment's replicas rise.

Each of Sublet's services has a process of its own, and its time begins before the event is sent to Kafka.
"""

import asyncio
import random
import statistics
import time
from functools import partial

import click

from loadtest.benchmarks.comparisons.background_load import BackgroundLoad
from loadtest.benchmarks.comparisons.hpa import DEFAULTS, TUNED, Hpas, hpas
from loadtest.benchmarks.comparisons.testbed import Table, Testbed, run, settle
from loadtest.benchmarks.comparisons.watch import Watch
from loadtest.benchmarks.measuring import percentile, spread
from loadtest.stack.rigs.installation import Layout
from loadtest.stack.rigs.rig import Rig

APP, NEIGHBOUR = "app", "neighbour"
NEIGHBOUR_WORKERS = 50
DEFAULT_HPAS = 15
"""How many HPAs with default settings each repeat uses."""

Rounds = list[list[float]]
"""The samples of each repeat, in seconds."""


async def pause() -> None:
    """Let the last change settle, and end at a random phase of the tuned HPA's sync period."""
    await asyncio.sleep(TUNED.sync_s * random.uniform(0.5, 1.5))


async def sublet_rounds(rig: Rig, watch: Watch, samples: int, repeats: int) -> Rounds:
    application, rounds = rig.applications[APP], []
    for _ in range(repeats):
        times = []
        for workers in range(1, samples + 1):
            await pause()
            began = time.time()
            application.submit(1)
            times.append(await watch.until_replicas(APP, workers) - began)
            await watch.until_running(APP, workers)
        rounds.append(times)
        await rig.until_busy({APP: samples})
        application.finish(application.running)
        await watch.until_running(APP, 0)
        await watch.until_replicas(APP, 0)
        await settle()
    return rounds


async def by_sublet(
    testbed: Testbed, layout: Layout, rate: int, samples: int, repeats: int
) -> dict[str, Rounds]:
    async with testbed.with_sublet(layout) as (rig, watch), asyncio.TaskGroup() as tasks:
        await watch.until_running(NEIGHBOUR, NEIGHBOUR_WORKERS)
        await settle()
        quiet = await sublet_rounds(rig, watch, samples, repeats)
        load = BackgroundLoad(rig.topics, NEIGHBOUR, sorted(watch.pods[NEIGHBOUR].running))
        began, loading = time.monotonic(), tasks.create_task(load.run(rate))
        await settle()
        loaded = await sublet_rounds(rig, watch, samples, repeats)
        reached = load.sent / (time.monotonic() - began)
        loading.cancel()
        if refused := rig.recorder.events["dead-letter"] + rig.recorder.events["task-ended"]:
            raise click.ClickException(f"Sublet did not count all of the load: {refused[0]}")
    return {"Sublet": quiet, f"Sublet, at {round(reached, -1):,.0f} events a second": loaded}


async def one_more(each: Hpas, name: str) -> float:
    began, each.queues[name] = time.time(), 2
    return await each.watch.until_replicas(name, 2) - began


async def by_default_hpa(testbed: Testbed, layout: Layout, repeats: int) -> Rounds:
    """A sample takes up to a whole sync period, so each sample gets its own HPA."""
    async with hpas(testbed, layout, DEFAULTS, [f"{APP}-{n}" for n in range(DEFAULT_HPAS * repeats)]) as each:
        times = await each.try_each(partial(one_more, each))
    return [times[first::repeats] for first in range(repeats)]


async def by_tuned_hpa(testbed: Testbed, layout: Layout, samples: int, repeats: int) -> Rounds:
    async with hpas(testbed, layout, TUNED, [APP]) as each:

        async def sample() -> float:
            await pause()
            took_s = await one_more(each, APP)
            await each.watch.until_running(APP, 2)
            each.queues[APP] = 1
            await each.watch.until_running(APP, 1)
            return took_s

        return [[await sample() for _ in range(samples)] for _ in range(repeats)]


async def compare(testbed: Testbed, rate: int, samples: int, repeats: int) -> list[Table]:
    layout = Layout(
        {APP: max(samples, 2 * DEFAULT_HPAS * repeats), NEIGHBOUR: NEIGHBOUR_WORKERS},
        grace_s=1,
        pool_options={
            APP: {"idleAfter": 1},
            NEIGHBOUR: {"minReplicas": NEIGHBOUR_WORKERS, "maxReplicas": NEIGHBOUR_WORKERS},
        },
        recorded=["dead-letter", "task-ended"],
    )
    results = await by_sublet(testbed, layout, rate, samples, repeats)
    results[TUNED.title] = await by_tuned_hpa(testbed, layout, samples, repeats)
    results[DEFAULTS.title] = await by_default_hpa(testbed, layout, repeats)
    ours = statistics.median(map(statistics.median, results["Sublet"]))
    table = [("From a task to `/scale`", "Samples", "Median", "p99", "Median, as a multiple of Sublet's")]
    for title, rounds in results.items():
        medians, tails = [*map(statistics.median, rounds)], [percentile(each, 99) for each in rounds]
        median, tail = (spread((1000 * s for s in each), "{:,.0f} ms") for each in (medians, tails))
        count = f"{len(rounds)} times {len(rounds[0])}"
        table.append((title, count, median, tail, f"{statistics.median(medians) / ours:.1f}"))
    return [table]


@click.command(help=__doc__)
@click.option("--rate", type=click.IntRange(100), default=5000, show_default=True, help="Events a second.")
@click.option("--samples", type=click.IntRange(2), default=50, show_default=True, help="In each repeat.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(rate: int, samples: int, repeats: int) -> None:
    run(partial(compare, rate=rate, samples=samples, repeats=repeats))


if __name__ == "__main__":
    main()
