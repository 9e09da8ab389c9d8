"""An index of task keys in order of time, at a third of the size of an `OrderedDict`."""

from itertools import islice
from operator import gt
from typing import Any

INDEX_BYTES = 36
"""What a key costs in one more dictionary."""


class KeysByAge(dict[str, float]):
    """When each task was last seen, oldest first. To change a task's time, remove it and add it again."""

    __slots__ = ("_front",)

    def __init__(self) -> None:
        self._front: list[tuple[str, float]] = []

    def oldest(self) -> str | None:
        while self:
            while self._front:
                key, time = self._front[-1]
                if self.get(key) == time:
                    return key
                self._front.pop()
            # To find its first key, a dictionary skips every deleted one, so look ahead for several at once.
            self._front = list(islice(self.items(), 16 + len(self) // 256))[::-1]
        return None

    def sort(self) -> None:
        """Put the keys in order after a restore, which adds them as it finds them."""
        if any(map(gt, self.values(), islice(self.values(), 1, None))):
            # This runs on a thread. Unlike a built-in method, a lambda lets it give up the GIL.
            keys = sorted(self, key=lambda key: self[key])
            times = [self[key] for key in keys]
            self.clear()
            self.update((key, time) for key, time in zip(keys, times, strict=True))


def remove_key(index: dict[str, Any], key: str) -> None:
    """Delete a key. A dictionary that only shrinks never gives memory back, so rebuild one that is hollow."""
    del index[key]
    if index.__sizeof__() > 8 * INDEX_BYTES * (len(index) + 16):
        rest = index.copy()
        index.clear()
        index.update(rest)
