"""Keeps the set of nodes that match one `select`, which is a CEL expression over labels and metrics."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

from sublet.api.selection import Selection
from sublet.api.selection_tokens import READINGS
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.resources import ONE
from sublet.controllers.reserver.metrics import StoredMetrics

NEVER_STALE = 1e18
"""The expiry of a match that depends on no reading. JSON has no infinity."""

_NO_METRICS = StoredMetrics()


class NodeMatcher:
    def __init__(
        self, selection: Selection, nodes: Mapping[str, Node], metrics: Mapping[str, StoredMetrics]
    ) -> None:
        self._selection = selection
        self._nodes = nodes
        self._metrics = metrics
        self._uses = list(selection.uses)
        self._maps = {f"node.{use.field}" for use in self._uses if use.key is not None}
        self._places = [(f"node.{use.field}", use.key) for use in self._uses]
        self.matches: dict[str, float] = {}
        """By matching node, when the oldest reading that the match depends on goes stale."""
        self.due = math.inf
        """No match goes stale before this."""
        self.is_complete = False
        """Whether every node has been evaluated once."""
        self._pass = deque(nodes)
        """The nodes that are left of the current pass."""
        self._changed: dict[str, None] = {}
        """The nodes for the next pass."""

    def enqueue(self, names: Mapping[str, None]) -> None:
        self._changed.update(names)

    def has_work(self, time: float) -> bool:
        return bool(self._pass or self._changed) or self.due <= time or not self.is_complete

    @property
    def is_in_pass(self) -> bool:
        return bool(self._pass)

    def evaluate(self, most: int, time: float) -> tuple[dict[str, float | None], int]:
        """Go on with the pass, or begin one. Return the changed matches, and how many nodes it has done."""
        if not self._pass:
            self._begin_pass(time)
        results: dict[tuple[Any, ...], bool] = {}
        changes: dict[str, float | None] = {}
        names = [self._pass.popleft() for _ in range(min(most, len(self._pass)))]
        for name in names:
            until = self._matches_until(name, time, results)
            if until is None:
                if self.matches.pop(name, None) is not None:
                    changes[name] = None
            elif until != self.matches.get(name):
                changes[name] = self.matches[name] = until
                self.due = min(self.due, until)
        if not self.matches:
            self.due = math.inf
        self.is_complete |= not self._pass
        return changes, len(names)

    def _begin_pass(self, time: float) -> None:
        """A pass has the nodes that have changed, and those whose readings have gone stale."""
        if self.due <= time:
            self._changed.update((name, None) for name, until in self.matches.items() if until <= time)
            self.due = min((until for until in self.matches.values() if until > time), default=math.inf)
        self._pass, self._changed = deque(self._changed), {}

    def _matches_until(self, name: str, time: float, results: dict[tuple[Any, ...], bool]) -> float | None:
        """When the node's match expires, if it matches. `results` caches the results by input values."""
        if (node := self._nodes.get(name)) is None:
            return None
        metrics = self._metrics.get(name, _NO_METRICS)
        until = NEVER_STALE
        found: list[object] = []
        for field, key, probes in self._uses:
            if field not in READINGS:
                found.append(_node_field(node, field, key))
            elif (reading := getattr(metrics, field).get(key)) and reading[1] > time:
                found.append(reading[0])
                until = min(until, reading[1])
            elif reading and probes:
                # Otherwise `!has(...)` would match a node just because its reading is stale.
                return None
            else:
                found.append(None)
        if (result := results.get(values := tuple(found))) is None:
            result = results[values] = self._selection.accepts(self._variables(values))
        return until if result else None

    def _variables(self, values: tuple[Any, ...]) -> dict[str, Any]:
        variables: dict[str, Any] = {variable: {} for variable in self._maps}
        for (variable, key), value in zip(self._places, values, strict=True):
            if key is None:
                variables[variable] = value if isinstance(value, str) else dict(value)
            elif value is not None:
                variables[variable][key] = value
        return variables


def _node_field(node: Node, field: str, key: str | None) -> object:
    if field == "name":
        return node.name
    if field == "labels":
        return tuple(node.labels.items()) if key is None else node.labels.get(key)
    if key is None:
        return tuple((name, node.whole(name) / ONE) for name in node.allocatable | node.taken)
    return node.whole(key) / ONE if key in node.allocatable or key in node.taken else None
