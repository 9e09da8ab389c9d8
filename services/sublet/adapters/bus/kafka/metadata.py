"""Fetches topics' leaders, IDs, replicas and settings. aiokafka's own request predates topic IDs."""

from collections.abc import Collection
from typing import Any, NamedTuple

from aiokafka.errors import UnknownTopicOrPartitionError
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

from sublet.adapters.bus.kafka.clients import BrokerClient
from sublet.adapters.bus.kafka.errors import check

TOPIC_RESOURCE = 2
"""The resource type of a topic in a DescribeConfigs request."""
_TEXT = CompactString("utf-8")
_ID = (("id_high", Int64), ("id_low", Int64))


class TopicMetadata(NamedTuple):
    leaders: dict[int, int]
    """The broker that leads each partition."""
    identity: int
    """Half of the topic's random ID. It is 0 before Kafka 2.8."""
    replicas: int
    in_sync: int
    """Both counts are the lowest among the topic's partitions."""


class _MetadataResponseV10(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), tagged_fields=()),
        ),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("topic", _TEXT),
                *_ID,
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        ("partition", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        ("replicas", CompactArray(Int32)),
                        ("isr", CompactArray(Int32)),
                        ("offline_replicas", CompactArray(Int32)),
                        tagged_fields=(),
                    ),
                ),
                ("authorized_operations", Int32),
                tagged_fields=(),
            ),
        ),
        ("authorized_operations", Int32),
        tagged_fields=(),
    )


class _MetadataRequestV10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    RESPONSE_TYPE = _MetadataResponseV10
    SCHEMA = Schema(
        ("topics", CompactArray(*_ID, ("topic", _TEXT), tagged_fields=())),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        tagged_fields=(),
    )


class _MetadataRequest(Request[MetadataRequest_v4 | _MetadataRequestV10]):  # type: ignore[misc]
    """Uses version 10 if the broker supports it. The request never creates a topic."""

    API_KEY = 3

    def __init__(self, names: Collection[str]) -> None:
        self._names = list(set(names))

    def build(self, version: Any) -> Any:
        if version is _MetadataRequestV10:
            return version([(0, 0, name) for name in self._names], False, False, False)
        return version(self._names, False)


async def look_up(client: BrokerClient, names: Collection[str]) -> dict[str, TopicMetadata]:
    """Missing topics are left out."""
    response = await client.send(client.get_random_node(), _MetadataRequest(names))
    found = {}
    for topic in response.to_object()["topics"]:
        if topic["error_code"] != UnknownTopicOrPartitionError.errno:
            check(topic["error_code"], topic["topic"])
            leaders = {each["partition"]: each["leader"] for each in topic["partitions"]}
            replicas, in_sync = (
                min((len(each[brokers]) for each in topic["partitions"]), default=0)
                for brokers in ("replicas", "isr")
            )
            found[topic["topic"]] = TopicMetadata(leaders, topic.get("id_low", 0), replicas, in_sync)
    return found


async def leaders_of(client: BrokerClient, names: Collection[str]) -> dict[str, tuple[int, dict[int, int]]]:
    """Return each topic's error code and its partitions' leaders, so that one bad topic hides no other."""
    response = await client.send(client.get_random_node(), _MetadataRequest(names))
    return {
        topic["topic"]: (
            topic["error_code"],
            {each["partition"]: each["leader"] for each in topic["partitions"]},
        )
        for topic in response.to_object()["topics"]
    }


class Durability(NamedTuple):
    """How safely the brokers keep a topic, for `sublet doctor`."""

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
