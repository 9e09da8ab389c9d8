"""Plans one Headroom's placeholders, and counts its warm nodes: those that run one and accept pods."""

from collections.abc import Iterator

from sublet.api.policy import Headroom
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Placeholders
from sublet.controllers.framework.constraints import Constraints, Toleration, selects
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.messages.observer import object_key
from sublet.controllers.framework.messages.warmer import HeadroomCondition, HeadroomSummary
from sublet.controllers.warmer.pod_limits import PodLimitMonitor
from sublet.controllers.warmer.sizing import PlaceholderSizer

BOOT_TIMEOUT_S = 900
"""After this long, Cluster Autoscaler too gives up on a node."""


class SpareNodes:
    def __init__(self, headroom: Headroom, cache: Cache, now: Now, *, reuse_size: bool) -> None:
        """With `reuse_size`, start from the size of the placeholders that are already in the cluster."""
        self.headroom = headroom
        self._cache = cache
        self._constraints = _constraints_of(headroom)
        existing = cache.placeholders.get(headroom.name)
        last = {}
        if reuse_size and existing and selects(self._constraints.node_selector, dict(existing.node_selector)):
            last = dict(existing.requests)
        self.sizer = PlaceholderSizer(self._constraints, headroom.spec.requests, last)
        self._shortfall: tuple[int, float] | None = None
        """While too few nodes are warm: their number, and when to report that no more are coming."""
        self._overdue = False
        self.sizer.update(cache.nodes, cache.nodes, now)

    def has_same_size(self, headroom: Headroom) -> bool:
        """Whether this version of the Headroom has placeholders of the same size."""
        same_requests = headroom.spec.requests == self.headroom.spec.requests
        return same_requests and _constraints_of(headroom) == self._constraints

    def deadlines(self) -> Iterator[float]:
        if self.sizer.due is not None:
            yield self.sizer.due
        if self._shortfall and not self._overdue:
            yield self._shortfall[1]

    def placeholders(self) -> Placeholders | None:
        """The desired Deployment. It is kept at zero replicas too, since nothing else stores the size."""
        if not self.sizer.size:
            return None
        spec = self.headroom.spec
        validation = self._cache.validations.get(object_key("Headroom", "", self.headroom.name))
        return Placeholders(
            name=self.headroom.name,
            replicas=spec.nodes,
            requests=tuple(sorted(self.sizer.size.items())),
            node_selector=tuple(sorted(spec.node_selector.items())),
            tolerations=self._constraints.tolerations,
            scheduler_name=None if spec.scheduler_name == "default-scheduler" else spec.scheduler_name,
            owner=validation.uid if validation else None,
        )

    def summary(self, pod_limits: PodLimitMonitor, now: Now) -> HeadroomSummary:
        wanted = self.headroom.spec.nodes
        sized = self.sizer.condition()
        pods = (pod for pod in self._cache.placeholder_pods.values() if pod.placeholder == self.headroom.name)
        nodes = (self._cache.nodes.get(pod.node) for pod in pods if pod.node and pod.killed_at is None)
        warm = min(wanted, sum(node is not None and not node.why_closed for node in nodes))
        booting = wanted - warm if self.sizer.size else 0
        if not (booting and sized.holds):
            self._shortfall = None
        elif self._shortfall is None or self._shortfall[0] != warm:
            self._shortfall = warm, now.time + BOOT_TIMEOUT_S
        self._overdue = self._shortfall is not None and self._shortfall[1] <= now.watermark
        slots = pod_limits.condition(self.sizer.available)
        conditions = (sized, self._warm_condition(wanted, warm, sized), slots)
        return HeadroomSummary(wanted, warm, booting, self.sizer.size, conditions)

    def _warm_condition(self, wanted: int, warm: int, sized: HeadroomCondition) -> HeadroomCondition:
        tally = f"Spare nodes that are warm: {warm} of {wanted}."
        if warm == wanted:
            return HeadroomCondition("Warm", True, "Warm" if wanted else "NoneWanted", tally)
        if not sized.holds:
            return HeadroomCondition("Warm", False, sized.reason, sized.message)
        if not self._overdue:
            return HeadroomCondition("Warm", False, "Booting", tally)
        cause = "The node pool may be at its maximum" if self.sizer.available else self.sizer.why_no_nodes()
        message = f"No spare node came in {BOOT_TIMEOUT_S // 60} minutes. {cause}."
        return HeadroomCondition("Warm", False, "NoNodeCame", message)


def _constraints_of(headroom: Headroom) -> Constraints:
    tolerations = tuple(
        Toleration(each.key, None if each.operator == "Exists" else each.value, each.effect)
        for each in headroom.spec.tolerations
    )
    return Constraints(headroom.spec.node_selector, tolerations=tolerations)
