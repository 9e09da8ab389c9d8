"""One Headroom's spare nodes: the placeholders that it needs, and how many of them are warm."""

from collections.abc import Iterable

from sublet.api.policy import Headroom
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Node, Placeholders
from sublet.controllers.framework.constraints import Constraints, Toleration, selects
from sublet.controllers.framework.controller import Now, earliest
from sublet.controllers.framework.messages.observer import object_key
from sublet.controllers.framework.messages.warmer import HeadroomCondition, HeadroomSummary
from sublet.controllers.warmer.crowding import Crowding
from sublet.controllers.warmer.sizing import Sizing

PATIENCE_S = 900
"""After this long, Cluster Autoscaler too gives up on a node."""


class Spares:
    def __init__(self, headroom: Headroom, cache: Cache, now: Now, *, recall: bool) -> None:
        """With `recall`, it starts from the size of the placeholders that it already has."""
        self.headroom, self._cache = headroom, cache
        self._constraints = _constraints_of(headroom)
        seen = cache.placeholders.get(headroom.name)
        alike = recall and seen and selects(self._constraints.node_selector, dict(seen.node_selector))
        last = dict(seen.requests) if seen and alike else {}
        self._sizing = Sizing(self._constraints, headroom.spec.requests, last)
        self._short: tuple[int, float] | None = None
        """How many were warm, while that is too few, and when to say that no more are coming."""
        self._overdue = False
        self.see(cache.nodes, now)

    def suits(self, headroom: Headroom) -> bool:
        """Whether this version of the Headroom has placeholders of the same size."""
        same_requests = headroom.spec.requests == self.headroom.spec.requests
        return same_requests and _constraints_of(headroom) == self._constraints

    def see(self, nodes: Iterable[str], now: Now) -> None:
        self._sizing.see(nodes, self._cache.nodes, now)

    def next_due(self) -> float | None:
        times = (self._sizing.due, self._short[1] if self._short and not self._overdue else None)
        return earliest(times)

    def placeholders(self) -> Placeholders | None:
        """They are kept at zero replicas too, since nothing else remembers their size."""
        if not self._sizing.size:
            return None
        name, spec = self.headroom.name, self.headroom.spec
        verdict = self._cache.validations.get(object_key("Headroom", "", name))
        return Placeholders(
            name=name,
            replicas=spec.nodes,
            requests=tuple(sorted(self._sizing.size.items())),
            node_selector=tuple(sorted(spec.node_selector.items())),
            tolerations=self._constraints.tolerations,
            scheduler_name=None if spec.scheduler_name == "default-scheduler" else spec.scheduler_name,
            owner=verdict.uid if verdict else None,
        )

    def headroom_summaries(self, crowding: Crowding, now: Now) -> HeadroomSummary:
        wanted, sized = self.headroom.spec.nodes, self._sizing.finding()
        hosts = map(self._cache.nodes.get, self._hosts())
        warm = min(wanted, sum(node is not None and _is_open(node) for node in hosts))
        booting = wanted - warm if self._sizing.size else 0
        if not (booting and sized.holds):
            self._short = None
        elif self._short is None or self._short[0] != warm:
            self._short = warm, now.time + PATIENCE_S
        self._overdue = self._short is not None and self._short[1] <= now.watermark
        findings = (sized, self._finding(wanted, warm, sized), crowding.finding(self._sizing.rooms))
        return HeadroomSummary(wanted, warm, booting, self._sizing.size, findings)

    def _finding(self, wanted: int, warm: int, sized: HeadroomCondition) -> HeadroomCondition:
        tally = f"Spare nodes that are warm: {warm} of {wanted}."
        if warm == wanted:
            return HeadroomCondition("Warm", True, "Warm" if wanted else "NoneWanted", tally)
        if not sized.holds:
            return HeadroomCondition("Warm", False, sized.reason, sized.message)
        if not self._overdue:
            return HeadroomCondition("Warm", False, "Booting", tally)
        cause = "The node pool may be at its maximum" if self._sizing.rooms else self._sizing.lack()
        return HeadroomCondition(
            "Warm", False, "NoNodeCame", f"No spare node came in {PATIENCE_S // 60} minutes. {cause}."
        )

    def _hosts(self) -> list[str]:
        pods = self._cache.placeholder_pods.values()
        return [
            pod.node
            for pod in pods
            if pod.placeholder == self.headroom.name and pod.node and pod.killed_at is None
        ]


def _constraints_of(headroom: Headroom) -> Constraints:
    tolerations = tuple(
        Toleration(each.key, None if each.operator == "Exists" else each.value, each.effect)
        for each in headroom.spec.tolerations
    )
    return Constraints(headroom.spec.node_selector, tolerations=tolerations)


def _is_open(node: Node) -> bool:
    return not (node.full or node.cordoned) and node.down_since is None and node.lock is None
