"""How long ended tasks are remembered, so that a repeated event finds them and a result can be fetched."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from sublet.api import exact_json
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.ledger.task import Task

REMEMBER_S = 3600
MOST_ENDED = 2_000_000
MOST_DROPPED = 100_000
MOST_RESULT_BYTES = 2**30

_Label = tuple[str, bool]
"""A tenant, and whether its tasks were dropped."""


@dataclass(slots=True)
class _Shelf:
    sizes: OrderedDict[str, int] = field(default_factory=OrderedDict)
    """Of each task's result, oldest first."""
    result_bytes: int = 0


class Ended:
    """Each tenant has shelves of its own, so a flood pushes out only its own kind."""

    def __init__(self) -> None:
        self._by_age: OrderedDict[str, Task] = OrderedDict()
        self._shelves: dict[_Label, _Shelf] = {}
        self._grown: dict[_Label, None] = {}

    def __len__(self) -> int:
        return len(self._by_age)

    def add(self, key: str, task: Task) -> None:
        label, result = _label(key, task), task.ending.result if task.ending else None
        if (shelf := self._shelves.get(label)) is None:
            shelf = self._shelves[label] = _Shelf()
        size = shelf.sizes[key] = 0 if result is None else len(exact_json.dumps(result))
        shelf.result_bytes += size
        self._by_age[key], self._grown[label] = task, None

    def remove(self, key: str) -> None:
        label = _label(key, self._by_age.pop(key))
        shelf = self._shelves[label]
        shelf.result_bytes -= shelf.sizes.pop(key)
        if not shelf.sizes:
            del self._shelves[label]

    def surplus(self, time: float, most_old: int) -> Iterator[str]:
        """The tasks that are too old or too many. Each must be removed before the next is asked for."""
        for _ in range(min(most_old, len(self._by_age))):
            if self._by_age[key := next(iter(self._by_age))].heard + REMEMBER_S >= time:
                break
            yield key
        while self._grown:
            label, _ = self._grown.popitem()
            shelf, most = self._shelves.get(label), MOST_DROPPED if label[1] else MOST_ENDED
            while shelf and (len(shelf.sizes) > most or shelf.result_bytes > MOST_RESULT_BYTES):
                yield next(iter(shelf.sizes))


def _label(key: str, task: Task) -> _Label:
    """Anyone can make up tenants, so those share a shelf."""
    dropped = task.state == "dropped"
    made_up = dropped and task.ending is not None and task.ending.reason == "UnknownTenant"
    return "" if made_up else tenant_of(key), dropped
