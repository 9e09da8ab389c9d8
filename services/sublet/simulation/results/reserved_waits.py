"""Measures how long a tenant waits for its reserved capacity, from needing a worker until one is ready."""

import math
from collections import Counter, deque
from dataclasses import dataclass
from itertools import chain

from sublet.api.policy import Pool
from sublet.api.policy.schedule import pool_at
from sublet.controllers.framework.resources import Resources, thousandths


@dataclass(slots=True)
class GangDemand:
    """The dedicated workers of one placed task. No reservation promises particular nodes."""

    requests: Resources
    """The sum over all the workers."""
    needs_particular_nodes: bool
    running: bool = False
    owed_since: float | None = None


class ReservedWaits:
    def __init__(self, pools: list[Pool]) -> None:
        self.reserved: Resources = {}
        by_priority = sorted(pools, key=lambda pool: -pool.spec.priority)
        self._pools = [(pool, thousandths(pool.spec.worker.requests)) for pool in by_priority]
        self._specs = {pool.key: pool.spec for pool in pools}
        self._since = {pool.key: deque[float]() for pool in pools}
        self._were_running: Counter[str] = Counter()
        self.open_tasks: Counter[str] = Counter()
        self.running: Counter[str] = Counter()
        self.gangs: dict[str, GangDemand] = {}
        """The placed tasks by name. `open_tasks` and `running` leave these tasks and their workers out."""
        self.held: dict[str, list[Resources]] = {}
        """The nodes of each hold, by task. A held node counts whole against the reservation."""
        self.longest_s = 0.0

    def follow_schedules(self, time: float) -> float:
        """Take the pools' bounds at that Unix time, and return when they may next change."""
        scheduled = {pool.key: pool_at(pool.spec, time) for pool, _ in self._pools}
        self._specs = {key: spec for key, (spec, _) in scheduled.items()}
        return min((until for _, until in scheduled.values()), default=math.inf)

    def update(self, time: float) -> None:
        """A worker that becomes ready ends the oldest wait. A fall in demand ends the newest."""
        unused = {
            name: amount - sum(size.get(name, 0) * self.running[pool.key] for pool, size in self._pools)
            for name, amount in self.reserved.items()
        }
        gangs = [gang.requests for task, gang in self.gangs.items() if gang.running and task not in self.held]
        for taken in chain(gangs, *self.held.values()):
            unused = _subtract(unused, taken)
        for pool, size in self._pools:
            since = self._since[pool.key]
            running = self.running[pool.key]
            owed = max(0, min(_how_many_fit(unused, size), self._wanted(pool) - running))
            unused = _subtract(unused, size, owed)
            if since:
                self.longest_s = max(self.longest_s, time - since[0])
            for _ in range(min(len(since), running - self._were_running[pool.key])):
                since.popleft()
            while len(since) > owed:
                since.pop()
            since.extend([time] * (owed - len(since)))
            self._were_running[pool.key] = running
        for gang in self.gangs.values():
            if gang.owed_since is not None:
                self.longest_s = max(self.longest_s, time - gang.owed_since)
            if gang.running or gang.needs_particular_nodes or _how_many_fit(unused, gang.requests) < 1:
                gang.owed_since = None
            else:
                gang.owed_since = time if gang.owed_since is None else gang.owed_since
                unused = _subtract(unused, gang.requests)

    def _wanted(self, pool: Pool) -> int:
        spec = self._specs[pool.key]
        wanted = max(math.ceil(self.open_tasks[pool.key] / spec.tasks_for_a_worker), spec.min_replicas)
        return wanted if spec.max_replicas is None else min(wanted, spec.max_replicas)


def _how_many_fit(unused: Resources, size: Resources) -> int:
    return min((unused[name] // need for name, need in size.items() if need and name in unused), default=0)


def _subtract(unused: Resources, size: Resources, times: int = 1) -> Resources:
    return {name: amount - times * size.get(name, 0) for name, amount in unused.items()}
