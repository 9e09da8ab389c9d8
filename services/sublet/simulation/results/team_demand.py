"""Keeps what one team runs and wants during a simulation, from which its waits are worked out."""

import math
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sublet.api.policy import Pool
from sublet.api.policy.flavors import counted_in
from sublet.api.policy.schedule import pool_at
from sublet.controllers.framework.resources import Resources, thousandths


@dataclass(slots=True)
class GangDemand:
    """The dedicated workers of one placed task. No reservation promises particular nodes."""

    pool: str
    workers: int
    needs_particular_nodes: bool
    running: bool = False
    flavor: str | None = None


@dataclass(slots=True)
class UnmetDemand:
    """Workers of a pool, or one whole gang, that are wanted and do not run."""

    pool: str
    task: str | None
    sizes: list[Resources]
    """What one of them would count as, in each flavor on which it can run."""
    count: int


class TeamDemand:
    def __init__(
        self, pools: list[Pool], flavors: Mapping[str, Sequence[str | None]], flavored: Collection[str]
    ) -> None:
        """`flavors` has those on which each pool can run. The `flavored` resources count by flavor."""
        self._pools = sorted(pools, key=lambda pool: -pool.spec.priority)
        self._specs = {pool.key: pool.spec for pool in pools}
        self._requests = {pool.key: thousandths(pool.spec.worker.requests) for pool in pools}
        self.flavored = flavored
        self._flavors = flavors
        self._pod_sets = {pool.key: Counter[str]() for pool in pools if pool.spec.selector}
        """By Pool with a selector, the open rows of each size. Such a pod set counts like a pool."""
        self._sizes = {key: [self.size_of(key, flavor) for flavor in flavors[key]] for key in self._specs}
        self.open_tasks: Counter[str] = Counter()
        self.running: dict[str, Counter[str | None]] = {pool.key: Counter() for pool in pools}
        """The workers by pool and flavor."""
        self._were_running: Counter[tuple[str, str | None]] = Counter()
        self.gangs: dict[str, GangDemand] = {}
        """The placed tasks by name. `open_tasks` and `running` leave these tasks and their workers out."""
        self.held: dict[str, list[Resources]] = {}
        """The nodes of each hold, by task. A held node counts whole against the reservation."""

    def follow_schedules(self, time: float) -> float:
        """Take the pools' bounds at that Unix time, and return when they may next change."""
        scheduled = {pool.key: pool_at(pool.spec, time) for pool in self._pools}
        self._specs = {key: spec for key, (spec, _) in scheduled.items()}
        return min((until for _, until in scheduled.values()), default=math.inf)

    def join_pod_set(self, pool: str, requests: Resources) -> str:
        key = f"{pool}#{sorted(requests.items())}"
        if key not in self._requests:
            self._requests[key], self.running[key] = requests, Counter()
            self._sizes[key] = [self.size_of(key, flavor) for flavor in self._flavors[pool]]
        self._pod_sets[pool][key] += 1
        return key

    def leave_pod_set(self, pool: str, key: str) -> None:
        self._pod_sets[pool][key] -= 1
        if not self._pod_sets[pool][key]:
            del self._pod_sets[pool][key], self._requests[key], self.running[key], self._sizes[key]

    def stop_pod(self, key: str, flavor: str | None) -> None:
        """A pod serves one row only, so another's start in the same instant still ends a wait."""
        self.running[key][flavor] -= 1
        self._were_running[key, flavor] = max(0, self._were_running[key, flavor] - 1)

    def size_of(self, pool: str, flavor: str | None) -> Resources:
        return counted_in(self._requests[pool], flavor, self.flavored)

    def in_use(self) -> Iterator[tuple[Resources, int]]:
        for pool, by_flavor in self.running.items():
            yield from ((self.size_of(pool, flavor), n) for flavor, n in by_flavor.items() if n)
        for task, gang in self.gangs.items():
            if gang.running and task not in self.held:
                yield self.size_of(gang.pool, gang.flavor), gang.workers

    def take_newly_running(self) -> Iterator[tuple[str, Resources, int]]:
        """Yield the pool, size and number of the workers that have been added since the last call."""
        for pool, by_flavor in self.running.items():
            for flavor, workers in by_flavor.items():
                if (added := workers - self._were_running[pool, flavor]) > 0:
                    yield pool, self.size_of(pool, flavor), added
                self._were_running[pool, flavor] = workers

    def unmet(self) -> Iterator[UnmetDemand]:
        for pool in self._pools:
            if pool.spec.selector:
                yield from self._unmet_pods(pool.key)
            elif (missing := self._wanted(key := pool.key) - self.running[key].total()) > 0:
                yield UnmetDemand(key, None, self._sizes[key], missing)
        for task, gang in self.gangs.items():
            if not gang.running and not gang.needs_particular_nodes:
                sizes = [
                    {name: n * gang.workers for name, n in each.items()} for each in self._sizes[gang.pool]
                ]
                yield UnmetDemand(gang.pool, task, sizes, 1)

    def _unmet_pods(self, pool: str) -> Iterator[UnmetDemand]:
        sets, most = self._pod_sets[pool], self._specs[pool].max_replicas
        room = sys.maxsize if most is None else most - sum(self.running[key].total() for key in sets)
        for key in sets:
            if (missing := min(room, self.open_tasks[key] - self.running[key].total())) > 0:
                room -= missing
                yield UnmetDemand(key, None, self._sizes[key], missing)

    def _wanted(self, pool: str) -> int:
        spec = self._specs[pool]
        wanted = max(math.ceil(self.open_tasks[pool] / spec.tasks_for_a_worker), spec.min_replicas)
        return wanted if spec.max_replicas is None else min(wanted, spec.max_replicas)
