"""What the commands that call a gateway have in common."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from sublet.cli.shared.options import FILE, Command, CommandError, duration, env_option, with_options

_BAD_INPUT = ("InvalidData", "PayloadTooLarge")

tenant_option = env_option("--tenant", metavar="NAME", default="default", help="Whose tasks.")


def gateway_options(command: Command) -> Command:
    """They arrive as the keywords of `Access`."""
    options = (
        env_option(
            "--gateway", metavar="URL", default="http://127.0.0.1:8470", help="Where a gateway listens."
        ),
        env_option(
            "--token-file", type=FILE, help="The default, inside a pod, is its service account's token."
        ),
        env_option(
            "--ca-file",
            type=FILE,
            help="The gateway's CA. Inside a pod, the default is the one that it publishes.",
        ),
        env_option("--patience", type=duration, default="15s", help="How long a gateway may be away."),
    )
    return with_options(options, command)


def placement_options(command: Command) -> Command:
    """They arrive as keywords of `HoldOptions`."""
    options = (
        click.option("--select", metavar="CEL", help="Which nodes will do, as in: node.values.latency < 5"),
        click.option("--count", type=int, help="How many, all at once or none.  [default: 1]"),
        click.option("--topology", metavar="NAME", help="Arbitrary, SingleHost, DifferentHosts or SameZone."),
        click.option(
            "--drain-timeout",
            metavar="DURATION",
            help="After this wait for whole nodes, borrowed workers there and the tenant's own get notice.",
        ),
    )
    return with_options(options, command)


@contextmanager
def calling_gateway() -> Iterator[None]:
    from sublet.client import RefusedError, SubletError

    try:
        yield
    except SubletError as error:
        is_bad_input = isinstance(error, RefusedError) and error.reason in _BAD_INPUT
        raise CommandError(error, 2 if is_bad_input else 1) from None
