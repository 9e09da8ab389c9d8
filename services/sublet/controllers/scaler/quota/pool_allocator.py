"""Divides what one tenant gets among its pools: by priority, and evenly among pools of equal priority."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sublet.controllers.scaler.sizes import Size, fits, how_many, minus, plus, times


class PoolRequest(NamedTuple):
    size: Size
    priority: int
    minimum: int
    workers: int
    """How many workers the pool's tasks need."""


@dataclass(eq=False, slots=True)
class PoolAllocator:
    """Hands out workers in rounds. Each method that takes capacity from `free` returns what is left."""

    requests: Sequence[PoolRequest]
    counts: list[int]
    used: Size
    _limit: Size
    withheld: Size
    """Unused capacity that only this tenant may take, because of its lend limit."""
    round: Sequence[int] = ()
    """The pools whose turn it is."""
    step: Size = ()
    """The size of one round: one worker for each of those pools."""
    rounds: int = 0
    """How many rounds they can have before the turn passes to other pools, capacity permitting."""
    _wanted: list[int] | None = None

    def copy(self) -> "PoolAllocator":
        turn = self.round, self.step, self.rounds
        return PoolAllocator(self.requests, self.counts.copy(), self.used, self._limit, self.withheld, *turn)

    def find_round(self, free: Size) -> bool:
        """Find the pools whose turn it is. Return false if no pool that wants a worker can have one."""
        allowed, free = minus(self._limit, self.used), plus(free, self.withheld)
        wanted = self._wanted or [request.workers for request in self.requests]
        able = [
            (-request.priority, self.counts[i], i)
            for i, request in enumerate(self.requests)
            if self.counts[i] < wanted[i] and fits(request.size, free) and fits(request.size, allowed)
        ]
        if not able:
            return False
        (rank, count, first), *others = sorted(able)
        pools, step, until = [first], self.requests[first].size, wanted[first]
        for other_rank, other_count, i in others:
            if (other_rank, other_count) == (rank, count):
                pools.append(i)
                step = plus(step, self.requests[i].size)
                until = min(until, wanted[i])
            elif other_rank == rank:
                until = min(until, other_count)
        self.round = pools
        self.step = step
        self.rounds = min(until - count, how_many(step, allowed))
        return True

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
