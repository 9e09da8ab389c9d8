"""The reserver's controller. It keeps a matcher for each `select` that some gang uses."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sublet.api.envelope import Envelope
from sublet.api.events import NodeMetric
from sublet.api.selection import Selection, compiled
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import Input, Now, Output, Resync, Shard, earliest
from sublet.controllers.framework.messages.gangs import ReserverReport
from sublet.controllers.framework.store import Store
from sublet.controllers.reserver.holds import HoldTracker
from sublet.controllers.reserver.matcher import NEVER_STALE, NodeMatcher
from sublet.controllers.reserver.metrics import MetricStore


class Reserver:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._cache = Cache()
        self._metrics = MetricStore(store)
        self._holds = HoldTracker(store, self._cache)
        self._gangs_by_select: Counter[str] = Counter()
        self._matchers: dict[str, NodeMatcher] = {}

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        changes = self._cache.read(inputs)
        report = ReserverReport()
        nodes = dict.fromkeys(changes.nodes)
        for each in inputs:
            if isinstance(each, Resync):
                report.full = True
            elif isinstance(each, Envelope) and isinstance(each.event, NodeMetric):
                self._metrics.add(each.event, each.time, now.time)
                nodes[each.event.node] = None
        if nodes or report.full:
            self._metrics.prune([*self._metrics.by_node] if report.full else nodes, self._cache.nodes)
        self._match(changes, nodes, now, report)
        outputs: list[Output] = [*self._holds.reconcile(changes, now, full=report.full)]
        report.grants = self._holds.grants.take_delta(full=report.full)
        return [*outputs, report] if report.full or report.matches or report.grants else outputs

    def next_deadline(self) -> float | None:
        expiries = (matcher.due for matcher in self._matchers.values() if matcher.due < NEVER_STALE)
        return earliest([self._holds.timers.next_due(), *expiries])

    def _match(self, changes: CacheChanges, nodes: Iterable[str], now: Now, report: ReserverReport) -> None:
        for select in self._count_selects(changes):
            if self._gangs_by_select[select] == 0:
                del self._gangs_by_select[select]
                if self._matchers.pop(select, None) is not None and not report.full:
                    report.matches[select] = None
            elif select not in self._matchers and isinstance(selection := compiled(select), Selection):
                self._matchers[select] = NodeMatcher(selection, self._cache.nodes, self._metrics.by_node)
                report.matches[select] = {}
        for select, matcher in self._matchers.items():
            is_new = select in report.matches
            changed = matcher.update(self._cache.nodes if is_new else nodes, now.time)
            if report.full:
                report.matches[select] = dict(matcher.matches)
            elif changed:
                report.matches[select] = changed

    def _count_selects(self, changes: CacheChanges) -> dict[str, None]:
        """Update the number of gangs that use each `select`, and return the selects that were touched."""
        selects: dict[str, None] = {}
        for task, old in changes.gangs.items():
            for gang, change in ((old, -1), (self._cache.gangs.get(task), 1)):
                if gang is not None and (select := gang.placement.select) is not None:
                    self._gangs_by_select[select] += change
                    selects[select] = None
        return selects
