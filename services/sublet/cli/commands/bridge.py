"""`sublet bridge`, which turns Prometheus queries into `queue-depth` events."""

from pathlib import Path
from typing import Unpack

import click

from sublet.cli.shared.errors import reading_credentials
from sublet.cli.shared.event_loop import log_options, until_stopped
from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.options import FILE, duration, env_flag, env_option, url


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
@env_option("--prometheus", type=url, required=True, help="A URL such as http://prometheus:9090.")
@env_option("--prometheus-token-file", type=FILE, help="A bearer token, read again for each query.")
@env_option("--prometheus-ca-file", type=FILE, help="The CA that signed Prometheus' certificate.")
@env_option("--tenant", type=_name, metavar="NAME", required=True, help="The tenant that owns the queue.")
@env_flag("--own-topic", help="Write to the tenant's own topic, for a Tenant with ownTopic.")
@env_option("--pool", type=_name, metavar="NAME", required=True, help="The pool that serves the queue.")
@env_option("--waiting", metavar="QUERY", required=True, help="PromQL for the number of waiting tasks.")
@env_option("--running", metavar="QUERY", help="PromQL for the number of running tasks.")
@env_option("--interval", type=_interval, metavar="DURATION", default="15s", help="How often to query.")
@kafka_options
@log_options
def bridge(
    *,
    prometheus: str,
    prometheus_token_file: Path | None,
    prometheus_ca_file: Path | None,
    tenant: str,
    own_topic: bool,
    pool: str,
    waiting: str,
    running: str | None,
    interval: float,
    topic_prefix: str,
    **brokers: Unpack[KafkaFlags],
) -> None:
    """Read the length of a pool's queue from Prometheus, and keep publishing it as queue-depth events.

    Each query must return exactly one number. Nothing is published while one does not.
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
            await Bridge(source, tenant, pool, own_topic).run(bus, Topics(topic_prefix), interval)

    until_stopped(relay())
