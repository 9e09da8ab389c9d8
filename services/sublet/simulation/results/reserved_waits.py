"""Measures how long tenants wait for their reserved capacity, from needing a worker until one is ready.

A wanted worker is owed to its team if it lies inside the team's reservation, and else to the nearest
department in whose reservation it lies. Events do not say which of its teams a department will serve next,
so such a wait is the department's, and any worker of the same size ends it.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

from sublet.accounting.reserved_usage import ReservedUsage
from sublet.api.policy import TenantSpec
from sublet.controllers.framework.resources import Resources, thousandths
from sublet.simulation.results.team_demand import TeamDemand, UnmetDemand

_QueueKey = tuple[str | None, str | None, frozenset[tuple[str, int]]]
"""The pool, the placed task and the size that a queue of waits is for."""


class ReservedWaits:
    """The waits for the reservation of one team or department."""

    def __init__(self, spec: TenantSpec, demand: TeamDemand, parent: "ReservedWaits | None") -> None:
        self.demand = demand
        self.path: list[ReservedWaits] = [self, *(parent.path if parent else ())]
        self.reserved: Resources = {}
        self.left_by_others: Resources = {}
        self.longest_s = 0.0
        self._borrow_limit = thousandths(spec.borrow_limit)
        self._lend_limit = thousandths(spec.lend_limit)
        self._since: dict[_QueueKey, deque[float]] = {}
        self.reset()

    def reset(self) -> None:
        self._usage = ReservedUsage(self.reserved, self.left_by_others)
        self._held: Resources = {}
        self._kept: Resources = {}
        """What lend limits, here or below, keep idle."""
        self._kept_by_children: Resources = {}
        self._owed: dict[_QueueKey, int] = {}
        self._arrived: dict[_QueueKey, int] = {}

    def count_usage(self) -> None:
        """Count the team's workers and held nodes at every level, and end the waits that new workers end."""
        for node in chain(*self.demand.held.values()):
            for level in self.path:
                level._held = dict(Counter(level._held) + Counter(node))
        for size, workers in self.demand.in_use():
            for level in self.path:
                level._usage.add(size, workers)
        self._update_kept()
        for pool, size, workers in self.demand.take_newly_running():
            for level in self.path:
                key = level._key(self, pool, None, size)
                arrived = level._arrived.get(key, 0)
                ended = min(workers, len(level._since.get(key, ())) - arrived)
                level._arrived[key] = arrived + ended
                workers -= ended

    def claim(self, unmet: Iterable[tuple["ReservedWaits", UnmetDemand]]) -> None:
        """Take from each team's demand what this reservation covers. GPU workers come before plain ones."""
        choices = [(team, demand, size) for team, demand in unmet for size in demand.sizes]
        if len(choices) > 1:
            choices.sort(key=lambda choice: -len(self._usage.group_of(choice[2])))
        for team, demand, size in choices:
            if demand.count and (owed := min(demand.count, self._room_for(team, size))):
                demand.count -= owed
                key = self._key(team, demand.pool, demand.task, size)
                self._owed[key] = self._owed.get(key, 0) + owed
                for level in team.path:
                    level._usage.add(size, owed)
                team._update_kept()

    def record(self, time: float) -> None:
        """A worker that becomes ready ends the oldest wait. A fall in demand ends the newest."""
        for key in self._since.keys() | self._owed.keys():
            since = self._since.pop(key, None) or deque()
            if since:
                self.longest_s = max(self.longest_s, time - since[0])
            for _ in range(self._arrived.get(key, 0)):
                since.popleft()
            owed = self._owed.get(key, 0)
            while len(since) > owed:
                since.pop()
            since.extend([time] * (owed - len(since)))
            if since:
                self._since[key] = since

    def _key(self, team: "ReservedWaits", pool: str, task: str | None, size: Resources) -> _QueueKey:
        return pool if team is self or task else None, task, frozenset(size.items())

    def _room_for(self, team: "ReservedWaits", size: Resources) -> int:
        """Below a department, a team is still bound by borrow limits and by the others' lend limits."""
        if team is self:
            return self._usage.room_for(size, self._held)
        below = team.path[: team.path.index(self) + 1]
        withheld = Counter(self._held)
        allowed: list[int] = []
        for level, parent in pairwise(below):
            withheld.update(parent._kept_by_children)
            withheld.subtract(level._kept)
            allowed += level._usage.within_limit(size, level._borrow_limit).values()
        return min([self._usage.room_for(size, withheld), *allowed])

    def _update_kept(self) -> None:
        for level, parent in pairwise(self.path):
            for name in level._lend_limit.keys() | level._kept_by_children.keys():
                kept = level._kept_by_children.get(name, 0)
                if name in level._lend_limit:
                    used = level._usage.total.get(name, 0) + level._held.get(name, 0)
                    kept = max(kept, level.reserved.get(name, 0) - level._lend_limit[name] - used)
                change = kept - level._kept.get(name, 0)
                parent._kept_by_children[name] = parent._kept_by_children.get(name, 0) + change
                level._kept[name] = kept


def update_waits(tree: Sequence[ReservedWaits], time: float) -> None:
    """Bring the waits of a top-level tenant and its subtree up to date. A parent is before its children."""
    for level in tree:
        level.reset()
    unmet: dict[ReservedWaits, list[tuple[ReservedWaits, UnmetDemand]]] = {level: [] for level in tree}
    for level in tree:
        level.count_usage()
        for demand in level.demand.unmet():
            for above in level.path:
                unmet[above].append((level, demand))
    # The teams claim first, since only they have pools, and then the departments from the bottom up.
    for level in sorted(tree, key=lambda level: (not level.demand.running, -len(level.path))):
        level.claim(unmet[level])
        level.record(time)
