"""One pool's waiting tasks in order, at 24 bytes for each. A heap of tuples would take five times as much."""

from array import array
from bisect import bisect_left, bisect_right
from typing import NamedTuple

Place = tuple[int, int]
"""A task's rank and its number. The task with the lowest place runs first."""

_CHUNK_TASKS = 512


class _Chunk(NamedTuple):
    ranks: "array[int]"
    numbers: "array[int]"
    keys: list[str]

    def index_of(self, rank: int, number: int) -> int:
        first = bisect_left(self.ranks, rank)
        return bisect_left(self.numbers, number, first, bisect_right(self.ranks, rank, first))


class PoolQueue:
    """A sorted list in chunks, so that a change moves only a few entries."""

    def __init__(self) -> None:
        self._chunks = [_Chunk(array("q"), array("q"), [])]
        self._bounds: list[Place] = []
        """The lowest place that belongs in each chunk but the first."""
        self._highest: Place = (-(2**63), 0)

    def __len__(self) -> int:
        return sum(len(chunk.keys) for chunk in self._chunks)

    def first(self) -> str | None:
        keys = self._chunks[0].keys
        return keys[0] if keys else None

    def add(self, place: Place, key: str) -> None:
        if place > self._highest:
            self._highest = place
            ranks, numbers, keys = self._chunks[chunk_number := len(self._bounds)]
            ranks.append(place[0])
            numbers.append(place[1])
            keys.append(key)
        else:
            ranks, numbers, keys = chunk = self._chunks[chunk_number := bisect_right(self._bounds, place)]
            ranks.insert(index := chunk.index_of(*place), place[0])
            numbers.insert(index, place[1])
            keys.insert(index, key)
        if len(keys) == 2 * _CHUNK_TASKS:
            halves = (slice(_CHUNK_TASKS), slice(_CHUNK_TASKS, None))
            split = [_Chunk(ranks[half], numbers[half], keys[half]) for half in halves]
            self._chunks[chunk_number : chunk_number + 1] = split
            self._bounds.insert(chunk_number, (ranks[_CHUNK_TASKS], numbers[_CHUNK_TASKS]))

    def discard(self, place: Place, key: str) -> bool:
        """Return whether the task was there."""
        chunk = self._chunks[chunk_number := bisect_right(self._bounds, place)]
        index = chunk.index_of(*place)
        if is_there := index < len(chunk.keys) and chunk.keys[index] == key:
            self._delete(chunk_number, index)
        return is_there

    def pop(self) -> None:
        self._delete(0, 0)

    def _delete(self, chunk_number: int, index: int) -> None:
        ranks, numbers, keys = self._chunks[chunk_number]
        del ranks[index], numbers[index], keys[index]
        if not keys and self._bounds:
            del self._chunks[chunk_number], self._bounds[max(0, chunk_number - 1)]
