"""`sublet bridge`."""

from pathlib import Path
from typing import Unpack

import click

from sublet.cli.shared.event_loop import log_options, until_stopped
from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.options import FILE, duration, env_option, reading_credentials, url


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
@env_option("--prometheus", type=url, required=True, help="Such as http://prometheus:9090.")
@env_option("--prometheus-token-file", type=FILE, help="A bearer token. Read for each query.")
@env_option("--prometheus-ca-file", type=FILE, help="Who may sign its certificate.")
@env_option("--tenant", type=_name, metavar="NAME", required=True, help="Whose queue it is.")
@env_option("--pool", type=_name, metavar="NAME", required=True, help="The pool that works it off.")
@env_option("--waiting", metavar="QUERY", required=True, help="How many tasks wait.")
@env_option("--running", metavar="QUERY", help="How many run.")
@env_option("--interval", type=_interval, metavar="DURATION", default="15s", help="Between queries.")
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
    from sublet.adapters.sources.prometheus import PrometheusSource
    from sublet.runtime.topics import Topics
    from sublet.servers.bridge import Bridge

    unopened = kafka_bus(brokers)
    with reading_credentials():
        source = PrometheusSource(
            prometheus, waiting, running, Tls(prometheus_ca_file), prometheus_token_file
        )

    async def relay() -> None:
        async with unopened as bus, source:
            await Bridge(source, tenant, pool).run(bus, Topics(topic_prefix), interval)

    until_stopped(relay())
