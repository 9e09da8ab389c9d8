"""Creates, describes and trims topics, and lists their offsets.

The requests are built by hand, because aiokafka's admin client cannot leave the replication factor to the
broker, and creates a topic just by asking about it where brokers have `auto.create.topics.enable`.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import TypeVar

from aiokafka.errors import LeaderNotAvailableError, TopicAlreadyExistsError, UnknownTopicOrPartitionError
from aiokafka.protocol.admin import CreateTopicsRequest, DeleteRecordsRequest
from aiokafka.protocol.offset import OffsetRequest

from sublet.adapters.bus.kafka.clients import BrokerClient, SharedClient
from sublet.adapters.bus.kafka.errors import check, retried
from sublet.adapters.bus.kafka.metadata import Durability, TopicMetadata, durability_of, look_up, settings_of
from sublet.controllers.framework.bus import BusError, Partition, Topic

T = TypeVar("T")

# Numbers that Kafka's protocol gives a meaning.
BROKER_DEFAULT = NO_LEADER = NOT_A_REPLICA = UNLIMITED = -1
EARLIEST, LATEST = -2, -1
READ_UNCOMMITTED, READ_COMMITTED = 0, 1

_SETTINGS = ("cleanup.policy", "retention.ms", "retention.bytes")
"""A topic has ten times as many settings, which the intake would otherwise decode at each heartbeat."""


class TopicAdmin:
    def __init__(self, client: SharedClient, deadline_s: float) -> None:
        self._client = client
        self._deadline_s = deadline_s
        self._leaders: dict[str, dict[int, int]] = {}
        """The broker that leads each partition of each topic, from the latest metadata."""

    async def _require(self, partitions: Collection[Partition]) -> None:
        """Raise `BusError` unless all the partitions exist. Those in the cached metadata cost no request."""
        if not all(map(self._knows, partitions)):
            await self._request(
                f"find {topics_of(partitions)}", lambda client: self._find(client, partitions)
            )

    def _forget_leaders(self) -> None:
        """After a failure, a topic may be gone or its leaders may have moved."""
        self._leaders = {}

    async def bounds(self, partitions: Collection[Partition]) -> dict[Partition, range]:
        action = f"get the bounds of {topics_of(partitions)}"
        return await self._request(action, lambda client: self._bounds(client, partitions))

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        action = f"get the high watermarks of {topics_of(partitions)}"
        return await self._request(action, lambda c: self._offsets(c, partitions, LATEST, READ_UNCOMMITTED))

    async def trim(self, partition: Partition, before: int) -> None:
        async def attempt(client: BrokerClient) -> None:
            [leader] = await self._by_leader(client, [partition])
            # Kafka takes -1 to mean everything.
            offsets = [(partition.topic, [(partition.number, max(before, 0))])]
            response = await client.send(
                leader, DeleteRecordsRequest(offsets, round(self._deadline_s * 1000))
            )
            check(response.to_object()["topics"][0]["partitions"][0]["error_code"])

        await self._request(f"trim partition {partition.number} of {partition.topic} to {before}", attempt)

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        async def attempt(client: BrokerClient) -> dict[str, Topic]:
            found = await self._look_up(client, names)
            settings = await settings_of(client, found, _SETTINGS)
            return {name: _topic_from(name, found[name], config) for name, config in settings.items()}

        return await self._request("describe topics", attempt) if names else {}

    async def durability(self, names: Collection[str]) -> dict[str, Durability]:
        """This is not part of `Bus`, since only Kafka has replicas."""
        return await self._request("describe topics", lambda client: durability_of(client, names))

    async def create(self, topics: Collection[Topic]) -> None:
        wanted = {topic.name: topic for topic in topics}

        async def attempt(client: BrokerClient) -> None:
            # Asking first lets Sublet run without the right to create topics that are there already.
            found = await self._look_up(client, wanted)
            if missing := [topic for name, topic in wanted.items() if name not in found]:
                await self._create(client, missing)
                found = await self._look_up(client, wanted)
            # Brokers learn of a new topic after a moment. The topic is ready once its leaders answer.
            if unknown := wanted.keys() - found.keys():
                raise UnknownTopicOrPartitionError(min(unknown))
            await self._bounds(
                client, [Partition(name, number) for name in found for number in found[name].leaders]
            )

        if wanted:
            await self._request("create topics", attempt)

    async def _request(self, action: str, request: Callable[[BrokerClient], Awaitable[T]]) -> T:
        async def attempt() -> T:
            async with self._client.use() as client:
                try:
                    return await request(client)
                except BaseException:
                    self._forget_leaders()
                    raise

        return await retried(self._deadline_s, action, attempt)

    async def _create(self, client: BrokerClient, topics: Collection[Topic]) -> None:
        entries = [
            (each.name, each.partitions, BROKER_DEFAULT, (), [*config_of(each).items()]) for each in topics
        ]
        request = CreateTopicsRequest(entries, round(self._deadline_s * 1000), validate_only=False)
        broker = client.cluster.controller.nodeId if client.cluster.controller else client.get_random_node()
        for name, error_code, message in (await client.send(broker, request)).topic_errors:
            if error_code != TopicAlreadyExistsError.errno:
                check(error_code, f"{name}: {message}")

    async def _bounds(
        self, client: BrokerClient, partitions: Collection[Partition]
    ) -> dict[Partition, range]:
        starts = await self._offsets(client, partitions, EARLIEST, READ_COMMITTED)
        stops = await self._offsets(client, partitions, LATEST, READ_COMMITTED)
        return {partition: range(starts[partition], stops[partition]) for partition in partitions}

    async def _offsets(
        self, client: BrokerClient, partitions: Collection[Partition], end: int, isolation: int
    ) -> dict[Partition, int]:
        offsets = {}
        for leader, led in (await self._by_leader(client, partitions)).items():
            wanted = defaultdict(list)
            for topic, number in led:
                wanted[topic].append((number, end))
            response = await client.send(leader, OffsetRequest(NOT_A_REPLICA, isolation, [*wanted.items()]))
            for topic, answers in response.topics:
                for number, error_code, _, offset in answers:
                    check(error_code, topic)
                    offsets[Partition(topic, number)] = offset
        return offsets

    async def _by_leader(
        self, client: BrokerClient, partitions: Collection[Partition]
    ) -> dict[int, set[Partition]]:
        await self._find(client, partitions)
        led = defaultdict(set)
        for partition in partitions:
            led[self._leaders[partition.topic][partition.number]].add(partition)
        if NO_LEADER in led:
            raise LeaderNotAvailableError(topics_of(led[NO_LEADER]))
        return led

    async def _find(self, client: BrokerClient, partitions: Collection[Partition]) -> None:
        if all(map(self._knows, partitions)):
            return
        found = await self._look_up(client, {partition.topic for partition in partitions})
        for topic, number in partitions:
            if topic not in found:
                raise BusError(f"Topic {topic} does not exist.")
            if number not in found[topic].leaders:
                raise BusError(f"Topic {topic} has no partition {number}.")

    async def _look_up(self, client: BrokerClient, names: Collection[str]) -> dict[str, TopicMetadata]:
        found = await look_up(client, names)
        self._leaders |= {name: topic.leaders for name, topic in found.items()}
        return found

    def _knows(self, partition: Partition) -> bool:
        return partition.number in self._leaders.get(partition.topic, ())


def topics_of(partitions: Collection[Partition]) -> str:
    return ", ".join(sorted({partition.topic for partition in partitions}))


def config_of(topic: Topic) -> dict[str, str]:
    # Kafka refuses to trim a topic whose policy lacks "delete".
    config: dict[str, object] = {"cleanup.policy": "compact,delete" if topic.compacted else "delete"}
    if topic.retention_s is None:
        config |= {"retention.ms": UNLIMITED, "retention.bytes": UNLIMITED}
    else:
        config["retention.ms"] = (
            UNLIMITED if math.isinf(topic.retention_s) else round(topic.retention_s * 1000)
        )
    return {key: str(value) for key, value in config.items()}


def _topic_from(name: str, found: TopicMetadata, config: Mapping[str, str]) -> Topic:
    policy, retention_ms = config["cleanup.policy"], int(config["retention.ms"])
    retention_s: float | None = None
    if "delete" in policy and retention_ms != UNLIMITED:
        retention_s = retention_ms / 1000
    elif "delete" in policy and int(config["retention.bytes"]) >= 0:
        # There is no time limit, but the size limit can still drop records, so `None` would be wrong.
        retention_s = math.inf
    return Topic(name, len(found.leaders), retention_s, "compact" in policy, found.identity)
