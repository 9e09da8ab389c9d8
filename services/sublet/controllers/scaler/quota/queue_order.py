"""The order in which the pod sets of one Pool get the workers that the Pool is dealt.

The first waiting pod comes with the running pods of its own set. Before it are only the running pods that
are `ahead` of it, and after it come the other running pods, and then the waiting ones by rank.
"""

from bisect import bisect_right
from typing import NamedTuple

from sublet.controllers.framework.resources import UNLIMITED

QueueOrder = tuple[int, int]
"""A stage of that order, and in the last one the pod's rank."""
_AHEAD, _HEAD, _BEHIND, _WAITING = range(4)


class QueuePlace(NamedTuple):
    """Where the pods of one pod set stand among those of its Pool."""

    pool: str
    ahead: int
    running: int
    has_head: bool
    """Whether the set has the Pool's first waiting pod."""
    ranks: tuple[int, ...]
    """Those of the set's waiting pods, in order, for as many as the grid could hold."""

    def order(self, dealt: int) -> QueueOrder:
        """The place of the set's next pod, once so many have been dealt."""
        if dealt < self.ahead:
            return _AHEAD, 0
        if dealt < self.running + self.has_head:
            return _HEAD if self.has_head else _BEHIND, 0
        return _WAITING, self.ranks[min(dealt - self.running, len(self.ranks) - 1)] if self.ranks else 0

    def in_a_row(self, dealt: int, rival: QueueOrder) -> int:
        """How many of the set's next pods come before the rival, at least."""
        stage, _ = self.order(dealt)
        if stage == _WAITING:
            before = bisect_right(self.ranks, rival[1])
            return UNLIMITED if before == len(self.ranks) else self.running + before - dealt
        return (self.ahead if stage == _AHEAD else self.running + self.has_head) - dealt
