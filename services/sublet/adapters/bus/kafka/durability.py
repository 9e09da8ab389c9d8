"""Reads how safely the brokers keep each topic, for `sublet doctor`."""

from collections.abc import Collection
from typing import NamedTuple

from aiokafka.protocol.admin import DescribeConfigsRequest

from sublet.adapters.bus.kafka.clients import BrokerClient
from sublet.adapters.bus.kafka.errors import check
from sublet.adapters.bus.kafka.metadata import look_up

TOPIC_RESOURCE = 2
"""The resource type of a topic in a DescribeConfigs request."""


class Durability(NamedTuple):
    replicas: int
    in_sync: int
    """Both counts are the lowest among the topic's partitions."""
    min_in_sync: int
    unclean_election: bool
    max_message_bytes: int


async def settings_of(
    client: BrokerClient, names: Collection[str], keys: Collection[str]
) -> dict[str, dict[str, str]]:
    """Fetch the given settings of these topics, which must exist."""
    request = DescribeConfigsRequest([(TOPIC_RESOURCE, name, keys) for name in names])
    settings = {}
    for error_code, message, _, name, entries in (
        await client.send(client.get_random_node(), request)
    ).resources:
        check(error_code, f"{name}, asked for its settings: {message}")
        settings[name] = {key: value for key, value, *_ in entries}
    return settings


async def durability_of(client: BrokerClient, names: Collection[str]) -> dict[str, Durability]:
    """Missing topics are left out. A hosted Kafka may hide a setting, and its default is then assumed."""
    found = await look_up(client, names)
    keys = ("min.insync.replicas", "unclean.leader.election.enable", "max.message.bytes")
    return {
        name: Durability(
            found[name].replicas,
            found[name].in_sync,
            int(config.get("min.insync.replicas") or 1),
            config.get("unclean.leader.election.enable") == "true",
            int(config.get("max.message.bytes") or 2**20),
        )
        for name, config in (await settings_of(client, found, keys)).items()
    }
