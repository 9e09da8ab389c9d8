"""`sublet bridge`."""

from pathlib import Path
from typing import Unpack

import click

from sublet.cli.brokers import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.options import FILE, duration, reading_credentials, setting, url
from sublet.cli.stopping import log_options, until_stopped


def _name(text: str) -> str:
    from pydantic import TypeAdapter, ValidationError

    from sublet.api.units import Name

    try:
        return TypeAdapter(Name).validate_python(text)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from None


def _interval(text: str) -> float:
    if not (seconds := duration(text)):
        raise ValueError("it must be more than zero")
    return seconds


@click.command()
@setting("--prometheus", type=url, required=True, help="Such as http://prometheus:9090.")
@setting("--prometheus-token-file", type=FILE, help="A bearer token. Read for each query.")
@setting("--prometheus-ca-file", type=FILE, help="Who may sign its certificate.")
@setting("--tenant", type=_name, metavar="NAME", required=True, help="Whose queue it is.")
@setting("--pool", type=_name, metavar="NAME", required=True, help="The pool that works it off.")
@setting("--waiting", metavar="QUERY", required=True, help="How many tasks wait.")
@setting("--running", metavar="QUERY", help="How many run.")
@setting("--interval", type=_interval, metavar="DURATION", default="15s", help="Between queries.")
@kafka_options
@log_options
def bridge(
    *,
    prometheus: str,
    prometheus_token_file: Path | None,
    prometheus_ca_file: Path | None,
    tenant: str,
    pool: str,
    waiting: str,
    running: str | None,
    interval: float,
    topic_prefix: str,
    **brokers: Unpack[KafkaFlags],
) -> None:
    """Publish a pool's queue-depth from Prometheus, until stopped.

    Each query must give one number. While one does not, nothing is published.
    """
    from sublet.adapters.credentials import Tls
    from sublet.adapters.sources.prometheus import Prometheus
    from sublet.runtime.topics import Topics
    from sublet.servers.bridge import Relay

    unopened = kafka_bus(brokers)
    with reading_credentials():
        server = Prometheus(prometheus, Tls(prometheus_ca_file), prometheus_token_file)

    async def relay() -> None:
        async with unopened as bus, server:
            await Relay(server.count, tenant, pool, waiting, running).run(bus, Topics(topic_prefix), interval)

    until_stopped(relay())
