"""Ranks nodes by how scarce they are, so that workers which can run elsewhere fill the scarce ones last."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from sublet.controllers.framework.resources import Resources
from sublet.controllers.scaler.cache.model import FeasibleNodes, NodeInfo
from sublet.controllers.scaler.sizes import fits

Scarcity = tuple[int, int]
"""How many special resources a node has, and then how few nodes its most restricted pool can use, negated.

All the nodes that fit a worker have what it requests, so they differ only in what it does not request.
"""

_ORDINARY_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage", "attachable-volumes-")


@dataclass(frozen=True, slots=True)
class NodeClass:
    """What the nodes have in common that every pool ranks alike."""

    flavor: str | None = None
    special_resources: int = 0
    users: frozenset[FeasibleNodes] = frozenset()
    """The groups of pools whose workers can run on such a node."""


_UNCLASSIFIED = NodeClass()


class NodeClasses:
    def __init__(self, groups: Iterable[FeasibleNodes] = ()) -> None:
        self._sizes = {group: group.any_pool.size for group in groups}
        self._class_of: dict[str, NodeClass] = {}
        self._members = Counter[NodeClass]()
        self._shared: dict[NodeClass, NodeClass] = {}
        """Equal classes are one object, which makes them quick to compare."""
        self._usable_nodes = Counter[FeasibleNodes]()
        self._scarcity: dict[NodeClass, Scarcity] = {}

    def of(self, name: str) -> NodeClass:
        return self._class_of.get(name, _UNCLASSIFIED)

    def excludes(self, kind: NodeClass, group: FeasibleNodes) -> bool:
        """Whether these pools are known to have no use for any node of the class."""
        return group in self._sizes and group not in kind.users and kind is not _UNCLASSIFIED

    def scarcity(self, kind: NodeClass) -> Scarcity:
        if (known := self._scarcity.get(kind)) is None:
            fewest = min(map(self._usable_nodes.__getitem__, kind.users), default=len(self._class_of))
            known = self._scarcity[kind] = kind.special_resources, -fewest
        return known

    def update(self, node: NodeInfo, allocatable: Resources) -> None:
        name, old = node.name, self.of(node.name)
        users = [g for g, size in self._sizes.items() if name in g.suitable and fits(size, node.size)]
        special = [each for each, amount in allocatable.items() if amount and _is_special(each)]
        if (new := NodeClass(node.flavor, len(special), frozenset(users))) == old:
            return
        self._scarcity.clear()
        if self._class_of.pop(name, None):
            self._usable_nodes.subtract(old.users)
            self._members[old] -= 1
            if not self._members[old]:
                del self._members[old], self._shared[old]
        if new != _UNCLASSIFIED:
            self._class_of[name] = new = self._shared.setdefault(new, new)
            self._usable_nodes.update(new.users)
            self._members[new] += 1


def _is_special(resource: str) -> bool:
    """A flavored amount only repeats a plain one."""
    return "@" not in resource and not resource.startswith(_ORDINARY_RESOURCES)
