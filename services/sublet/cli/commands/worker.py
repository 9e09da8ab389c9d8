"""`sublet worker`, which turns any program into a worker of Sublet's own queue."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

import click

from sublet.cli.shared.errors import InputError
from sublet.cli.shared.gateway import calling_gateway, gateway_options
from sublet.cli.shared.options import duration, env_flag, env_option

if TYPE_CHECKING:
    from sublet.client.options import Access


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1)
@env_option("--worker", "name", metavar="POD", help="The pod's name, if the token is not bound to a pod.")
@env_option("--stop-grace", type=duration, default="20s", help="How long running tasks get after SIGTERM.")
@env_flag("--quiet", help="Log warnings only.")
@gateway_options
def worker(
    command: tuple[str, ...], name: str | None, stop_grace: float, quiet: bool, **access: Unpack[Access]
) -> None:
    """Run COMMAND for each task of this pod's pool, with the task's payload on standard input.

    The variables SUBLET_TASK, SUBLET_TENANT, SUBLET_POOL and SUBLET_ATTEMPT describe the task, and
    SUBLET_INDEX, SUBLET_HOSTS and SUBLET_ADDRESSES its placement. The end of the command's output becomes the
    task's result. When the worker gets an eviction notice, the file named in SUBLET_NOTICE_FILE appears and
    contains the deadline. The command can then exit with status 75 to hand the task back.
    """
    from sublet.client.execution.container import ensure_temporary_folder, fork_under_init

    # Fork before the other imports, so that the parent, which stays as the container's init, is small.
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
        loop = WorkerLoop(
            Connection(access),
            lambda lease, _: CommandAttempt(command, lease, watchdog, Path(scratch)),
            name,
            stop_grace,
        )
        asyncio.run(loop.run_until_signalled())


def check_command(command: tuple[str, ...], example: str) -> None:
    """Fail early if the program is missing, or every task would use up its attempts on a typing error."""
    from shutil import which

    if not command:
        raise click.UsageError(f"Name the command to run, as in: {example}")
    if which(command[0]) is None:
        raise InputError(f"{command[0]}: There is no such program, or it is not executable.")
