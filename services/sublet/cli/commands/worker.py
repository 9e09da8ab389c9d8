"""`sublet worker`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

import click

from sublet.cli.shared.gateway import calling_gateway, gateway_options
from sublet.cli.shared.options import CommandError, duration, env_option

if TYPE_CHECKING:
    from sublet.client.options import Access


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1)
@env_option("--worker", "name", metavar="POD", help="Needed only if the token is not bound to a pod.")
@env_option("--stop-grace", type=duration, default="20s", help="How long running tasks get after SIGTERM.")
@env_option("--quiet", is_flag=True, help="Log warnings only.")
@gateway_options
def worker(
    command: tuple[str, ...], name: str | None, stop_grace: float, quiet: bool, **access: Unpack[Access]
) -> None:
    """Run COMMAND for each task of this pod's pool, with the payload on standard input.

    The task is in SUBLET_TASK, SUBLET_TENANT, SUBLET_POOL and SUBLET_ATTEMPT, and its placement in
    SUBLET_INDEX, SUBLET_HOSTS and SUBLET_ADDRESSES. Its result is the end of the command's output. Under
    notice, the file named in SUBLET_NOTICE_FILE exists and holds the deadline, and exit status 75 hands the
    task back.
    """
    from sublet.client.execution.container import ensure_temporary_folder, fork_under_init

    # Before the other imports, so that the process that stays behind is small.
    fork_under_init()

    import asyncio
    import logging
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from sublet.client.connection import Connection
    from sublet.client.execution.command import CommandAttempt
    from sublet.client.execution.watchdog import ProcessWatchdog
    from sublet.client.execution.worker_loop import WorkerLoop

    check_command(command, "sublet worker -- python task.py")
    logging.basicConfig(level=logging.WARNING if quiet else logging.INFO, format="%(asctime)s %(message)s")
    with calling_gateway():
        ensure_temporary_folder()
    with calling_gateway(), TemporaryDirectory(prefix="sublet-") as scratch, ProcessWatchdog() as watchdog:
        slots = WorkerLoop(
            Connection(access),
            lambda lease, _: CommandAttempt(command, lease, watchdog, Path(scratch)),
            name,
            stop_grace,
        )
        asyncio.run(slots.run_until_signalled())


def check_command(command: tuple[str, ...], example: str) -> None:
    """Or every task would use up its attempts on a typing error."""
    from shutil import which

    if not command:
        raise click.UsageError(f"Name the command to run, as in: {example}")
    if which(command[0]) is None:
        raise CommandError(f"{command[0]}: There is no such program, or it is not executable.", 2)
