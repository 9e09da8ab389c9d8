"""`sublet topics`, which creates and checks an installation's Kafka topics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

import click

from sublet.cli.shared.errors import CommandError
from sublet.cli.shared.event_loop import until_stopped
from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.options import flag

if TYPE_CHECKING:
    from sublet.runtime.topics import Topics


@click.command()
@kafka_options
@flag("--check", help="Only check the topics, and create none.")
@flag("--print", "prints", help="Print the topics and ACLs to create, as YAML. This needs no broker.")
@click.option(
    "--partitions",
    type=click.IntRange(1),
    default=6,
    show_default=True,
    help="The number of partitions of each new event topic.",
)
@click.option(
    "--shards",
    type=click.IntRange(1),
    help="How many ledgers can share the work. It cannot change later.  [default: 2]",
)
def topics(
    topic_prefix: str,
    check: bool,
    prints: bool,
    partitions: int,
    shards: int | None,
    **brokers: Unpack[KafkaFlags],
) -> None:
    """Create the Kafka topics that are missing, and check the settings of all of them."""
    from sublet.runtime.topics import Topics, check_topics

    wanted = Topics(topic_prefix, partitions, shards or Topics().shards)
    if prints:
        click.echo(_topics_as_yaml(wanted), nl=False)
        return
    unopened = kafka_bus(brokers)

    async def list_topics() -> None:
        async with unopened as bus:
            found, findings = await check_topics(bus, wanted, create=not check)
        width = max(len(finding.topic) for finding in findings)
        for finding in findings:
            click.echo(f"{finding.topic:{width}}  {finding.state}")
        if shards not in (None, found.shards):
            raise CommandError(f"The ledger already has {found.shards} shards, and that cannot change.")
        if faults := sum(finding.is_fault for finding in findings):
            raise CommandError(f"{faults} of {len(findings)} topics are not fit for use.")

    until_stopped(list_topics())


def _topics_as_yaml(wanted: Topics) -> str:
    import yaml

    from sublet.adapters.bus.kafka.admin import config_of

    manifest = {
        "topics": [
            {"name": topic.name, "partitions": topic.partitions, "config": config_of(topic)}
            for topic in (*wanted.public(), *wanted.internal())
        ],
        "acls": [
            {"resource": each.resource, "prefix": each.prefix, "operations": list(each.operations)}
            for each in wanted.permissions()
        ],
    }
    return yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None, width=120)
