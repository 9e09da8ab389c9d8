"""The options and error handling of the commands that call a gateway."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from sublet.cli.shared.errors import CommandError, InputError
from sublet.cli.shared.options import FILE, duration, env_option, option_group

_BAD_INPUT = ("InvalidData", "PayloadTooLarge")
_HINTS = {
    "Unauthenticated": " Save one from `kubectl create token ACCOUNT`, and name the file in --token-file.",
    "UnknownTenant": " Choose the tenant with --tenant.",
}

tenant_option = env_option("--tenant", metavar="NAME", default="default", help="The tenant to act for.")

gateway_options = option_group(
    env_option("--gateway", metavar="URL", default="http://127.0.0.1:8470", help="The gateway's URL."),
    env_option(
        "--token-file", type=FILE, help="A bearer token. In a pod, the default is its service account's."
    ),
    env_option("--ca-file", type=FILE, help="The gateway's CA. In a pod, the default is the published one."),
    env_option(
        "--patience", type=duration, default="15s", help="How long to retry an absent or busy gateway."
    ),
)
"""A command receives these as the keywords of `Access`."""

placement_options = option_group(
    click.option("--select", metavar="CEL", help="Which nodes qualify, as in: node.values.latency < 5"),
    click.option("--count", type=int, help="How many workers or nodes, all at once or none.  [default: 1]"),
    click.option("--topology", metavar="NAME", help="Arbitrary, SingleHost, DifferentHosts or SameZone."),
    click.option(
        "--drain-timeout",
        metavar="DURATION",
        help="After nodes have drained this long, borrowed workers there and the tenant's own get notice.",
    ),
)
"""A command receives these as keywords of `HoldOptions`."""


def hint_for(reason: str | None) -> str:
    """Name the option that a refusal calls for, since the gateway knows nothing of options."""
    return _HINTS.get(reason or "", "")


@contextmanager
def calling_gateway() -> Iterator[None]:
    from sublet.client import RefusedError, SubletError

    try:
        yield
    except SubletError as error:
        reason = error.reason if isinstance(error, RefusedError) else None
        raise (InputError if reason in _BAD_INPUT else CommandError)(f"{error}{hint_for(reason)}") from None
