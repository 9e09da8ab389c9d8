"""The questions for one broker. All reads share one connection to it, and one request of each kind."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.protocol.commit import OffsetFetchRequest_v3
from aiokafka.protocol.fetch import FetchRequest_v4
from aiokafka.protocol.offset import OffsetRequest_v2, OffsetResetStrategy

from sublet.adapters.sources import SourceError
from sublet.adapters.sources.kafka.gatherer import Answers, Gatherer
from sublet.adapters.sources.kafka.lag import GroupDescription, LagMember, PartitionKey
from sublet.adapters.sources.kafka.link import BrokerLink
from sublet.adapters.sources.kafka.markers import LogScan, scan
from sublet.adapters.sources.kafka.protocol import (
    ConsumerGroupDescribeRequestV0,
    DescribeGroupsRequestV4,
    OffsetFetchRequestV8,
    refusal,
)

_CONSUMER, _READ_UNCOMMITTED, _READ_COMMITTED = -1, 0, 1
_PARTITION_BYTES, _RESPONSE_BYTES = 64 * 1024, 2 * 2**20
"""A broker exceeds both for the first batch of its response, and leaves out later ones that do not fit."""
_SETTLED = ("Stable", "Empty")
_ASSIGNMENT = ConsumerProtocolMemberAssignment


class LagBroker:
    def __init__(self, link: BrokerLink) -> None:
        self._link = link
        self.ends = Gatherer(partial(self._offsets, OffsetResetStrategy.LATEST, _READ_COMMITTED))
        """The last stable offsets."""
        self.high_watermarks = Gatherer(partial(self._offsets, OffsetResetStrategy.LATEST, _READ_UNCOMMITTED))
        self.starts = Gatherer(partial(self._offsets, OffsetResetStrategy.EARLIEST, _READ_UNCOMMITTED))
        self.commits = Gatherer(self._commits)
        """By group and partition. Kafka gives -1 where there is no commit."""
        self.groups = Gatherer(self._groups)
        self.scans = Gatherer(self._scans)
        """By partition and the offset to scan from."""

    def close(self) -> None:
        for each in (self.ends, self.high_watermarks, self.starts, self.commits, self.groups, self.scans):
            each.close()
        self._link.close()

    async def _offsets(
        self, which: int, isolation: int, partitions: Collection[PartitionKey]
    ) -> Answers[PartitionKey, int]:
        topics = _by_topic((topic, (number, which)) for topic, number in partitions)
        response = await self._link.send(OffsetRequest_v2(_CONSUMER, isolation, topics))
        return {
            (topic, number): refusal(error_code, f"the topic {topic}") if error_code else offset
            for topic, parts in response.topics
            for number, error_code, _, offset in parts
            if error_code or offset >= 0
        }

    async def _commits(
        self, keys: Collection[tuple[str, PartitionKey]]
    ) -> Answers[tuple[str, PartitionKey], int]:
        wanted: defaultdict[str, list[PartitionKey]] = defaultdict(list)
        for group, partition in keys:
            wanted[group].append(partition)
        asked = [(group, _by_topic(partitions)) for group, partitions in wanted.items()]
        if await self._link.supports(OffsetFetchRequestV8):
            groups = (await self._link.send(OffsetFetchRequestV8(asked, False))).groups
        else:
            each = await asyncio.gather(*(self._link.send(OffsetFetchRequest_v3(*one)) for one in asked))
            groups = [(group, it.topics, it.error_code) for group, it in zip(wanted, each, strict=True)]
        answers: dict[tuple[str, PartitionKey], int | SourceError] = {}
        for group, topics, group_error in groups:
            if group_error:
                error = refusal(group_error, f"the group {group}")
                answers |= {(group, partition): error for partition in wanted[group]}
                continue
            for topic, parts in topics:
                for number, offset, *_, code in parts:
                    answers[group, (topic, number)] = refusal(code, f"the topic {topic}") if code else offset
        return answers

    async def _groups(self, names: Collection[str]) -> Answers[str, GroupDescription]:
        answers: dict[str, GroupDescription | SourceError] = {}
        dead = []
        response = await self._link.send(DescribeGroupsRequestV4(list(names), False))
        for error_code, name, state, protocol_type, assignor, members, _ in response.groups:
            if error_code:
                answers[name] = refusal(error_code, f"the group {name}")
            elif state == "Dead":
                answers[name] = GroupDescription()
                dead.append(name)
            elif state not in _SETTLED:
                answers[name] = GroupDescription(is_rebalancing=True)
            else:
                answers[name] = _classic_group(name, protocol_type, assignor, members)
        if dead and await self._link.supports(ConsumerGroupDescribeRequestV0):
            answers |= await self._new_protocol_groups(dead)
        return answers

    async def _new_protocol_groups(self, names: list[str]) -> Answers[str, GroupDescription]:
        """Groups that do not exist are left out, as all are if the broker has that protocol off."""
        answers: dict[str, GroupDescription | SourceError] = {}
        response = await self._link.send(ConsumerGroupDescribeRequestV0(names, False))
        for error_code, _, name, state, _, _, assignor, members, _ in response.groups:
            if error_code in (errors.GroupIdNotFound.errno, errors.UnsupportedVersionError.errno):
                continue
            if error_code:
                answers[name] = refusal(error_code, f"the group {name} and all its topics")
                continue
            described = tuple(
                _member(instance, client, host, (topic[2:] for topic in assignment[0]))
                for _, instance, _, _, client, host, _, _, assignment, _ in members
            )
            answers[name] = GroupDescription(described, assignor, is_rebalancing=state not in _SETTLED)
        return answers

    async def _scans(
        self, keys: Collection[tuple[PartitionKey, int]]
    ) -> Answers[tuple[PartitionKey, int], LogScan]:
        answers: dict[tuple[PartitionKey, int], LogScan | SourceError] = {}
        left = set(keys)
        # A fetch can name a partition only once, and two groups may be at different offsets in it.
        while offsets := dict(left):
            left -= offsets.items()
            topics = _by_topic((topic, (n, at, _PARTITION_BYTES)) for (topic, n), at in offsets.items())
            request = FetchRequest_v4(_CONSUMER, 0, 0, _RESPONSE_BYTES, _READ_COMMITTED, topics)
            for topic, parts in (await self._link.send(request)).topics:
                for number, error_code, _, _, aborted, data in parts:
                    key = ((topic, number), offset := offsets[topic, number])
                    if error_code == errors.TopicAuthorizationFailedError.errno:
                        # Many teams let nobody else read their records. Every offset then counts as one.
                        answers[key] = LogScan(offset, has_record=True, is_assumed=True)
                    elif error_code:
                        answers[key] = refusal(error_code, f"the topic {topic}")
                    else:
                        answers[key] = scan(offset, data or b"", aborted or ())
        return answers


def _by_topic(pairs: Iterable[tuple[str, Any]]) -> list[tuple[str, list[Any]]]:
    topics = defaultdict(list)
    for topic, part in pairs:
        topics[topic].append(part)
    return list(topics.items())


def _classic_group(
    name: str, protocol_type: str, assignor: str, members: list[Any]
) -> GroupDescription | SourceError:
    error = SourceError("InvalidAnswer", f"the members of the group {name} are not consumers")
    if members and protocol_type != "consumer":
        return error
    # A member writes the assignments, and the broker does not check them.
    try:
        described = tuple(
            _member(instance, client, host, _ASSIGNMENT.decode(assigned).assignment if assigned else ())
            for _, instance, client, host, _, assigned in members
        )
    except (ValueError, TypeError):
        return error
    return GroupDescription(described, assignor)


def _member(instance: str | None, client: str, host: str, topics: Iterable[Any]) -> LagMember:
    """Kafka writes a host as Java does, with a slash before the address."""
    partitions = frozenset((topic, number) for topic, numbers in topics for number in numbers)
    return LagMember(tuple(filter(None, (instance, client))), host.rpartition("/")[2], partitions)
