"""`sublet status`, which prints the state of an installation once or repeatedly."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from sublet.cli.shared import event_source
from sublet.cli.shared.event_loop import until_stopped
from sublet.cli.shared.kafka import kafka_bus
from sublet.cli.shared.options import flag, policy_option

if TYPE_CHECKING:
    from sublet.api.events import Event
    from sublet.history.state.view import InstallationView

_WATCH_EVERY_S = 2


@click.command()
@flag("--watch", help=f"Refresh every {_WATCH_EVERY_S} s, until interrupted.")
@flag("--json", "in_json", help="Print the status as one line of JSON.")
@event_source.at_option
@event_source.zone_option
@policy_option
@event_source.source_options
def status(
    watch: bool,
    in_json: bool,
    at: str | None,
    zone: tzinfo,
    policy: Path | None,
    **flags: Unpack[event_source.SourceFlags],
) -> None:
    """Show the tenants, pools, open notices, holds and hot nodes."""
    from sublet.history.status import status_of
    from sublet.history.status_output import as_json, as_tables

    then = event_source.time_in(zone, "--at", at)
    view = event_source.new_view(policy)

    def show(now: float) -> None:
        found = status_of(view, now)
        if watch and not in_json and sys.stdout.isatty():
            click.clear()
        click.echo(as_json(found) if in_json else as_tables(found, zone) + "\n" * watch)

    if watch:
        if at or flags["events"]:
            raise click.UsageError("--watch shows the present, so it takes neither --at nor --events.")
        _watch(flags, view, show)
        return
    with event_source.open_history(flags, view, lambda answered: _kinds(() if at else answered)) as source:
        for envelope in source.events(view, then):
            view.on_event(envelope)
        show(source.now if then is None else then)


def _kinds(reporting: Collection[str]) -> Collection[type[Event]]:
    """Skips the task topics, which are by far the largest, if the waiting tasks and pods are reported."""
    from sublet.api.events import Eviction, HoldChanged, Notice, Reservation, WorkerChanged
    from sublet.history.reading.topics import KINDS

    is_reported = "ledger" in reporting and "observer" in reporting
    return (Reservation, Notice, Eviction, WorkerChanged, HoldChanged) if is_reported else KINDS


def _watch(flags: event_source.SourceFlags, view: InstallationView, show: Callable[[float], None]) -> None:
    import asyncio
    from time import time as now

    from sublet.history.reading.topics import follow
    from sublet.runtime.topics import Topics

    unopened = kafka_bus(flags)

    async def keep_showing() -> None:
        caught_up = asyncio.Event()
        async with unopened as bus, asyncio.TaskGroup() as tasks:
            following = tasks.create_task(follow(bus, Topics(flags["topic_prefix"]), view, caught_up))
            await caught_up.wait()
            # A reader such as `head` may close the pipe, which is no error.
            with suppress(BrokenPipeError):
                while True:
                    show(now())
                    await asyncio.sleep(_WATCH_EVERY_S)
            following.cancel()

    until_stopped(keep_showing())
