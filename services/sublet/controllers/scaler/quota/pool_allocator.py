"""Deals workers to the pools of one tenant: by priority, then evenly."""

from collections.abc import Sequence
from typing import NamedTuple

from sublet.controllers.scaler.sizes import Size, fits, how_many, minus, plus, times


class PoolRequest(NamedTuple):
    """One pool's."""

    size: Size
    priority: int
    minimum: int
    workers: int
    """What its tasks need."""


class PoolAllocator:
    """`kept` is room of its own that nobody else may use. Methods that take room return what is left."""

    def __init__(
        self, asks: Sequence[PoolRequest], counts: list[int], used: Size, bound: Size, kept: Size
    ) -> None:
        self.asks, self.counts, self.used = asks, counts, used
        self._bound, self.kept = bound, kept
        self._wanted = [ask.workers for ask in asks]
        self.round: list[int] = []
        """The pools whose turn it is."""
        self.step = used
        """One worker for each of them."""
        self.rounds = 0
        """How many times they can be dealt that before the turn passes to others, room permitting."""

    def copy(self) -> "PoolAllocator":
        hand = PoolAllocator(self.asks, self.counts.copy(), self.used, self._bound, self.kept)
        hand.round, hand.step, hand.rounds = self.round, self.step, self.rounds
        return hand

    def line_up(self, room: Size) -> bool:
        """Find whose turn it is. False if no pool that wants a worker can have one."""
        allowed, room = minus(self._bound, self.used), plus(room, self.kept)
        able = sorted(
            [
                (-ask.priority, self.counts[i], i)
                for i, ask in enumerate(self.asks)
                if self.counts[i] < self._wanted[i] and fits(ask.size, room) and fits(ask.size, allowed)
            ]
        )
        if not able:
            return False
        rank, count, first = able[0]
        self.round, self.step, until = [first], self.asks[first].size, self._wanted[first]
        for other_rank, other_count, i in able[1:]:
            if (other_rank, other_count) == (rank, count):
                self.round.append(i)
                self.step, until = plus(self.step, self.asks[i].size), min(until, self._wanted[i])
            elif other_rank == rank:
                until = min(until, other_count)
        self.rounds = min(until - count, how_many(self.step, allowed))
        return True

    def take_all(self, wanted: list[int], room: Size) -> Size:
        self._wanted = wanted
        while self.line_up(room):
            rounds = min(self.rounds, how_many(self.step, room))
            room = self.take_rounds(rounds, room) if rounds else self.take_one(room)
        return room

    def take_rounds(self, rounds: int, room: Size) -> Size:
        for i in self.round:
            self.counts[i] += rounds
        return self._take(times(self.step, rounds), room)

    def take_one(self, room: Size) -> Size:
        self.counts[self.round[0]] += 1
        return self._take(self.asks[self.round[0]].size, room)

    def _take(self, size: Size, room: Size) -> Size:
        self.used = plus(self.used, size)
        if any(self.kept):
            own = tuple(map(min, size, self.kept))
            self.kept, size = minus(self.kept, own), minus(size, own)
        return minus(room, size)
