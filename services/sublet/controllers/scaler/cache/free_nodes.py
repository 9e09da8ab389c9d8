"""An index of the nodes that have free capacity or will have. Of many equal nodes, a search sees only one."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from sublet.controllers.framework.resources import Resources
from sublet.controllers.scaler.cache.model import FeasibleNodes, NodeInfo, PoolInfo, Scope
from sublet.controllers.scaler.cache.scarcity import NodeClass, NodeClasses, Scarcity
from sublet.controllers.scaler.sizes import Size, fits

NodeRank = tuple[int, Scarcity]
"""The place of a node's flavor in a pool's order, and then its scarcity. Lower ranks are filled first."""


@dataclass(slots=True)
class _FreeNodes:
    """The indexed nodes of one class."""

    example: NodeInfo
    """Any node that has the flavor of the class."""
    emptying: set[str] = field(default_factory=set)
    by_free: dict[Size, list[str]] = field(default_factory=dict)
    """The nodes that no worker is leaving, grouped by what is free on them and sorted by name."""


class FreeNodeIndex:
    def __init__(self, smallest_worker: Size) -> None:
        self._smallest_worker = smallest_worker
        self._classes = NodeClasses()
        self._by_class: dict[NodeClass, _FreeNodes] = {}
        self._entries: dict[str, tuple[NodeClass, Size | None]] = {}
        """Where each node is filed: its class, and what is free on it unless a worker is leaving it."""

    def __bool__(self) -> bool:
        return bool(self._entries)

    def set_smallest(self, smallest_worker: Size, nodes: Iterable[NodeInfo]) -> None:
        if smallest_worker != self._smallest_worker:
            self._smallest_worker = smallest_worker
            for node in nodes:
                self.update(node)

    def rank_for(self, groups: Iterable[FeasibleNodes]) -> None:
        """Name the groups of pools that compete for the nodes. Call this before any node is classified."""
        self._classes = NodeClasses(groups)

    def classify(self, node: NodeInfo, allocatable: Resources) -> None:
        """Call this when the node's size, or the pools that it suits, may have changed."""
        self._classes.update(node, allocatable)
        self.update(node)

    def rank(self, pool: PoolInfo, node: NodeInfo) -> NodeRank:
        return pool.flavor_rank(node), self._classes.scarcity(self._classes.of(node.name))

    def update(self, node: NodeInfo) -> None:
        self.drop(name := node.name)
        if not (node.departures or fits(self._smallest_worker, node.free)):
            return
        kind = self._classes.of(name)
        if (filed := self._by_class.get(kind)) is None:
            filed = self._by_class[kind] = _FreeNodes(node)
        if node.departures:
            filed.emptying.add(name)
        else:
            insort(filed.by_free.setdefault(node.free, []), name)
        self._entries[name] = kind, None if node.departures else node.free

    def drop(self, name: str) -> None:
        if (entry := self._entries.pop(name, None)) is None:
            return
        kind, free = entry
        filed = self._by_class[kind]
        if free is None:
            filed.emptying.remove(name)
        else:
            names = filed.by_free[free]
            del names[bisect_left(names, name)]
            if not names:
                del filed.by_free[free]
        if not (filed.emptying or filed.by_free):
            del self._by_class[kind]

    def classes_for(self, pool: PoolInfo, below: NodeRank | None) -> list[NodeClass]:
        """The classes with free nodes that the pool may be able to use, and that it ranks below this."""
        classes = self._classes
        return [
            kind
            for kind, filed in self._by_class.items()
            if not classes.excludes(kind, pool.nodes)
            if below is None or (pool.flavor_rank(filed.example), classes.scarcity(kind)) < below
        ]

    def among(
        self, nodes: Mapping[str, NodeInfo], booked: Iterable[Scope], classes: list[NodeClass] | None = None
    ) -> Iterator[NodeInfo]:
        """Yield nodes in no order. A node is left out only if an equal, cool node has an earlier name."""
        filed = self._by_class if classes is None else {kind: self._by_class[kind] for kind in classes}
        for scope in booked:
            if isinstance(scope, NodeInfo) and scope.name in nodes and scope.name in self._entries:
                kind, free = self._entries[scope.name]
                if free is not None and kind in filed:
                    yield nodes[scope.name]
        for each in filed.values():
            yield from (nodes[name] for name in each.emptying if name in nodes)
            for names in each.by_free.values():
                for node in filter(None, map(nodes.get, names)):
                    yield node
                    if not (node.hot or node.bookings):
                        break
