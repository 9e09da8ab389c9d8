"""What a decision costs when the same teams are flat, have four flavors, and are also in a tree four deep.

The load is that of `large_grid`, with fewer cores for each team. A decision is one step of the scaler, in CPU
time. The three grids take turns, so that a busy machine slows them all alike.
"""

import click

from loadtest.benchmarks.large_grid.grid import LargeGrid, Layout
from loadtest.benchmarks.large_grid.timing import TimedController
from loadtest.benchmarks.measuring import percentile, print_header, print_row
from sublet.controllers.scaler.service import WORK_PER_PLAN, Scaler
from sublet.runtime.process import collect_garbage_seldom

_WARM_UP_S = 5
_FLAT = Layout(nodes=1, cores=4, open_tasks=20)
LAYOUTS = {
    "Flat": _FLAT,
    "Flat, 4 flavors": _FLAT._replace(flavors=4),
    "Tree, 4 flavors": _FLAT._replace(flavors=4, department_sizes=(8, 5, 5)),
}


def filled(teams: int, layout: Layout) -> tuple[LargeGrid, TimedController]:
    grid = LargeGrid(teams, layout)
    scaler = grid.engine.controllers["scaler"]
    assert isinstance(scaler, Scaler)
    scaler.is_watched = True
    scaler.work_per_plan = WORK_PER_PLAN
    grid.engine.run(grid, until=_WARM_UP_S)
    timed = grid.engine.controllers["scaler"] = TimedController(scaler)
    return grid, timed


@click.command(help=__doc__)
@click.option("--tenants", type=click.IntRange(10), default=1000, show_default=True)
@click.option("--seconds", type=click.IntRange(1), default=6, show_default=True, help="Of simulated time.")
def main(tenants: int, seconds: int) -> None:
    collect_garbage_seldom()
    runs = [filled(tenants, layout) for layout in LAYOUTS.values()]
    for second in range(1, seconds + 1):
        for grid, _ in runs:
            grid.engine.run(grid, until=_WARM_UP_S + second)
    steps_ms = [[each * 1000 for each in timed.steps_s] for _, timed in runs]
    workers = [sum(pod.node is not None for pod in grid.engine.cluster.pods.values()) for grid, _ in runs]
    p99s = [percentile(each, 99) for each in steps_ms]
    print_header("", *LAYOUTS)
    print_row("Workers", *(f"{each:,}" for each in workers))
    print_row("Decisions", *(f"{len(each):,}" for each in steps_ms))
    print_row("The median decision", *(f"{percentile(each, 50):.1f} ms" for each in steps_ms))
    print_row("Its p99", *(f"{each:.1f} ms" for each in p99s))
    for name, flat in zip(LAYOUTS, p99s[:2], strict=False):
        print_row(f"That p99 over the p99 of: {name}", *(f"{each / flat:.2f}" for each in p99s))


if __name__ == "__main__":
    main()
