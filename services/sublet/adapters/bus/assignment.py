"""How a group's partitions are dealt to its members, on either bus."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Self

from sublet.controllers.framework.bus import BusError


def assign_partitions(partitions: int, had: Mapping[str, Collection[int]]) -> dict[str, frozenset[int]]:
    """Deals evenly and moves as few as that allows. Of two members that had the same one, the first wins."""
    free = set(range(partitions))
    hands: dict[str, list[int]] = {}
    for member, numbers in had.items():
        hands[member] = sorted(free.intersection(numbers))
        free.difference_update(numbers)

    # 7 partitions among 3 members: each gets 2, and the odd one goes to whoever has most already.
    each, odd = divmod(partitions, len(hands) or 1)
    richest_first = sorted(hands, key=lambda member: -len(hands[member]))
    quotas = {member: each + (rank < odd) for rank, member in enumerate(richest_first)}
    for member, hand in hands.items():
        free.update(hand[quotas[member] :])
        del hand[quotas[member] :]

    deck = sorted(free, reverse=True)
    for member, hand in hands.items():
        hand.extend(deck.pop() for _ in range(quotas[member] - len(hand)))
    return {member: frozenset(hand) for member, hand in hands.items()}


class AssignmentStream:
    """One member's partitions. It yields the first deal, even of none, and then every change.

    No change is skipped: a member that lost a partition and got it back must know that another had it.
    """

    def __init__(self) -> None:
        self.partitions: frozenset[int] | None = None
        self._changes: asyncio.Queue[frozenset[int] | BusError] = asyncio.Queue()

    def hold(self, partitions: frozenset[int]) -> None:
        if partitions != self.partitions:
            self.partitions = partitions
            self._changes.put_nowait(partitions)

    def fail(self, error: BusError) -> None:
        self._changes.put_nowait(error)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> frozenset[int]:
        change = await self._changes.get()
        if isinstance(change, BusError):
            # Nothing follows a failure, so whoever asks again would wait for ever.
            self.fail(change)
            raise change
        return change
