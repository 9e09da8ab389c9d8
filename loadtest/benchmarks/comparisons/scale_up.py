"""From 1 running worker to many, when all the tasks come at once.

Sublet and the bare calls each have one extra scale-up first, as a warm-up that is not counted.
"""

from functools import partial

import click

from loadtest.benchmarks.comparisons.bare_calls import BareCalls
from loadtest.benchmarks.comparisons.hpa import DEFAULTS, hpas
from loadtest.benchmarks.comparisons.stopwatch import Stopwatch, Timing, comparison_table
from loadtest.benchmarks.comparisons.testbed import Table, Testbed, run, settle
from loadtest.stack.rigs.installation import Layout

APP = "app"


async def by_sublet(testbed: Testbed, layout: Layout, repeats: int) -> list[Timing]:
    workers, timings = layout.capacity, []
    async with testbed.with_sublet(layout) as (rig, watch):
        application = rig.applications[APP]
        application.submit(1)
        for _ in range(1 + repeats):
            await rig.until_busy({APP: 1})
            await watch.until_running(APP, 1)
            await settle()
            stopwatch = Stopwatch(testbed, rig.installation.processes.values())
            application.submit(workers - 1)
            timings.append(stopwatch.timing(await watch.until_running(APP, workers)))
            await rig.until_busy({APP: workers})
            application.finish([*application.running][1:])
    return timings[1:]


async def by_bare_calls(testbed: Testbed, layout: Layout, repeats: int) -> list[Timing]:
    workers, timings = layout.capacity, []
    async with testbed.without_sublet(layout) as watch:
        await (bare := BareCalls(watch)).create(APP)
        await bare.scale(APP, 1)
        await bare.lift_gates(APP, 1)
        for _ in range(1 + repeats):
            await watch.until_running(APP, 1)
            await settle()
            stopwatch = Stopwatch(testbed)
            await bare.scale(APP, workers)
            await bare.lift_gates(APP, workers - 1)
            timings.append(stopwatch.timing(await watch.until_running(APP, workers)))
            await bare.scale(APP, 1)
    return timings[1:]


async def by_hpa(testbed: Testbed, workers: int, repeats: int) -> list[Timing]:
    """Run the repeats in parallel. Their steps are seconds apart, so they do not delay each other.

    The API server's CPU time then covers all of them, and its own background work.
    """
    layout = Layout({f"{APP}-{number}": workers for number in range(repeats)}, grace_s=0)
    async with hpas(testbed, layout, DEFAULTS, [*layout.reserved]) as each:

        async def scale_up(name: str) -> Timing:
            stopwatch = Stopwatch(testbed)
            each.queues[name] = workers
            return stopwatch.timing(await each.watch.until_running(name, workers))

        return await each.try_each(scale_up)


async def compare(testbed: Testbed, workers: int, repeats: int) -> list[Table]:
    layout = Layout({APP: workers}, grace_s=1, pool_options={APP: {"idleAfter": 1}}, recorded=["dead-letter"])
    timings = {
        "A bare `/scale`, with gates lifted at once": await by_bare_calls(testbed, layout, repeats),
        "Sublet": await by_sublet(testbed, layout, repeats),
        DEFAULTS.title: await by_hpa(testbed, workers, repeats),
    }
    return [comparison_table(f"1 to {workers} running workers", timings)]


@click.command(help=__doc__)
@click.option("--workers", type=click.IntRange(2), default=200, show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(workers: int, repeats: int) -> None:
    run(partial(compare, workers=workers, repeats=repeats))


if __name__ == "__main__":
    main()
