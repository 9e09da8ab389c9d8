"""Checks the options of `sublet run --embedded`, and starts the run."""

from pathlib import Path

import click

from sublet.cli.commands.worker import check_command
from sublet.cli.shared.event_loop import until_stopped
from sublet.cli.shared.listeners import Address, bind


def refuse_beside_embedded(*names: str) -> None:
    """Reject these options on the command line. As variables, they may be meant for another installation."""
    for name in names:
        if click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} does not go with --embedded.")


def run_locally(
    command: tuple[str, ...], policy_file: Path | None, listen: Address, page_at: Address | None
) -> None:
    from sublet.adapters.files.policy import read_policy
    from sublet.cli.embedded.policy import embedded_conflicts, whole_machine
    from sublet.cli.embedded.run import greeting, run_embedded
    from sublet.servers.gateway.authentication import is_loopback

    check_command(command, "sublet run --embedded -- sh")
    if not is_loopback(listen.host):
        raise click.UsageError(
            "--embedded runs commands for anyone who asks, so it listens on loopback only."
        )
    policy = read_policy(policy_file, check=embedded_conflicts) if policy_file else whole_machine()
    listener = bind(listen)
    page = bind(page_at, "--page") if page_at else None
    click.echo(greeting(policy, command, listener, page), err=True)
    until_stopped(run_embedded(policy, command, listener, page), log_format="%(asctime)s %(message)s")
