"""Reads how safely the brokers keep each topic, for `sublet doctor`."""

from collections.abc import Collection
from typing import NamedTuple

from aiokafka.protocol.admin import DescribeConfigsRequest

from sublet.adapters.bus.kafka.clients import BrokerClient
from sublet.adapters.bus.kafka.errors import check
from sublet.adapters.bus.kafka.metadata import look_up

TOPIC_RESOURCE = 2
"""The number that Kafka's protocol has for a topic, among the things that have settings."""


class Durability(NamedTuple):
    replicas: int
    in_sync: int
    """Both are those of the partition that has the fewest."""
    min_in_sync: int
    unclean_election: bool
    max_message_bytes: int


async def settings_of(
    wire: BrokerClient, names: Collection[str], keys: Collection[str]
) -> dict[str, dict[str, str]]:
    """Some of the settings of these topics, which must exist."""
    request = DescribeConfigsRequest([(TOPIC_RESOURCE, name, keys) for name in names])
    settings = {}
    for error_code, message, _, name, entries in (await wire.send(wire.get_random_node(), request)).resources:
        check(error_code, f"{name}, asked for its settings: {message}")
        settings[name] = {key: value for key, value, *_ in entries}
    return settings


async def durability_of(wire: BrokerClient, names: Collection[str]) -> dict[str, Durability]:
    """Of those of the topics that exist. A hosted Kafka may hide a setting, which then has its default."""
    found = await look_up(wire, names)
    keys = ("min.insync.replicas", "unclean.leader.election.enable", "max.message.bytes")
    return {
        name: Durability(
            found[name].replicas,
            found[name].in_sync,
            int(config.get("min.insync.replicas") or 1),
            config.get("unclean.leader.election.enable") == "true",
            int(config.get("max.message.bytes") or 2**20),
        )
        for name, config in (await settings_of(wire, found, keys)).items()
    }
