"""`sublet audit`, which runs the independent auditor over a file of events."""

from __future__ import annotations

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sublet.cli.shared.errors import InputError
from sublet.cli.shared.options import FILE, duration, flag, time

if TYPE_CHECKING:
    from sublet.history.audit import Auditor, Breach


@click.command()
@click.argument("policy_file", metavar="POLICY", type=FILE)
@click.argument("events_file", metavar="EVENTS", type=FILE)
@click.option(
    "--edit",
    "edits",
    type=(time, FILE),
    multiple=True,
    metavar="TIME POLICY",
    help="The whole policy as it was from this time on. Repeat it for each edit.",
)
@click.option("--skew", type=duration, help="How far the machines' clocks may differ.  [default: 5s]")
@click.option(
    "--lag", type=duration, help="How late an application's event may have arrived.  [default: 30s]"
)
@click.option(
    "--outage", type=duration, help="The longest outage of Sublet, Kafka or Kubernetes.  [default: 10m]"
)
@flag("--json", "in_json", help="Print the result as JSON.")
def audit(
    policy_file: Path,
    events_file: Path,
    edits: tuple[tuple[float, Path], ...],
    in_json: bool,
    **delays: float | None,
) -> None:
    """Check recorded events against Sublet's guarantees, and name the first event that breaks one.

    EVENTS is a file from `sublet record` or `sublet simulate --events`. The defaults below are for a
    recording. For a simulation, they are all 0. The exit status is 1 if a guarantee was broken.
    """
    from sublet.adapters.display.text import printable
    from sublet.adapters.files.events import events_in
    from sublet.adapters.files.policy import read_policy
    from sublet.history.audit import EXACT, RECORDED, Auditor

    policy = read_policy(policy_file)
    later = [(at, read_policy(path)) for at, path in edits]
    envelopes = list(events_in(events_file))
    # Only a leader on a real bus writes an epoch, so that tells a recording from a simulation.
    defaults = RECORDED if any(envelope.epoch is not None for envelope in envelopes) else EXACT
    tolerance = defaults._replace(**{f"{name}_s": s for name, s in delays.items() if s is not None})
    order = sorted(range(len(envelopes)), key=lambda index: envelopes[index].time)
    auditor = Auditor(policy, tolerance)
    breach = auditor.read((envelopes[index] for index in order), later)
    if auditor.unknown_pools:
        pools = printable(", ".join(sorted(auditor.unknown_pools)))
        raise InputError(f"{policy_file}: The events name pools that it does not have: {pools}.")
    if not envelopes:
        raise InputError(f"{events_file}: The file holds no events.")
    found = _described(breach, _line_of(events_file, order[breach.position])) if breach else None
    if in_json:
        allowed = {"skew": tolerance.skew_s, "lag": tolerance.lag_s, "outage": tolerance.outage_s}
        result = {"breach": found, "checked": auditor.seen, "repeats": auditor.repeats, "allowed": allowed}
        click.echo(json.dumps(result, indent=2))
    elif found:
        where = "{line}: {event} {id} at {time} breaks the rule `{rule}`: {message}".format_map(found)
        click.echo(printable(f"{events_file}:{where}"))
    else:
        click.echo(_summary(auditor))
    if found:
        raise SystemExit(1)


def _line_of(path: Path, index: int) -> int:
    from sublet.adapters.files.formats.json_lines import records_in
    from sublet.adapters.files.formats.text import read_lines

    # A pipe cannot be read again, and Sublet writes an event on every line of one.
    lines = (line for line, _ in records_in(read_lines(path) if path.is_file() else []))
    return next(islice(lines, index, None), index + 1)


def _described(breach: Breach, line: int) -> dict[str, object]:
    from sublet.api.units import format_time

    return {
        "line": line,
        "id": breach.envelope.id,
        "time": format_time(breach.envelope.time),
        "event": breach.envelope.event.name,
        "rule": breach.rule,
        "message": breach.message,
    }


def _summary(auditor: Auditor) -> str:
    from sublet.adapters.display.text import counted, listed

    seen = auditor.seen
    model = auditor.model
    counts = {
        "task": len(model.tasks.all),
        "worker": len(model.workers),
        "replica change": seen["replica-change"],
        "notice": seen["notice"],
        "eviction": seen["eviction"],
    }
    subjects = listed(counted(count, noun) for noun, count in counts.items())
    lines = [f"No breach in {counted(seen.total(), 'event')}: {subjects}."]
    if still_open := sum(map(len, model.tasks.open.values())):
        lines.append(f"Still open at the end: {counted(still_open, 'task')}.")
    if not model.is_complete:
        lines.append("The history begins in mid-flight, so rules that need earlier events were not checked.")
    pools = model.quotas.policy.pools
    if unsized := [pool.name for pool in pools if not (pool.spec.worker.requests or pool.spec.selector)]:
        lines.append(f"The policy states no size for {listed(unsized)}, so capacity was not checked there.")
    return "\n".join(lines)
