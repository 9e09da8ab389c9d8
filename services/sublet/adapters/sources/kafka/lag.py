"""What a group's lag and members say about its workers. Nothing here does I/O."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

from sublet.adapters.sources import Consumer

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
    """Return `None` unless it is known who works on every partition that has lag.

    Lag with no owner may be in the hands of a worker that assigns partitions to itself, and joins no group.
    """
    owned = {partition for member in group.members for partition in member.partitions}
    if group.is_rebalancing or not owned.issuperset(lags):
        return None
    return tuple(
        Consumer(member.names, member.address, is_busy=not member.partitions.isdisjoint(lags))
        for member in group.members
    )


def workers_for(partitions: Collection[PartitionKey], assignor: str) -> int:
    """The range assignor gives one member the same partition of every topic, so topics do not add up."""
    return len({number for _, number in partitions} if assignor == "range" else partitions)
