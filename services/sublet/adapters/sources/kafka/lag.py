"""What a group's lag and members say about its workers. Nothing here does I/O."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

from sublet.adapters.sources import UNKNOWN_CONSUMER, Consumer

PartitionKey: TypeAlias = tuple[str, int]
"""A topic's name and a partition's number."""


class LagMember(NamedTuple):
    names: tuple[str, ...]
    address: str
    partitions: frozenset[PartitionKey]


class GroupDescription(NamedTuple):
    members: tuple[LagMember, ...] = ()
    assignor: str = ""
    """This is empty unless the group is stable."""
    is_rebalancing: bool = False


def consumers_of(group: GroupDescription, lags: Mapping[PartitionKey, int]) -> tuple[Consumer, ...] | None:
    """Call nobody idle unless it is known who works on every partition that has lag.

    Lag with no owner may be in the hands of a worker that assigns partitions to itself, and joins no group.
    The members that are known to be busy are still named, so that they are the last to be stopped.
    """
    consumers = tuple(
        Consumer(member.names, member.address, is_busy=not member.partitions.isdisjoint(lags))
        for member in group.members
    )
    owned = {partition for member in group.members for partition in member.partitions}
    if not group.is_rebalancing and owned.issuperset(lags):
        return consumers
    busy = [consumer for consumer in consumers if consumer.is_busy]
    return (*busy, UNKNOWN_CONSUMER) if busy else None


def workers_for(partitions: Collection[PartitionKey], assignor: str) -> int:
    """The range assignor gives one member the same partition of every topic, so topics do not add up."""
    return len({number for _, number in partitions} if assignor == "range" else partitions)
