"""How long a tenant waits for room that it has reserved: from wanting a worker until one is ready."""

import math
from collections import Counter, deque
from dataclasses import dataclass
from itertools import chain

from sublet.api.policy import Pool
from sublet.controllers.framework.resources import Resources, thousandths


@dataclass(slots=True)
class GangDemand:
    """The workers that one task needs for itself."""

    requests: Resources
    """Of all of them."""
    choosy: bool
    """Whether it waits for particular nodes, which no reservation promises."""
    running: bool = False
    owed_since: float | None = None


class ReservedWaits:
    def __init__(self, pools: list[Pool]) -> None:
        self.reserved: Resources = {}
        self._pools = [
            (p, thousandths(p.spec.worker.requests)) for p in sorted(pools, key=lambda p: -p.spec.priority)
        ]
        self._since = {pool.key: deque[float]() for pool in pools}
        self._were_running: Counter[str] = Counter()
        self.open_tasks: Counter[str] = Counter()
        self.running: Counter[str] = Counter()
        self.teams: dict[str, GangDemand] = {}
        """By task. The two counts above leave these tasks and their workers out."""
        self.held: dict[str, list[Resources]] = {}
        """By task, each node of its hold, which counts whole against the reservation."""
        self.longest_s = 0.0

    def update(self, time: float) -> None:
        """A worker that arrives ends the oldest wait. Demand that falls ends the newest."""
        left = {
            name: amount - sum(size.get(name, 0) * self.running[pool.key] for pool, size in self._pools)
            for name, amount in self.reserved.items()
        }
        teams = [team.requests for task, team in self.teams.items() if team.running and task not in self.held]
        for taken in chain(teams, *self.held.values()):
            left = _less(left, taken)
        for pool, size in self._pools:
            since, running = self._since[pool.key], self.running[pool.key]
            owed = max(0, min(_room(left, size), self._wanted(pool) - running))
            left = _less(left, size, owed)
            if since:
                self.longest_s = max(self.longest_s, time - since[0])
            for _ in range(min(len(since), running - self._were_running[pool.key])):
                since.popleft()
            while len(since) > owed:
                since.pop()
            since.extend([time] * (owed - len(since)))
            self._were_running[pool.key] = running
        for team in self.teams.values():
            if team.owed_since is not None:
                self.longest_s = max(self.longest_s, time - team.owed_since)
            if team.running or team.choosy or _room(left, team.requests) < 1:
                team.owed_since = None
            else:
                team.owed_since = time if team.owed_since is None else team.owed_since
                left = _less(left, team.requests)

    def _wanted(self, pool: Pool) -> int:
        wanted = max(
            math.ceil(self.open_tasks[pool.key] / pool.spec.worker.concurrency), pool.spec.min_replicas
        )
        return wanted if pool.spec.max_replicas is None else min(wanted, pool.spec.max_replicas)


def _room(left: Resources, size: Resources) -> int:
    return min((left[name] // need for name, need in size.items() if need and name in left), default=0)


def _less(left: Resources, size: Resources, times: int = 1) -> Resources:
    return {name: amount - times * size.get(name, 0) for name, amount in left.items()}
