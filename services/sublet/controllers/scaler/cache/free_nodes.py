"""The nodes that have room for some worker, or will have. Of many that are alike, a search sees only one."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping

from sublet.controllers.scaler.cache.model import NodeInfo, Scope
from sublet.controllers.scaler.sizes import Size, fits


class FreeNodeIndex:
    def __init__(self, smallest_worker: Size) -> None:
        self._smallest_worker = smallest_worker
        self._emptying: set[str] = set()
        self._steady: dict[str, Size] = {}
        """What is free on each node that no worker is leaving."""
        self._alike: dict[Size, list[str]] = {}
        """The same the other way round, in the order of their names."""

    def __bool__(self) -> bool:
        return bool(self._emptying or self._steady)

    def file(self, node: NodeInfo) -> None:
        self.drop(node.name)
        if node.departures:
            self._emptying.add(node.name)
        elif fits(self._smallest_worker, node.free):
            self._steady[node.name] = node.free
            insort(self._alike.setdefault(node.free, []), node.name)

    def drop(self, name: str) -> None:
        self._emptying.discard(name)
        if (free := self._steady.pop(name, None)) is not None:
            names = self._alike[free]
            del names[bisect_left(names, name)]
            if not names:
                del self._alike[free]

    def among(self, nodes: Mapping[str, NodeInfo], booked: Iterable[Scope]) -> Iterator[NodeInfo]:
        """In no order. Each that is left out has the same room as a cool one with an earlier name."""
        yield from (nodes[name] for name in self._emptying if name in nodes)
        for place in booked:
            if isinstance(place, NodeInfo) and place.name in self._steady and place.name in nodes:
                yield nodes[place.name]
        for names in self._alike.values():
            for node in filter(None, map(nodes.get, names)):
                yield node
                if not (node.hot or node.bookings):
                    break
