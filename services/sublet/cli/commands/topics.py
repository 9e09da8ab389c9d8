"""`sublet topics`, which creates and checks an installation's Kafka topics."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from sublet.cli.shared.errors import CommandError, InputError
from sublet.cli.shared.event_loop import until_stopped
from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.options import FILE, env_option, flag, on_command_line

if TYPE_CHECKING:
    from sublet.controllers.framework.bus import Bus
    from sublet.runtime.topics import Topics

_LONGEST_TOPIC_NAME = 249


def _tenant(text: str) -> str:
    from pydantic import TypeAdapter, ValidationError

    from sublet.api.policy.base import ObjectName

    try:
        return TypeAdapter(ObjectName).validate_python(text)
    except ValidationError:
        raise ValueError(f"{text!r} is not a Tenant's name: use a-z, 0-9, dashes and dots") from None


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
@click.option(
    "--tenant", "named", type=_tenant, metavar="NAME", multiple=True, help="Include this tenant's own topic."
)
@env_option("--policy", type=FILE, help="Include the own topics that this policy file asks for.")
@click.option("--kubeconfig", type=FILE, help="Include the own topics that this cluster's Tenants ask for.")
def topics(
    topic_prefix: str,
    check: bool,
    prints: bool,
    partitions: int,
    shards: int | None,
    named: tuple[str, ...],
    policy: Path | None,
    kubeconfig: Path | None,
    **brokers: Unpack[KafkaFlags],
) -> None:
    """Create the Kafka topics that are missing, and check the settings of all of them.

    Without --tenant, --policy or --kubeconfig, it learns from Kafka which tenants have their own topic.
    --print does that only if --kafka is on the command line.
    """
    from sublet.adapters.files.policy import read_policy
    from sublet.controllers.framework.bus import BusError
    from sublet.runtime.topics import Topics, check_topics

    wanted = Topics(topic_prefix, partitions, shards or Topics().shards)
    tenants = {*named, *(read_policy(policy).with_own_topics if policy else ())}
    asks_kafka = not (named or policy or kubeconfig)
    unopened = kafka_bus(brokers) if not prints or (asks_kafka and on_command_line("kafka")) else None

    async def print_topics() -> None:
        if unopened:
            try:
                async with unopened as bus:
                    tenants.update(await _tenants_in_kafka(bus, wanted))
            except BusError as error:
                _warn_of_unknown_tenants(error)
        click.echo(_topics_as_yaml(wanted, _fitting(wanted, tenants)), nl=False)

    async def list_topics() -> None:
        assert unopened is not None
        async with unopened as bus:
            tenants.update(await _tenants_in_kafka(bus, wanted) if asks_kafka else ())
            found, findings = await check_topics(bus, wanted, _fitting(wanted, tenants), create=not check)
        width = max(len(finding.topic) for finding in findings)
        for finding in findings:
            click.echo(f"{finding.topic:{width}}  {finding.state}")
        if shards not in (None, found.shards):
            raise CommandError(f"The ledger already has {found.shards} shards, and that cannot change.")
        if faults := sum(finding.is_fault for finding in findings):
            raise CommandError(f"{faults} of {len(findings)} topics are not fit for use.")

    async def run() -> None:
        tenants.update(await _tenants_in_cluster(kubeconfig) if kubeconfig else ())
        await (print_topics() if prints else list_topics())

    until_stopped(run())


async def _tenants_in_cluster(kubeconfig: Path) -> list[str]:
    from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection
    from sublet.adapters.cluster.kubernetes.http.paths import resources_path
    from sublet.adapters.cluster.kubernetes.watch.reflector import pages

    connection = await ApiConnection.open(kubeconfig)
    try:
        return [
            tenant["metadata"]["name"]
            async for page in pages(connection.get, resources_path("Tenant"))
            for tenant in page["items"] or ()
            if tenant.get("spec", {}).get("ownTopic")
        ]
    finally:
        await connection.close()


async def _tenants_in_kafka(bus: Bus, wanted: Topics) -> list[str]:
    """The observer's policy is exact. The events, which serve while it is down, may name a deleted tenant."""
    from sublet.controllers.framework.bus import ForbiddenError
    from sublet.history.reading.reports import ReportReader
    from sublet.history.reading.topics import PublicTopicReader
    from sublet.history.state.view import InstallationView

    public, view = PublicTopicReader(bus, wanted), InstallationView()
    try:
        tenants = await public.tenants_with_own_topics()
    except ForbiddenError as error:
        _warn_of_unknown_tenants(error)
        return []
    if (tenants or await public.needs_policy()) and "observer" in await ReportReader(
        bus, wanted, view
    ).gather():
        return view.policy.with_own_topics
    return tenants


def _warn_of_unknown_tenants(error: Exception) -> None:
    fix = "Name them with --tenant, --policy or --kubeconfig."
    click.echo(f"Tenants' own topics are left out. {fix} {error}", err=True)


def _fitting(wanted: Topics, tenants: Collection[str]) -> list[str]:
    for name in map(wanted.of_tenant, tenants):
        if len(name) > _LONGEST_TOPIC_NAME:
            raise InputError(f"Topic {name} would be longer than Kafka's {_LONGEST_TOPIC_NAME} characters.")
    return sorted(tenants)


def _topics_as_yaml(wanted: Topics, tenants: Collection[str]) -> str:
    import yaml

    from sublet.adapters.bus.kafka.admin import config_of

    manifest = {
        "topics": [
            {"name": topic.name, "partitions": topic.partitions, "config": config_of(topic)}
            for topic in wanted.needed(tenants)
        ],
        "acls": [
            {"resource": each.resource, "prefix": each.prefix, "operations": list(each.operations)}
            for each in wanted.permissions()
        ],
    }
    if tenants:
        # These name the topic in full, since the prefix of tenant `a` would match that of `a-b` too.
        manifest["tenantAcls"] = [
            {"tenant": each, "resource": "topic", "name": wanted.of_tenant(each), "operations": ["Write"]}
            for each in tenants
        ]
    return yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None, width=120)
