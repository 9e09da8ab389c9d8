"""Which nodes match one `select`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from sublet.api.selection import Selection
from sublet.api.selection_tokens import READINGS
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.resources import ONE
from sublet.controllers.reserver.readings import Gauges

FOR_EVER = 1e18
"""For a match that rests on no reading. JSON has no infinity."""

_NO_GAUGES = Gauges()


class Matcher:
    def __init__(self, selection: Selection, nodes: Mapping[str, Node], gauges: Mapping[str, Gauges]) -> None:
        self._selection, self._nodes, self._gauges = selection, nodes, gauges
        self._uses = list(selection.uses)
        self._maps = {f"node.{use.field}" for use in self._uses if use.key is not None}
        self._places = [(f"node.{use.field}", use.key) for use in self._uses]
        self.matches: dict[str, float] = {}
        self.due = math.inf
        """No match goes stale before this."""

    def review(self, names: Iterable[str], time: float) -> dict[str, float | None]:
        """Judge these nodes again, and those whose readings have gone stale. Return what has changed."""
        if expired := self.due <= time:
            names = [*names, *(name for name, until in self.matches.items() if until <= time)]
        verdicts: dict[tuple[Any, ...], bool] = {}
        changes: dict[str, float | None] = {}
        for name in names:
            until = self._judge(name, time, verdicts)
            if until is None:
                if self.matches.pop(name, None) is not None:
                    changes[name] = None
            elif until != self.matches.get(name):
                changes[name] = self.matches[name] = until
                self.due = min(self.due, until)
        if expired or not self.matches:
            self.due = min(self.matches.values(), default=math.inf)
        return changes

    def _judge(self, name: str, time: float, verdicts: dict[tuple[Any, ...], bool]) -> float | None:
        """Until when it matches, if it does. Nodes that look the same to the select share a verdict."""
        if (node := self._nodes.get(name)) is None:
            return None
        gauges, until = self._gauges.get(name, _NO_GAUGES), FOR_EVER
        seen: list[object] = []
        for field, key, probes in self._uses:
            if field not in READINGS:
                seen.append(_fact(node, field, key))
            elif (reading := getattr(gauges, field).get(key)) is None:
                seen.append(None)
            elif reading[1] > time:
                seen.append(reading[0])
                until = min(until, reading[1])
            elif probes:
                return None  # Or `!has(...)` would match a node just because its reading is stale.
            else:
                seen.append(None)
        if (verdict := verdicts.get(look := tuple(seen))) is None:
            verdict = verdicts[look] = self._selection.accepts(self._variables(look))
        return until if verdict else None

    def _variables(self, look: tuple[Any, ...]) -> dict[str, Any]:
        variables: dict[str, Any] = {variable: {} for variable in self._maps}
        for (variable, key), fact in zip(self._places, look, strict=True):
            if key is None:
                variables[variable] = fact if isinstance(fact, str) else dict(fact)
            elif fact is not None:
                variables[variable][key] = fact
        return variables


def _fact(node: Node, field: str, key: str | None) -> object:
    if field == "name":
        return node.name
    if field == "labels":
        return tuple(node.labels.items()) if key is None else node.labels.get(key)
    if key is None:
        return tuple((name, node.whole(name) / ONE) for name in node.allocatable | node.taken)
    return node.whole(key) / ONE if key in node.allocatable or key in node.taken else None
