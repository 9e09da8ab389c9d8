"""Sizes a Headroom's placeholders, so that each fills one node.

The size is the Headroom's `requests`, or else what the smallest selected node has free beside its resident
pods (DaemonSet and static pods).
"""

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

_TEMPORARY_TAINTS = (*OWN_TAINTS, "node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler")


class PlaceholderSizer:
    def __init__(self, constraints: Constraints, requests: Mapping[str, float], last: Resources) -> None:
        self._constraints = constraints
        self._stated = {
            name: _round_for_kubernetes(name, amount)
            for name, amount in thousandths(requests).items()
            if amount
        }
        self.size = self._stated or last
        """The requests of one placeholder. They are empty while the size is unknown."""
        self.available: dict[str, Resources] = {}
        """By selected node, its allocatable less the requests of its resident pods."""
        self._tainted: dict[str, str] = {}
        self._measured: Resources = {}
        self._fits = True
        self.due: float | None = None
        """When a newly measured size replaces the current one."""

    def update(self, names: Iterable[str], nodes: Mapping[str, Node], now: Now) -> None:
        changed = False
        for name in names:
            before = self.available.pop(name, None)
            self._tainted.pop(name, None)
            if (node := nodes.get(name)) and selects(self._constraints.node_selector, node.labels):
                self._select(node)
            changed |= before != self.available.get(name)
        if changed and self._stated:
            self._fits = not self.available or any(
                _fits_in(free, self._stated) for free in self.available.values()
            )
        elif changed:
            self._measure(now.time)
        if self._measured and (not self.size or (self.due is not None and self.due <= now.watermark)):
            self.size = self._measured
            self.due = None

    def condition(self) -> HeadroomCondition:
        if not self.size:
            reason = "UntoleratedTaint" if self._tainted else "NoNodeMatches"
            outcome = "so a placeholder's size is unknown. Correct that, or state requests."
            return HeadroomCondition("Sized", False, reason, f"{self.why_no_nodes()}, {outcome}")
        if not self._fits:
            name, free = max(
                self.available.items(), key=lambda each: [each[1].get(name, 0) for name in self.size]
            )
            has = _format({resource: free.get(resource, 0) for resource in self.size})
            message = f"Its requests ({_format(self.size)}) fit no selected node: {name} has room for {has}."
            return HeadroomCondition("Sized", False, "RequestsFitNoNode", message)
        reason = "Stated" if self._stated else "Measured" if self.available else "Remembered"
        return HeadroomCondition("Sized", True, reason, f"A placeholder requests {_format(self.size)}.")

    def why_no_nodes(self) -> str:
        """Explain why no node can be measured."""
        if self._tainted:
            name, taint = min(self._tainted.items())
            return f"Node {name} is selected, but its taint {taint} is not among the tolerations"
        if self.available:
            return "No selected node has cores or memory to spare"
        labels = ",".join(f"{label}={value}" for label, value in self._constraints.node_selector.items())
        return f"The nodeSelector {labels} matches no node" if labels else "There is no node"

    def _select(self, node: Node) -> None:
        for taint in node.taints:
            if not (taint.key.startswith(_TEMPORARY_TAINTS) or self._constraints.tolerate([taint])):
                self._tainted[node.name] = taint.key
                return
        self.available[node.name] = {
            name: node.whole(name) - node.residents.get(name, 0) for name in node.allocatable
        }

    def _measure(self, time: float) -> None:
        cpu, memory = (
            min((free[name] for free in self.available.values() if free.get(name, 0) > 0), default=0)
            for name in ("cpu", "memory")
        )
        # Leave at most a quarter free, so that two placeholders never fit on a tiny node.
        memory = (memory - min(LEFT_FREE, memory // 4)) // MEBIBYTE * MEBIBYTE
        measured = {name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount}
        if measured != self._measured:
            wait_s = GROW_AFTER_S if _fits_in(measured, self.size) else SHRINK_AFTER_S
            self._measured = measured
            self.due = time + wait_s if measured not in ({}, self.size) else None


def _round_for_kubernetes(name: str, amount: int) -> int:
    return amount if name == "cpu" else -(-amount // ONE) * ONE


def _fits_in(free: Resources, requests: Resources) -> bool:
    return all(amount <= free.get(name, 0) for name, amount in requests.items())


def _format(amounts: Resources) -> str:
    return ", ".join(
        f"{name} {amount / MEBIBYTE:.0f}Mi" if name == "memory" else f"{name} {amount / ONE:.15g}"
        for name, amount in amounts.items()
    )
