"""How long a task waits for its replica change when the scaler's leader has just been killed or stopped."""

import asyncio
import time
from collections.abc import Callable

import click

from loadtest.benchmarks.measuring import print_header, print_row, spread
from loadtest.stack.fresh import fresh_stack, log_directory
from loadtest.stack.process import Server
from loadtest.stack.rigs.rig import running_rig
from loadtest.stack.rigs.standby import TENANT, LeaderAndStandby, layout_with_own_process
from loadtest.stack.rigs.topics import seconds

FAULTS: dict[str, Callable[[Server], None] | None] = {
    "no failure": None,
    "SIGTERM": Server.stop,
    "SIGKILL": Server.kill,
}


async def time_one_change(pair: LeaderAndStandby, fault: Callable[[Server], None] | None) -> float:
    """Submit the task only after the fault, or the old leader might still be the one to answer it."""
    rig = pair.rig
    application, changes = rig.applications[TENANT], rig.recorder.events["replica-change"]
    before, workers, began = len(changes), len(application.running), time.time()
    if fault:
        await pair.fail(fault)
    application.submit(1)
    await rig.until("the replicas change", lambda: changes[before:])
    await rig.until_busy({TENANT: workers + 1})
    return seconds(changes[before]["time"]) - began


async def measure(pair: LeaderAndStandby, repeats: int) -> dict[str, list[float]]:
    took_s: dict[str, list[float]] = {name: [] for name in FAULTS}
    await pair.stand_by()
    await time_one_change(pair, None)
    for _ in range(repeats):
        for name, fault in FAULTS.items():
            took_s[name].append(await time_one_change(pair, fault))
            if fault:
                await pair.stand_by()
    return took_s


@click.command(help=__doc__)
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
def main(repeats: int) -> None:
    directory = log_directory("failover")
    with fresh_stack(directory) as (broker, plane):

        async def play() -> dict[str, list[float]]:
            layout = layout_with_own_process("scaler", cores=len(FAULTS) * repeats + 1)
            async with running_rig(broker, plane, layout, directory) as rig:
                with LeaderAndStandby(rig, "scaler") as pair:
                    return await measure(pair, repeats)

        took_s = asyncio.run(play())
    print_header("", "To the replica change")
    for name, each in took_s.items():
        print_row(name, spread(each))


if __name__ == "__main__":
    main()
