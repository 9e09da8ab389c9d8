"""`sublet page`, which serves the live status page."""

from pathlib import Path
from typing import Unpack

import click

from sublet.cli.shared.event_loop import log_options, until_stopped
from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.listeners import Address, address, bind
from sublet.cli.shared.options import policy_option


@click.command()
@kafka_options
# This has no variable. SUBLET_LISTEN is the gateway's, and could expose a page that has no login.
@click.option(
    "--listen",
    type=address,
    metavar="HOST:PORT",
    default="127.0.0.1:8472",
    show_default=True,
    help="Where to serve the page. It has no login, so anyone who can reach it sees every tenant.",
)
@policy_option
@log_options
def page(topic_prefix: str, listen: Address, policy: Path | None, **brokers: Unpack[KafkaFlags]) -> None:
    """Serve a live page of tenants, pools, notices, holds and hot nodes."""
    from sublet.adapters.files.policy import read_policy
    from sublet.history.page.server import show
    from sublet.runtime.topics import Topics

    rules = read_policy(policy) if policy else None
    unopened = kafka_bus(brokers)
    listener = bind(listen)

    async def serve() -> None:
        async with unopened as bus:
            await show(bus, Topics(topic_prefix), listener, rules)

    until_stopped(serve())
