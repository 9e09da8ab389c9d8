"""`python -m loadtest.race.climbing`: from 1 running worker to many, when all the tasks come at once.

Sublet and the bare calls each have one more climb first, which warms up and is not counted.
"""

from functools import partial

import click

from loadtest.race.bare import Bare
from loadtest.race.hpa import DEFAULTS, hpas
from loadtest.race.laps import Lap, Stopwatch, against_the_first
from loadtest.race.track import Table, Track, run, settle
from loadtest.support.installation import Layout

APP = "app"


async def by_sublet(track: Track, layout: Layout, repeats: int) -> list[Lap]:
    workers, laps = layout.capacity, []
    async with track.with_sublet(layout) as (rig, watch):
        application = rig.applications[APP]
        application.submit(1)
        for _ in range(1 + repeats):
            await rig.until_busy({APP: 1})
            await watch.until_running(APP, 1)
            await settle()
            stopwatch = Stopwatch(track, rig)
            application.submit(workers - 1)
            laps.append(stopwatch.lap(await watch.until_running(APP, workers)))
            await rig.until_busy({APP: workers})
            application.finish([*application.running][1:])
    return laps[1:]


async def by_bare_calls(track: Track, layout: Layout, repeats: int) -> list[Lap]:
    workers, laps = layout.capacity, []
    async with track.without_sublet(layout) as watch:
        await (bare := Bare(watch)).create(APP)
        await bare.scale(APP, 1)
        await bare.lift_gates(APP, 1)
        for _ in range(1 + repeats):
            await watch.until_running(APP, 1)
            await settle()
            stopwatch = Stopwatch(track)
            await bare.scale(APP, workers)
            await bare.lift_gates(APP, workers - 1)
            laps.append(stopwatch.lap(await watch.until_running(APP, workers)))
            await bare.scale(APP, 1)
    return laps[1:]


async def by_hpa(track: Track, workers: int, repeats: int) -> list[Lap]:
    """Side by side. Their steps are seconds apart, so they do not hold each other up.

    The API server's CPU is then that of all of them, and of its own chores meanwhile.
    """
    layout = Layout({f"{APP}-{number}": workers for number in range(repeats)}, grace_s=0)
    async with hpas(track, layout, DEFAULTS, [*layout.reserved]) as each:

        async def climb(name: str) -> Lap:
            stopwatch = Stopwatch(track)
            each.queues[name] = workers
            return stopwatch.lap(await each.watch.until_running(name, workers))

        return await each.try_each(climb)


async def race(track: Track, workers: int, repeats: int) -> list[Table]:
    layout = Layout({APP: workers}, grace_s=1, pool_options={APP: {"idleAfter": 1}}, recorded=["dead-letter"])
    laps = {
        "A bare `/scale`, with gates lifted at once": await by_bare_calls(track, layout, repeats),
        "Sublet": await by_sublet(track, layout, repeats),
        DEFAULTS.title: await by_hpa(track, workers, repeats),
    }
    return [against_the_first(f"1 to {workers} running workers", laps)]


@click.command(help=__doc__)
@click.option("--workers", type=click.IntRange(2), default=200, show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(workers: int, repeats: int) -> None:
    run(partial(race, workers=workers, repeats=repeats))


if __name__ == "__main__":
    main()
