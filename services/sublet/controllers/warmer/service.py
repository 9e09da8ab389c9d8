"""The warmer's controller, which turns Headrooms, nodes and rejected pods into the desired placeholders.

It stores nothing. When a Headroom has no nodes left to measure, the size is read back from its Deployment.
"""

from collections.abc import Iterator, Sequence

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Placeholders
from sublet.controllers.framework.controller import Input, Now, OperatorWarning, Output, Resync, Shard
from sublet.controllers.framework.messages.warmer import WarmerReport
from sublet.controllers.framework.store import Store
from sublet.controllers.warmer.pod_limits import PodLimitMonitor
from sublet.controllers.warmer.rejections import placeholders_for_rejections
from sublet.controllers.warmer.spare_nodes import SpareNodes

_WARNING_REASONS = ("NoNodeMatches", "UntoleratedTaint", "RequestsFitNoNode", "NoNodeCame")


class Warmer:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._cache = Cache()
        self._pod_limits = PodLimitMonitor(self._cache)
        self._spare_nodes: dict[str, SpareNodes] = {}
        self._for_rejections: dict[str, Placeholders] = {}
        self._reported: WarmerReport | None = None
        self._warned: set[tuple[str, str]] = set()

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        changes = self._cache.read(inputs)
        outputs: list[Output] = [*self._pod_limits.update(changes)]
        resync = any(isinstance(each, Resync) for each in inputs)
        due = self.next_deadline()
        is_due = due is not None and due <= now.watermark
        observed = changes.nodes or changes.placeholders or changes.placeholder_pods
        affects_spares = self._spare_nodes and (observed or self._pod_limits.changed)
        if not (resync or is_due or affects_spares or changes.policy or changes.rejections):
            return outputs
        if changes.policy:
            self._apply_policy(now)
        if changes.rejections:
            self._for_rejections = placeholders_for_rejections(self._cache)
        report = WarmerReport(dict(self._for_rejections))
        for name, spares in self._spare_nodes.items():
            spares.sizer.update(changes.nodes, self._cache.nodes, now)
            report.headroom_summaries[name] = spares.summary(self._pod_limits, now)
            if placeholders := spares.placeholders():
                report.placeholders[name] = placeholders
        if resync or report != self._reported:
            self._reported = report
            outputs += [*self._warnings(report), report]
        return outputs

    def next_deadline(self) -> float | None:
        return min((due for each in self._spare_nodes.values() for due in each.deadlines()), default=None)

    def _apply_policy(self, now: Now) -> None:
        before = self._spare_nodes
        self._spare_nodes = {}
        for headroom in self._cache.policy.headrooms:
            spares = before.get(headroom.name)
            if spares is None or not spares.has_same_size(headroom):
                # Explicit requests say nothing about a node's size, so they are not reused.
                reuse_size = spares is None or not spares.headroom.spec.requests
                spares = SpareNodes(headroom, self._cache, now, reuse_size=reuse_size)
            spares.headroom = headroom
            self._spare_nodes[headroom.name] = spares

    def _warnings(self, report: WarmerReport) -> Iterator[OperatorWarning]:
        problems = {
            (name, condition.reason): condition.message
            for name, summary in report.headroom_summaries.items()
            for condition in summary.findings
            if condition.reason in _WARNING_REASONS
        }
        for (name, reason), message in problems.items():
            if (name, reason) not in self._warned:
                yield OperatorWarning(reason, f"Headroom {name}: {message}")
        self._warned = set(problems)
