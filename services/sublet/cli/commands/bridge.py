"""`sublet bridge`, which reads queues that Sublet may not reach, and publishes `queue-depth` events."""

from pathlib import Path
from typing import Unpack

import click

from sublet.cli.shared.errors import reading_credentials
from sublet.cli.shared.event_loop import log_options, until_stopped
from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.options import FILE, duration, env_flag, env_option, on_command_line, url

_FOR_PROMETHEUS = (
    "prometheus",
    "prometheus_token_file",
    "prometheus_ca_file",
    "tenant",
    "pool",
    "waiting",
    "running",
    "interval",
)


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
@env_option("--pools", type=FILE, help="A file of Pools. Those with sourcesReadBy: bridge are read.")
@env_option(
    "--secrets",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="With --pools, a directory in which each Secret is mounted under its name.",
)
@env_option("--prometheus", type=url, help="In place of --pools, a URL such as http://prometheus:9090.")
@env_option("--prometheus-token-file", type=FILE, help="A bearer token, read again when it changes.")
@env_option("--prometheus-ca-file", type=FILE, help="The CA that signed Prometheus' certificate.")
@env_option("--tenant", type=_name, metavar="NAME", help="With --prometheus, the tenant that owns the queue.")
@env_flag("--own-topic", help="Write to the tenant's own topic, for a Tenant with ownTopic.")
@env_option("--pool", type=_name, metavar="NAME", help="With --prometheus, the pool that serves the queue.")
@env_option("--waiting", metavar="QUERY", help="PromQL for the number of waiting tasks.")
@env_option("--running", metavar="QUERY", help="PromQL for the number of running tasks.")
@env_option("--interval", type=_interval, metavar="DURATION", default="15s", help="How often to query.")
@kafka_options
@log_options
def bridge(
    *,
    pools: Path | None,
    secrets: Path | None,
    prometheus: str | None,
    prometheus_token_file: Path | None,
    prometheus_ca_file: Path | None,
    tenant: str | None,
    own_topic: bool,
    pool: str | None,
    waiting: str | None,
    running: str | None,
    interval: float,
    topic_prefix: str,
    **brokers: Unpack[KafkaFlags],
) -> None:
    """Read the length of queues that Sublet may not reach, and keep publishing it as queue-depth events.

    With --pools, it reads the sources of the Pools in that file, and follows changes to the file.

    With --prometheus, --tenant, --pool and --waiting, it reads one queue from Prometheus. Each query must
    return exactly one number. Nothing is published while one does not.
    """
    from sublet.runtime.topics import Topics
    from sublet.servers.bridge import bridge_for_file, bridge_for_prometheus

    if pools:
        if typed := next(filter(on_command_line, _FOR_PROMETHEUS), None):
            raise click.UsageError(f"--{typed.replace('_', '-')} cannot be used with --pools.")
        chosen = bridge_for_file(pools, secrets, own_topic=own_topic)
    elif not prometheus:
        raise click.UsageError("Missing option '--pools' or '--prometheus'.")
    elif on_command_line("secrets"):
        raise click.UsageError("--secrets needs --pools.")
    elif not (tenant and pool and waiting):
        raise click.UsageError(
            f"Missing option '--{'waiting' if tenant and pool else 'pool' if tenant else 'tenant'}'."
        )
    else:
        from sublet.api.policy.sources import PrometheusQuery

        # The flags have their own checks, which allow longer queries than a Pool does.
        queries = PrometheusQuery.model_construct(url=prometheus, waiting=waiting, running=running)
        with reading_credentials():
            chosen = bridge_for_prometheus(
                tenant,
                pool,
                queries,
                interval,
                prometheus_token_file,
                prometheus_ca_file,
                own_topic=own_topic,
            )
    unopened = kafka_bus(brokers)

    async def relay() -> None:
        async with unopened as bus:
            await chosen.run(bus, Topics(topic_prefix))

    until_stopped(relay())
