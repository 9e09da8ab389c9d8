"""`sublet estimate`, which shows how much waiting spare nodes would save, and what they would cost."""

import math
from pathlib import Path

import click

from sublet.cli.shared.errors import InputError, writing
from sublet.cli.shared.options import FILE, duration, flag


def size(text: str) -> dict[str, float]:
    from sublet.adapters.files.fields import parse_memory_size
    from sublet.api.units import parse_quantity, quoted

    amounts: dict[str, float] = {}
    for pair in text.split(","):
        name, _, amount = (part.strip() for part in pair.partition("="))
        if not (name and amount):
            raise ValueError(f"{quoted(pair)} is not a resource and an amount. Write cpu=8,memory=32Gi")
        if name == "pods":
            raise ValueError("a node's pod limit goes in --max-pods")
        if name not in ("cpu", "memory", "ephemeral-storage") and "/" not in name:
            raise ValueError(f"{quoted(name)} is not cpu, memory, or a name such as nvidia.com/gpu")
        if name in amounts:
            raise ValueError(f"{name} is given twice")
        amounts[name] = parse_memory_size(amount) if name == "memory" else parse_quantity(amount)
    return amounts


def price(text: str) -> float:
    if not 0 <= (amount := float(text) if text.replace(".", "", 1).isdecimal() else math.nan) < math.inf:
        raise ValueError("it must be a plain number, such as 0.38")
    return amount


@click.command(context_settings={"show_default": True})
@click.argument("file", type=FILE)
@click.option(
    "--node",
    type=size,
    required=True,
    help="What a node can allocate to these pods, as in cpu=7.5,memory=28Gi.",
)
@click.option("--boot", type=duration, required=True, help="How long a new node takes to become Ready.")
@click.option("--pod", type=size, help="A pod's requests, where FILE gives none.")
@click.option("--max-pods", type=click.IntRange(1, 10**6), default=110, help="How many pods fit on a node.")
@click.option("--max-nodes", type=click.IntRange(1, 10**5), default=1000, help="The node pool's maximum.")
@click.option("--empty-for", type=duration, default="10m", help="How long an empty node stays.")
@click.option("--pod-start", type=duration, default="5s", help="How long a pod takes to start on its node.")
@click.option("--timeout", type=duration, default="5m", help="Longer waits are counted as timeouts.")
@click.option("--target", type=duration, default="1m", help="The p95 wait that is good enough.")
@click.option(
    "--price", "hourly", type=price, help="The price of a node-hour in any currency, to show costs."
)
@click.option("--up-to", type=click.IntRange(1, 100), default=4, help="The most spare nodes to try.")
@flag("--json", "in_json", help="Print the figures as JSON.")
@click.option("--report", type=FILE, help="Write a self-contained HTML page with the figures plotted.")
def estimate(
    file: Path,
    node: dict[str, float],
    boot: float,
    pod: dict[str, float] | None,
    max_pods: int,
    max_nodes: int,
    empty_for: float,
    pod_start: float,
    timeout: float,
    target: float,
    hourly: float | None,
    up_to: int,
    in_json: bool,
    report: Path | None,
) -> None:
    """Simulate past pod arrivals with more and more spare nodes, and recommend a number for a Headroom.

    FILE is a JupyterHub log, or CSV with the columns arrival and duration, and optionally cpu and memory.
    """
    from sublet.adapters.files.arrivals import read_arrivals
    from sublet.adapters.files.cluster import NodeGroup
    from sublet.adapters.files.errors import Problem
    from sublet.simulation.estimate.model import EstimateOptions
    from sublet.simulation.estimate.report import as_html
    from sublet.simulation.estimate.summary import as_json, as_table
    from sublet.simulation.estimate.sweep import run_trials, unschedulable_arrivals

    if not (node.get("cpu") or node.get("memory")):
        raise InputError("--node needs cpu or memory, by which a placeholder is sized.")
    if target < pod_start:
        raise InputError("--target is below --pod-start, which even a pod on a warm node waits for.")
    history = read_arrivals(file, pod or {})
    if misfit := min(unschedulable_arrivals(history.arrivals, node), default=None):
        raise InputError(Problem(file, *misfit))
    allocatable = node | {"pods": max_pods}
    nodes = NodeGroup.model_validate(
        {"name": "node", "max": max_nodes, "startup": boot, "emptyFor": empty_for, "allocatable": allocatable}
    )
    with writing(report, inputs=(file,)) as page:
        found = run_trials(history, EstimateOptions(nodes, pod_start, timeout, target, hourly), up_to)
        if page:
            page.write(as_html(found, file.name).encode(errors="replace"))
    click.echo(as_json(found) if in_json else as_table(found), nl=not in_json)
