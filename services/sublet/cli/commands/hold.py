"""`sublet hold`, which runs a local command while whole nodes are held for it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from sublet.cli.commands.worker import check_command
from sublet.cli.shared.errors import CommandError
from sublet.cli.shared.gateway import calling_gateway, gateway_options, placement_options, tenant_option
from sublet.cli.shared.options import duration, flag

if TYPE_CHECKING:
    from sublet.client import HoldOptions, HoldStatus
    from sublet.client.options import Access


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1)
@tenant_option
@placement_options
@click.option("--token", metavar="NAME", help="Take nodes that have this token.")
@click.option("--pool", metavar="NAME", multiple=True, help="Take nodes on which this pool can run.")
@click.option("--priority", type=int, help="Holds of a higher priority are granted first.")
@click.option("--timeout", metavar="DURATION", help="The longest time to hold the nodes.")
@click.option("--wait", "wait_s", type=duration, help="The longest time to wait for the nodes.")
@flag("--list", "lists", help="List the tenant's holds, and run nothing.")
@flag("--json", "in_json", help="With --list, print each hold as a line of JSON.")
@click.option(
    "--break", "broken", metavar="TASK", help="End this hold, whoever asked for it, and run nothing."
)
@gateway_options
def hold(
    command: tuple[str, ...], tenant: str, lists: bool, in_json: bool, broken: str | None, **flags: Any
) -> None:
    """Wait for whole nodes, run COMMAND on this machine while they are held, and then release them.

    SUBLET_HOSTS gives the command the nodes' names, separated by commas. Signals are passed on to the
    command, and its exit status is returned. The nodes are released however it ends. If the hold is lost, the
    command is stopped and the exit status is 1.
    """
    from sublet.client import Client
    from sublet.client.options import Access

    access = cast(Access, {name: flags.pop(name) for name in Access.__annotations__})
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    if lists + (broken is not None) + bool(command or given) > 1:
        raise click.UsageError("Use --list and --break with no command or node options, and not together.")
    if in_json and not lists:
        raise click.UsageError("--json goes with --list.")
    with calling_gateway():
        if not lists and broken is None:
            check_command(command, "sublet hold --count 2 -- ./benchmark.sh")
            wait_s = given.pop("wait_s", None)
            sys.exit(_run(command, tenant, wait_s, cast("HoldOptions", given), access))
        with Client(**access) as client:
            if broken is None:
                _show(client.holds(tenant), in_json)
            else:
                click.echo(f"{tenant}/{broken} {client.break_hold(tenant, broken).outcome}")


def _run(
    command: Sequence[str], tenant: str, wait_s: float | None, options: HoldOptions, access: Access
) -> int:
    import asyncio
    from tempfile import TemporaryDirectory

    from sublet.client import AsyncClient
    from sublet.client.execution.container import ensure_temporary_folder, fork_under_init
    from sublet.client.execution.held_command import HeldCommand
    from sublet.client.execution.watchdog import ProcessWatchdog

    async def run(held: HeldCommand) -> int:
        async with AsyncClient(**access) as client:
            return await held.run(client, tenant, wait_s, options)

    fork_under_init()
    ensure_temporary_folder()
    with TemporaryDirectory(prefix="sublet-") as scratch, ProcessWatchdog() as watchdog:
        held = HeldCommand(command, watchdog, Path(scratch, "notice"), partial(click.echo, err=True))
        try:
            return asyncio.run(run(held))
        except TimeoutError as error:
            raise CommandError(error) from None


def _show(holds: Sequence[HoldStatus], in_json: bool) -> None:
    from sublet.adapters.display.tables import table

    if in_json:
        for each in holds:
            click.echo(each.model_dump_json(exclude_none=True))
        return
    click.echo(table(("TASK", "STATE", "NODES", "SINCE", "DEADLINE", "WHY"), map(_row_of, holds)))


def _row_of(status: HoldStatus) -> tuple[str, ...]:
    since, deadline = (
        time.isoformat(timespec="seconds") if time else "-" for time in (status.since, status.deadline)
    )
    return status.task, status.state, ",".join(status.nodes) or "-", since, deadline, status.message or "-"
