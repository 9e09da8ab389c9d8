"""What decisions and events cost with a million open tasks, and with a tenth as many.

This counts the CPU time of the controllers, without the bus. A decision is one step of the scaler. The
simulated cluster creates, binds and starts all pods at one instant, which makes the steps of the fill longer
than they are on a real one.
"""

import time

import click

from loadtest.benchmarks.large_grid.grid import LargeGrid, Layout
from loadtest.benchmarks.large_grid.timing import TimedController
from loadtest.benchmarks.measuring import percentile, print_header, print_row, spread
from sublet.controllers.framework.controller import Resync
from sublet.controllers.scaler.service import WORK_PER_PLAN, Scaler
from sublet.runtime.process import collect_garbage_seldom

_WARM_UP_S, _REPEAT_S = 5, 2


def measure(tenants: int, repeats: int) -> dict[str, str]:
    began, grid = time.process_time(), LargeGrid(tenants, Layout())
    engine = grid.engine
    scaler = engine.controllers["scaler"]
    assert isinstance(scaler, Scaler)
    scaler.is_watched = True
    scaler.work_per_plan = WORK_PER_PLAN
    controllers = {name: TimedController(controller) for name, controller in engine.controllers.items()}
    engine.controllers.update(controllers)

    def take_longest_step() -> str:
        # The runtime slices the ledger's input, and the simulator does not. See the flood benchmark.
        sliced = controllers.keys() - {"ledger"}
        longest_s, name = max((max(controllers[name].steps_s, default=0), name) for name in sliced)
        for each in controllers.values():
            each.steps_s.clear()
        return f"{longest_s * 1000:,.0f} ms ({name})"

    def spent_s() -> float:
        return sum(sum(each.steps_s) for each in controllers.values())

    engine.run(grid, until=_WARM_UP_S)
    filled_s = time.process_time() - began
    longest_in_fill = take_longest_step()
    costs_s, first_event = [], grid.events
    for _ in range(repeats):
        before_s, events = spent_s(), grid.events
        engine.run(grid, until=engine.time + _REPEAT_S)
        costs_s.append((spent_s() - before_s) / (grid.events - events))
    decisions_ms = [each * 1000 for each in controllers["scaler"].steps_s]
    figures = {
        "Open tasks": f"{grid.open_tasks:,}",
        "Workers": f"{sum(pod.node is not None for pod in engine.cluster.pods.values()):,}",
        "Events a second": f"{(grid.events - first_event) / (repeats * _REPEAT_S):,.0f}",
        "To fill it from nothing": f"{filled_s:.0f} s",
        "The longest step of that": longest_in_fill,
        "A decision": spread(decisions_ms, "{:.1f} ms"),
        "Its p99": f"{percentile(decisions_ms, 99):.1f} ms",
        "An event, in all services": spread((each * 1e6 for each in costs_s), "{:.0f} µs"),
        "The scaler's part of that": f"{sum(controllers['scaler'].steps_s) / spent_s():.0%}",
        "The longest step": take_longest_step(),
    }
    for inbox in engine.inboxes.values():
        inbox.append(Resync())
    engine.settle()
    return figures | {"The longest step of a resync": take_longest_step()}


@click.command(help=__doc__)
@click.option("--tenants", type=click.IntRange(10), default=1000, show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
def main(tenants: int, repeats: int) -> None:
    collect_garbage_seldom()
    tenth, whole = measure(tenants // 10, repeats), measure(tenants, repeats)
    print_header("", f"{tenants // 10:,} tenants", f"{tenants:,} tenants")
    for name in whole:
        print_row(name, tenth[name], whole[name])


if __name__ == "__main__":
    main()
