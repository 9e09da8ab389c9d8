"""The sticky assignment of partitions to a consumer group's members, which both buses use."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Self

from sublet.controllers.framework.bus import BusError


def assign_partitions(partitions: int, owned: Mapping[str, Collection[int]]) -> dict[str, frozenset[int]]:
    """Spread the partitions evenly, moving as few as possible. Of two owners of one, the first keeps it."""
    free = set(range(partitions))
    assignments: dict[str, list[int]] = {}
    for member, numbers in owned.items():
        assignments[member] = sorted(free.intersection(numbers))
        free.difference_update(numbers)

    # 7 partitions among 3 members: each gets 2, and the odd one goes to whoever has most already.
    each, odd = divmod(partitions, len(assignments) or 1)
    largest_first = sorted(assignments, key=lambda member: -len(assignments[member]))
    quotas = {member: each + (rank < odd) for rank, member in enumerate(largest_first)}
    for member, assignment in assignments.items():
        free.update(assignment[quotas[member] :])
        del assignment[quotas[member] :]

    unassigned = sorted(free, reverse=True)
    for member, assignment in assignments.items():
        assignment.extend(unassigned.pop() for _ in range(quotas[member] - len(assignment)))
    return {member: frozenset(assignment) for member, assignment in assignments.items()}


class AssignmentStream:
    """Yields one member's first assignment, even an empty one, and then every change.

    No change is skipped: a member that lost a partition and got it back must know that another member had it.
    """

    def __init__(self) -> None:
        self.partitions: frozenset[int] | None = None
        self._changes: asyncio.Queue[frozenset[int] | BusError] = asyncio.Queue()

    def assign(self, partitions: frozenset[int]) -> None:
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
            # Queue the error again, or the next call would wait for ever.
            self.fail(change)
            raise change
        return change
