"""`sublet demo`, `simulate` and `replay`, which run the controllers in virtual time."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sublet.cli.shared.errors import InputError, writing
from sublet.cli.shared.options import FILE, duration, flag, time

if TYPE_CHECKING:
    from sublet.adapters.files.workload import Workload
    from sublet.api.policy import Conflict, Policy
    from sublet.controllers.framework.controller import OperatorWarning
    from sublet.simulation.results.model import Comparison
    from sublet.simulation.simulate import Listener, SimulationOptions

_report = click.option("--report", type=FILE, help="Write a self-contained HTML page of each tenant's cores.")
_cluster = click.option(
    "--cluster", type=FILE, help="A file of node groups. The default is one node per grid and flavor."
)


@click.command()
@_report
@click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write the demo's policy and workload to this folder, for `sublet simulate`.",
)
def demo(report: Path | None, save: Path | None) -> None:
    """Simulate three applications that share 1,000 cores, and tell what happens."""
    from tempfile import TemporaryDirectory

    from sublet.adapters.files.policy import read_policy
    from sublet.adapters.files.workload import read_workload
    from sublet.simulation import demo_story
    from sublet.simulation.results.report import as_html
    from sublet.simulation.results.summary import as_table
    from sublet.simulation.simulate import SimulationOptions

    with TemporaryDirectory() as scratch:
        try:
            policy_file, workload_file = demo_story.write(save or Path(scratch))
        except OSError as error:
            raise InputError(f"{error.filename}: Cannot be written: {error.strerror}.") from None
        policy = read_policy(policy_file)
        workload = read_workload(workload_file, policy)
        narrator = demo_story.Narrator()
    with writing(report, inputs=(policy_file, workload_file)) as page:
        comparison = _compare(policy, workload, SimulationOptions(), [narrator.on_event])
        click.echo(f"{narrator.tell(comparison.lending)}\n\n{as_table(comparison)}")
        if page:
            page.write(as_html(comparison, "Three applications share 1,000 cores").encode())
            click.echo(f"\nOpen {report} to see it plotted.")
    if save:
        click.echo(f"\nTry your own: sublet simulate {policy_file} {workload_file}")


@click.command()
@click.argument("policy_file", metavar="POLICY", type=FILE)
@click.argument("workload_file", metavar="WORKLOAD", type=FILE)
@click.option("--events", type=FILE, help="Write every event, one a line. Use - for standard output.")
@flag("--json", "in_json", help="Print the figures as JSON.")
@_report
@click.option("--start", type=time, help="The time that submit 0 stands for, as in 2026-03-02T08:00:00Z.")
@click.option("--pod-start", type=duration, default="5s", show_default=True, help="A pod's start-up time.")
@_cluster
@click.option("--seed", default=0, show_default=True, help="Seeds the choice of an idle worker for a task.")
def simulate(
    policy_file: Path,
    workload_file: Path,
    events: Path | None,
    in_json: bool,
    report: Path | None,
    start: float | None,
    pod_start: float,
    cluster: Path | None,
    seed: int,
) -> None:
    """Simulate a workload under a policy, and compare the result with lending turned off.

    WORKLOAD is CSV with the columns id, tenant, submit and duration, or JSON lines, or a Standard Workload
    Format log.
    """
    from sublet.adapters.files.workload import read_workload
    from sublet.api.envelope import encode
    from sublet.api.policy.overbooking import overbooked_by_schedules
    from sublet.api.validation import dotted
    from sublet.simulation.results.report import as_html
    from sublet.simulation.results.summary import as_json, as_table

    policy, options = _read_setup(policy_file, cluster, pod_start, seed)
    workload = read_workload(workload_file, policy, start)
    if workload.skipped:
        click.echo(f"{workload_file}: {workload.skipped:,} jobs that never ran are left out.", err=True)
    for conflict in overbooked_by_schedules(policy, workload.start):
        place = f"{policy_file}: Tenant {conflict.culprit.name}: {dotted(conflict.field)}"
        click.echo(f"Warning: {place}: {conflict.message}.", err=True)
    inputs = (policy_file, workload_file, cluster)
    piped = events == Path("-")
    if events and report and events.resolve() == report.resolve():
        raise InputError(f"{report}: --events and --report need a file each.")
    with (
        nullcontext(sys.stdout.buffer) if piped else writing(events, inputs=inputs) as log,
        writing(report, inputs=inputs) as page,
    ):
        listeners: list[Listener] = [lambda each: log.writelines((encode(each), b"\n"))] if log else []
        comparison = _compare(policy, workload, options, listeners)
        if page:
            page.write(as_html(comparison, workload_file.name).encode(errors="replace"))
    click.echo(as_json(comparison) if in_json else as_table(comparison), nl=not in_json, err=piped)


@click.command()
@click.argument("policy_file", metavar="POLICY", type=FILE)
@click.argument("events_file", metavar="EVENTS", type=FILE)
@click.option(
    "--until",
    type=time,
    help="When to stop, as in 2026-03-02T09:00:00Z. The default is a minute after the last event.",
)
@click.option("--pod-start", type=duration, default="0s", show_default=True, help="A pod's start-up time.")
@_cluster
def replay(
    policy_file: Path, events_file: Path, until: float | None, pod_start: float, cluster: Path | None
) -> None:
    """Feed recorded events to the services in virtual time, and print the events that they would write.

    Both EVENTS and the output have one CloudEvent a line.
    """
    from sublet.adapters.files.events import read_events
    from sublet.api.envelope import encode
    from sublet.api.units import format_time
    from sublet.simulation.replay import replay

    policy, options = _read_setup(policy_file, cluster, pod_start)
    events = read_events(events_file)
    if until is not None and events and until < events[0].time:
        first = format_time(events[0].time)
        raise InputError(f"{events_file}: --until is before the first event, which is at {first}.")
    _print_warnings(replay(policy, events, options, until, lambda each: click.echo(encode(each))))


def _read_setup(
    policy: Path, cluster: Path | None, pod_start_s: float, seed: int = 0
) -> tuple[Policy, SimulationOptions]:
    from sublet.adapters.files.cluster import read_cluster
    from sublet.adapters.files.policy import read_policy
    from sublet.simulation.cluster_setup import missing_worker_requests
    from sublet.simulation.grid_nodes import unknown_flavor_sizes
    from sublet.simulation.simulate import SimulationOptions

    def check(rules: Policy) -> Iterator[Conflict]:
        yield from missing_worker_requests(rules)
        if cluster is None:
            for each in unknown_flavor_sizes(rules):
                yield each._replace(message=f"{each.message}, or describe the nodes with --cluster")

    rules = read_policy(policy, check=check)
    if rules.headrooms and cluster is None:
        click.echo(f"{policy}: Without --cluster no node boots, so its Headrooms are left out.", err=True)
    return rules, SimulationOptions(read_cluster(cluster) if cluster else None, pod_start_s, seed)


def _compare(
    policy: Policy, workload: Workload, options: SimulationOptions, listeners: Sequence[Listener]
) -> Comparison:
    from sublet.cli.progress import progress
    from sublet.runtime.process import collect_garbage_seldom
    from sublet.simulation.baseline import baseline
    from sublet.simulation.results.model import Comparison
    from sublet.simulation.simulate import simulate

    collect_garbage_seldom()
    with baseline(policy, workload, options) as lending_off, progress(len(workload.tasks)) as on_event:
        lending, warnings = simulate(policy, workload, options, [*listeners, on_event])
        comparison = Comparison(lending, lending_off())
    _print_warnings(warnings)
    return comparison


def _print_warnings(warnings: Iterable[OperatorWarning]) -> None:
    for warning in warnings:
        click.echo(warning.message, err=True)
