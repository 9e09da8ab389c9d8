"""Divides what one tenant gets among its pools: by priority, and evenly among pools of equal priority.

Where that does not come out even, the pool that has used least of late goes first. A Pool that can run on
several flavors, or has workers of several sizes, makes a request for each, and has one turn for them all. So
has a Pool with several pod sets, which `queue_order.py` puts in order.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sublet.controllers.scaler.quota.queue_order import QueueOrder, QueuePlace
from sublet.controllers.scaler.sizes import Size, fits, how_many, minus, plus, times


class FlavorPart(NamedTuple):
    """Marks one of the requests of a Pool, which are next to each other in the order that it prefers."""

    place: int
    parts: int
    running: int
    """The workers that have this flavor already. Only the rest of the Pool's demand may go to any flavor."""
    most: int
    continues: bool = False
    """Whether this request and the one before it are for one flavor, and differ only in size."""


class PoolRequest(NamedTuple):
    size: Size
    priority: int
    minimum: int
    workers: int
    """How many workers the pool's tasks need. This and `minimum` are those of the whole Pool."""
    recent: float = 0
    """How much the pool has used of late."""
    part: FlavorPart | None = None
    queue: QueuePlace | None = None
    """Set for a pod set whose Pool has others."""


_Turn = tuple[int, int, float, int, int]
"""A pool's negated priority, its workers so far, its recent use, its request, and how many more it wants."""


@dataclass(eq=False, slots=True)
class PoolAllocator:
    """Hands out workers in rounds. Each method that takes capacity from `free` returns what is left."""

    requests: Sequence[PoolRequest]
    counts: list[int]
    used: Size
    _limit: Size
    withheld: Size
    """Unused capacity that only this tenant may take, because of its lend limit."""
    excluded: frozenset[int] = frozenset()
    """The requests that are passed over."""
    round: Sequence[int] = ()
    """The pools whose turn it is."""
    step: Size = ()
    """The size of one round: one worker for each of those pools."""
    rounds: int = 0
    """How many rounds they can have before the turn passes to other pools, capacity permitting."""
    _wanted: list[int] | None = None

    def copy(self) -> "PoolAllocator":
        turn = self.excluded, self.round, self.step, self.rounds
        return PoolAllocator(self.requests, self.counts.copy(), self.used, self._limit, self.withheld, *turn)

    def wanted_sizes(self) -> frozenset[Size]:
        """All flavors count, or a Pool that won a tie could lose it once its worker has a flavor."""
        pools = [i - each.part.place if each.part else i for i, each in enumerate(self.requests)]
        lacking = {pool for i, pool in enumerate(pools) if self._lacking(i)[1] > 0}
        return frozenset(
            each.size
            for pool, each in zip(pools, self.requests, strict=True)
            if pool in lacking and (each.part is None or each.part.most)
        )

    def find_round(self, free: Size) -> bool:
        """Find the pools whose turn it is. Return false if no pool that wants a worker can have one."""
        allowed, free = minus(self._limit, self.used), plus(free, self.withheld)
        able: dict[int, _Turn] = {}
        has_queues = False
        for i, request in enumerate(self.requests):
            if i in self.excluded or not (fits(request.size, free) and fits(request.size, allowed)):
                continue
            count, lacking = self._lacking(i)
            pool = i - request.part.place if request.part else i
            if lacking > 0 and (
                pool not in able or (self._is_running(i) and not self._is_running(able[pool][3]))
            ):
                able[pool] = -request.priority, count, request.recent, i, lacking
                has_queues |= request.queue is not None
        if not able:
            return False
        if has_queues:
            self._keep_first_sets(able)
        (rank, count, _, first, rounds), *others = sorted(able.values())
        pools, step = [first], self.requests[first].size
        for other_rank, other_count, _, i, lacking in others:
            if (other_rank, other_count) == (rank, count):
                pools.append(i)
                step = plus(step, self.requests[i].size)
                rounds = min(rounds, lacking)
            elif other_rank == rank:
                rounds = min(rounds, other_count - count)
        self.round = pools
        self.step = step
        self.rounds = min(rounds, how_many(step, allowed))
        return True

    def _keep_first_sets(self, able: dict[int, _Turn]) -> None:
        """Of each Pool's pod sets, only the one with the next pod has a turn, which is the Pool's."""
        queues: defaultdict[str, list[tuple[QueueOrder, int, QueuePlace]]] = defaultdict(list)
        for key, (_, count, _, i, _) in able.items():
            if place := self.requests[i].queue:
                queues[place.pool].append((place.order(count), key, place))
        for name, sets in queues.items():
            (_, first, place), *others = sorted(sets)
            rank, count, recent, i, lacking = able[first]
            if others:
                lacking = min(lacking, place.in_a_row(count, others[0][0]))
            dealt = zip(self.counts, self.requests, strict=True)
            whole = sum([n for n, each in dealt if each.queue and each.queue.pool == name])
            able[first] = rank, whole, recent, i, lacking
            for _, key, _ in others:
                del able[key]

    def _lacking(self, i: int) -> tuple[int, int]:
        """How many workers the whole Pool has, and how many more it can get in a row by this request."""
        request, count = self.requests[i], self.counts[i]
        wanted = self._wanted[i] if self._wanted else request.workers
        if (part := request.part) is None:
            return count, wanted - count
        parts = slice(i - part.place, i - part.place + part.parts)
        counts = self.counts[parts]
        if count < part.running:
            return sum(counts), min(part.running - count, wanted - sum(counts))
        running = [each.part.running for each in self.requests[parts] if each.part]
        return sum(counts), min(part.most - count, wanted - sum(map(max, counts, running)))

    def _is_running(self, i: int) -> bool:
        part = self.requests[i].part
        return part is not None and self.counts[i] < part.running

    def take_all(self, wanted: list[int], free: Size) -> Size:
        self._wanted = wanted
        while self.find_round(free):
            rounds = min(self.rounds, how_many(self.step, free))
            free = self.take_rounds(rounds, free) if rounds else self.take_one(free)
        return free

    def take_rounds(self, rounds: int, free: Size) -> Size:
        for i in self.round:
            self.counts[i] += rounds
        return self._take(times(self.step, rounds), free)

    def take_one(self, free: Size) -> Size:
        self.counts[self.round[0]] += 1
        return self._take(self.requests[self.round[0]].size, free)

    def _take(self, size: Size, free: Size) -> Size:
        self.used = plus(self.used, size)
        if any(self.withheld):
            own = tuple(map(min, size, self.withheld))
            self.withheld = minus(self.withheld, own)
            size = minus(size, own)
        return minus(free, size)
