"""An index of the nodes that have free capacity or will have. Of many equal nodes, a search sees only one."""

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
        self._by_free: dict[Size, list[str]] = {}
        """The same nodes, grouped by what is free on them and sorted by name."""

    def __bool__(self) -> bool:
        return bool(self._emptying or self._steady)

    def update(self, node: NodeInfo) -> None:
        self.drop(node.name)
        if node.departures:
            self._emptying.add(node.name)
        elif fits(self._smallest_worker, node.free):
            self._steady[node.name] = node.free
            insort(self._by_free.setdefault(node.free, []), node.name)

    def drop(self, name: str) -> None:
        self._emptying.discard(name)
        if (free := self._steady.pop(name, None)) is not None:
            names = self._by_free[free]
            del names[bisect_left(names, name)]
            if not names:
                del self._by_free[free]

    def among(self, nodes: Mapping[str, NodeInfo], booked: Iterable[Scope]) -> Iterator[NodeInfo]:
        """Yield nodes in no order. A node is left out only if an equal, cool node has an earlier name."""
        yield from (nodes[name] for name in self._emptying if name in nodes)
        for scope in booked:
            if isinstance(scope, NodeInfo) and scope.name in self._steady and scope.name in nodes:
                yield nodes[scope.name]
        for names in self._by_free.values():
            for node in filter(None, map(nodes.get, names)):
                yield node
                if not (node.hot or node.bookings):
                    break
