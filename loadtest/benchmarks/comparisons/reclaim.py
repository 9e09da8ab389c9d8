"""From a deadline until the claimant's pods are bound.

A borrower has the whole grid, and none of its workers finishes within the grace. Each contender has one
more reclaim first, which warms up and is not counted.
"""

import asyncio
import time
from functools import partial

import click

from loadtest.benchmarks.comparisons.bare_calls import BareCalls
from loadtest.benchmarks.comparisons.stopwatch import Stopwatch, Timing, comparison_table
from loadtest.benchmarks.comparisons.testbed import Table, Testbed, run, settle
from loadtest.benchmarks.comparisons.watch import Watch
from loadtest.stack.rigs.installation import Layout
from loadtest.stack.rigs.topics import seconds

BORROWER, OWNER = "borrower", "owner"
GRACE_S = 10


async def by_sublet(testbed: Testbed, layout: Layout, repeats: int) -> list[Timing]:
    workers, claimed, timings = layout.capacity, layout.reserved[OWNER], []
    async with testbed.with_sublet(layout) as (rig, watch):
        owner = rig.applications[OWNER]
        rig.applications[BORROWER].submit(workers)
        for number in range(1 + repeats):
            await watch.until_running(BORROWER, workers)
            await rig.until_busy({BORROWER: workers, OWNER: 0})
            if number == 1:
                # With a real grace, Sublet would have annotated every busy pod long before the deadline.
                await watch.until(
                    "all are annotated", lambda: len(watch.pods[BORROWER].protects_node) == workers
                )
            # Sublet must see every start first, or a worker that has just taken a task would look idle.
            await rig.until_all_is_read()
            rig.recorder.events["notice"].clear()
            owner.submit(claimed)
            notice, *_ = await rig.until("notice is served", lambda: rig.recorder.notices("served"))
            await asyncio.sleep((deadline := seconds(notice["data"]["deadline"])) - time.time())
            stopwatch = Stopwatch(testbed, rig.installation.processes.values())
            stopwatch.began = deadline
            timings.append(stopwatch.timing(await _until_bound(watch, claimed)))
            await rig.until_busy({OWNER: claimed})
            owner.finish(owner.running)
    return timings[1:]


async def by_bare_calls(testbed: Testbed, layout: Layout, repeats: int) -> dict[str, list[Timing]]:
    workers, claimed = layout.capacity, layout.reserved[OWNER]
    async with testbed.without_sublet(layout) as watch:
        bare, borrower, owner = BareCalls(watch), watch.pods[BORROWER], watch.pods[OWNER]

        async def shrink() -> None:
            await watch.until("the replacements wait", lambda: len(borrower.gated) == claimed)
            await bare.scale(BORROWER, workers - claimed)
            await watch.until_running(BORROWER, workers - claimed)

        async def reclaim(*, rescaling: bool) -> Timing:
            """Ungate one of the claimant's pods for each of the borrower's pods that is gone."""
            await bare.scale(BORROWER, workers)
            await bare.lift_gates(BORROWER, workers - len(borrower.bound))
            await watch.until_running(BORROWER, workers)
            if not rescaling:
                await bare.scale(OWNER, claimed)
                await watch.until("the claimant's pods wait", lambda: len(owner.gated) == claimed)
            await settle()
            stopwatch = Stopwatch(testbed)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(bare.evict([*borrower.bound][:claimed]))
                tasks.create_task(bare.lift_gates(OWNER, claimed, lambda: workers - len(borrower.bound)))
                if rescaling:
                    tasks.create_task(bare.scale(OWNER, claimed))
                    tasks.create_task(shrink())
                timing = stopwatch.timing(await _until_bound(watch, claimed))
            await bare.scale(OWNER, 0)
            await watch.until_running(OWNER, 0)
            return timing

        for name in layout.reserved:
            await bare.create(name)
        await reclaim(rescaling=False)
        return {
            title: [await reclaim(rescaling=rescaling) for _ in range(repeats)]
            for title, rescaling in (
                ("Bare evictions and gate removals, of pods made beforehand", False),
                ("The same, with both Deployments scaled after the deadline", True),
            )
        }


async def _until_bound(watch: Watch, claimed: int) -> float:
    return await watch.until("the claimant's pods are bound", lambda: len(watch.pods[OWNER].bound) == claimed)


async def compare(testbed: Testbed, workers: int, claimed: int, repeats: int) -> list[Table]:
    layout = Layout({BORROWER: workers - claimed, OWNER: claimed}, GRACE_S, recorded=["notice", "task-ended"])
    timings = await by_bare_calls(testbed, layout, repeats)
    timings["Sublet"] = await by_sublet(testbed, layout, repeats)
    return [comparison_table(f"From the deadline until {claimed:,} of {workers:,} are bound", timings)]


@click.command(help=__doc__)
@click.option("--workers", type=click.IntRange(2), default=1000, show_default=True)
@click.option("--claimed", type=click.IntRange(1), default=150, show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(workers: int, claimed: int, repeats: int) -> None:
    if claimed >= workers:
        raise click.BadParameter(
            f"{claimed} is not fewer than the {workers} workers.", param_hint="--claimed"
        )
    run(partial(compare, workers=workers, claimed=claimed, repeats=repeats))


if __name__ == "__main__":
    main()
