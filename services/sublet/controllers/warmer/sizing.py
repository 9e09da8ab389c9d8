"""How large a Headroom's placeholders are."""

from collections.abc import Iterable, Mapping

from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import OWN_TAINTS, Constraints, selects
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.messages.warmer import HeadroomCondition
from sublet.controllers.framework.resources import ONE, Resources, thousandths

MEBIBYTE = 2**20 * ONE
LEFT_FREE = 265 * MEBIBYTE
"""Nodes of one kind differ a little in their memory, and a node autoscaler only estimates it."""
SHRINK_AFTER_S = 10
GROW_AFTER_S = 300
"""A node looks larger than it is until its DaemonSets have come, and while one of them is replaced."""

_PASSING_TAINTS = (*OWN_TAINTS, "node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler")


class Sizing:
    def __init__(self, constraints: Constraints, requests: Mapping[str, float], last: Resources) -> None:
        self._constraints = constraints
        self._stated = {
            name: _storable(name, amount) for name, amount in thousandths(requests).items() if amount
        }
        self.size = self._stated or last
        """Empty while none is known."""
        self.rooms: dict[str, Resources] = {}
        """What each selected node has beside its residents."""
        self._tainted: dict[str, str] = {}
        self._measured: Resources = {}
        self._fits = True
        self.due: float | None = None

    def see(self, names: Iterable[str], nodes: Mapping[str, Node], now: Now) -> None:
        changed = False
        for name in names:
            before = self.rooms.pop(name, None)
            self._tainted.pop(name, None)
            if (node := nodes.get(name)) and selects(self._constraints.node_selector, node.labels):
                self._select(node)
            changed |= before != self.rooms.get(name)
        if changed and self._stated:
            self._fits = not self.rooms or any(_holds(room, self._stated) for room in self.rooms.values())
        elif changed:
            self._measure(now.time)
        if self._measured and (not self.size or (self.due is not None and self.due <= now.watermark)):
            self.size, self.due = self._measured, None

    def finding(self) -> HeadroomCondition:
        if not self.size:
            message = f"{self.lack()}, so a placeholder's size is unknown. Correct that, or state requests."
            return HeadroomCondition(
                "Sized", False, "UntoleratedTaint" if self._tainted else "NoNodeMatches", message
            )
        if not self._fits:
            name, room = max(
                self.rooms.items(), key=lambda each: [each[1].get(name, 0) for name in self.size]
            )
            has = _in_words({resource: room.get(resource, 0) for resource in self.size})
            message = (
                f"Its requests ({_in_words(self.size)}) fit no selected node: {name} has room for {has}."
            )
            return HeadroomCondition("Sized", False, "RequestsFitNoNode", message)
        reason = "Stated" if self._stated else "Measured" if self.rooms else "Remembered"
        return HeadroomCondition("Sized", True, reason, f"A placeholder requests {_in_words(self.size)}.")

    def lack(self) -> str:
        """Why there are no `rooms`."""
        if self._tainted:
            name, taint = min(self._tainted.items())
            return f"Node {name} is selected, but its taint {taint} is not among the tolerations"
        if self.rooms:
            return "No selected node has cores or memory to spare"
        labels = ",".join(f"{label}={value}" for label, value in self._constraints.node_selector.items())
        return f"The nodeSelector {labels} matches no node" if labels else "There is no node"

    def _select(self, node: Node) -> None:
        tolerations = self._constraints.tolerations
        for taint in node.taints:
            if not (taint.key.startswith(_PASSING_TAINTS) or any(t.tolerates(taint) for t in tolerations)):
                self._tainted[node.name] = taint.key
                return
        self.rooms[node.name] = {
            name: node.whole(name) - node.residents.get(name, 0) for name in node.allocatable
        }

    def _measure(self, time: float) -> None:
        cpu, memory = (
            min((room[name] for room in self.rooms.values() if room.get(name, 0) > 0), default=0)
            for name in ("cpu", "memory")
        )
        # Even on a tiny node, two must not fit.
        memory = (memory - min(LEFT_FREE, memory // 4)) // MEBIBYTE * MEBIBYTE
        measured = {name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount}
        if measured != self._measured:
            wait_s = GROW_AFTER_S if _holds(measured, self.size) else SHRINK_AFTER_S
            self._measured, self.due = measured, time + wait_s if measured not in ({}, self.size) else None


def _storable(name: str, amount: int) -> int:
    return amount if name == "cpu" else -(-amount // ONE) * ONE


def _holds(room: Resources, requests: Resources) -> bool:
    return all(amount <= room.get(name, 0) for name, amount in requests.items())


def _in_words(amounts: Resources) -> str:
    return ", ".join(
        f"{name} {amount / MEBIBYTE:.0f}Mi" if name == "memory" else f"{name} {amount / ONE:.15g}"
        for name, amount in amounts.items()
    )
