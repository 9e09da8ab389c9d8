"""Spreads large work over many short steps, in which the tenants take turns.

Cancelling, expiring, rerouting or forgetting can concern all of a tenant's tasks at once. Each such chore
asks before it takes on a task, and leaves the rest for the next step, which then follows at once.

These turns are for work that the ledger has given itself. The turns in which it gets its input are the
runtime's. Unlike a `WorkBudget`, they carry over from step to step, and count each chore of a tenant apart.
"""

from collections.abc import Iterator

from sublet.controllers.framework.timers import Pace

TASKS_PER_STEP = 150
"""How many tasks the chores of one step may change. With their rows and events, that takes about 15 ms."""
SHORTEST_TURN = 2
"""What each chore of each tenant may do even in a step that others have used up."""
GLANCE = 1 / 16
"""The cost of passing over a task, where changing one costs 1."""
_BYTES_PER_TASK = 16_000
"""Passing on this many bytes costs as much as changing a task."""


def cost_of_bytes(size: int) -> float:
    return size / _BYTES_PER_TASK


class ChoreTurns:
    """A step is shared equally among the chores that the step before it left unfinished."""

    def __init__(self) -> None:
        self._spent: dict[tuple[str, str], float] = {}
        self._unfinished: set[tuple[str, str]] = set()
        self._left = self._share = 0.0

    @property
    def has_unfinished(self) -> bool:
        return bool(self._unfinished)

    def begin_step(self) -> None:
        self._left = TASKS_PER_STEP
        self._share = TASKS_PER_STEP / (len(self._unfinished) or 1)
        self._spent.clear()
        self._unfinished.clear()

    def allows(self, chore: str, tenant: str) -> bool:
        """A chore that is told no must ask again in the next step."""
        spent = self._spent.get((chore, tenant), 0)
        if spent < SHORTEST_TURN or (spent < self._share and self._left > 0):
            return True
        self._unfinished.add((chore, tenant))
        return False

    def spend(self, chore: str, tenant: str, cost: float = 1) -> None:
        self._spent[chore, tenant] = self._spent.get((chore, tenant), 0) + cost
        self._left -= cost

    def pace(self, chore: str) -> Pace:
        """Pass on as many of a tenant's keys as its turn allows, and draw no more than those."""

        def take(tenant: str, keys: Iterator[str]) -> Iterator[str]:
            while self.allows(chore, tenant) and (key := next(keys, None)) is not None:
                self.spend(chore, tenant)
                yield key

        return take
