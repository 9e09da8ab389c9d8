"""The reserver's controller. It keeps a matcher for each `select` that some gang uses."""

from collections import Counter
from collections.abc import Sequence

from sublet.api.envelope import Envelope
from sublet.api.events import NodeMetric
from sublet.api.selection import Selection, compiled
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import AT_ONCE, Input, Now, Output, Resync, Shard, earliest
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.gangs import ReserverReport
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.work_budget import WorkBudget
from sublet.controllers.reserver.holds import HoldTracker
from sublet.controllers.reserver.matcher import NEVER_STALE, NodeMatcher
from sublet.controllers.reserver.metrics import MetricStore

EVALUATIONS_PER_STEP = 2000
"""One select on one node takes up to 20 µs."""
EVALUATIONS_AT_A_TIME = 250


class Reserver:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._cache = Cache()
        self._metrics = MetricStore(store)
        self._holds = HoldTracker(store, self._cache)
        self._selects_of: dict[str, Counter[str]] = {}
        """By tenant, how many gangs use each select, in the order in which the selects get their turns."""
        self._has_work_left = False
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
        if self._has_work_left:
            return AT_ONCE
        expiries = (matcher.due for matcher in self._matchers.values() if matcher.due < NEVER_STALE)
        return earliest([self._holds.timers.next_due(), *expiries])

    def _match(self, changes: CacheChanges, nodes: dict[str, None], now: Now, report: ReserverReport) -> None:
        for matcher in self._matchers.values() if nodes else ():
            matcher.enqueue(nodes)
        for select in self._count_selects(changes):
            if not any(select in selects for selects in self._selects_of.values()):
                if self._matchers.pop(select, None) is not None:
                    report.matches[select] = None
            elif select not in self._matchers and isinstance(selection := compiled(select), Selection):
                self._matchers[select] = NodeMatcher(selection, self._cache.nodes, self._metrics.by_node)
        budget = WorkBudget(EVALUATIONS_PER_STEP)
        for tenant in self._selects_of:
            self._take_turn(tenant, budget, now.time, report)
        self._has_work_left = bool(budget.deferred)
        if report.full:
            report.matches = {
                key: {**each.matches} for key, each in self._matchers.items() if each.is_complete
            }

    def _take_turn(self, tenant: str, budget: WorkBudget, time: float, report: ReserverReport) -> None:
        """Evaluate the tenant's selects. One that has finished a pass goes to the back of its queue."""
        selects = self._selects_of[tenant]
        for select in list(selects):
            while (matcher := self._matchers.get(select)) and matcher.has_work(time):
                if not budget.allows(tenant):
                    return
                was_complete = matcher.is_complete
                changed, count = matcher.evaluate(EVALUATIONS_AT_A_TIME, time)
                budget.spend(tenant, count)
                # The scaler would take a part of a new select's matches for all of them.
                if matcher.is_complete and not was_complete:
                    report.matches[select] = {**matcher.matches}
                elif was_complete and changed:
                    report.matches[select] = (report.matches.get(select) or {}) | changed
                if not matcher.is_in_pass:
                    selects[select] = selects.pop(select)

    def _count_selects(self, changes: CacheChanges) -> dict[str, None]:
        """Update the number of gangs that use each `select`, and return the selects that came or went."""
        touched: dict[str, None] = {}
        for task, old in changes.gangs.items():
            for gang, change in ((self._cache.gangs.get(task), 1), (old, -1)):
                if gang is None or (select := gang.placement.select) is None:
                    continue
                selects = self._selects_of.setdefault(tenant := tenant_of(task), Counter())
                if select not in selects or selects[select] + change == 0:
                    touched[select] = None
                selects[select] += change
                if not selects[select]:
                    del selects[select]
                if not selects:
                    del self._selects_of[tenant]
        return touched
