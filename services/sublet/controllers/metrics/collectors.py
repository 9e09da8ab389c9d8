"""The collectors of the services that have metrics of their own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sublet.api.events import DeadLetter
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Emit, Input, Now, Output
from sublet.controllers.framework.messages.warmer import WarmerReport
from sublet.controllers.framework.tenant_lags import TenantLags
from sublet.controllers.ledger.service import Ledger
from sublet.controllers.metrics.catalog import Collector, Labels, Metric, Sample
from sublet.controllers.metrics.evictions import EvictionCounter, ReclaimTimer
from sublet.controllers.metrics.grids import grid_samples
from sublet.controllers.scaler.service import Scaler


class DeadLetterMetrics(Collector[Any]):
    _dead_letters = 0

    def on_step(self, inputs: Sequence[Input], outputs: Sequence[Output], now: Now) -> None:
        self._dead_letters += sum(isinstance(o, Emit) and isinstance(o.event, DeadLetter) for o in outputs)

    def samples(self, time: float) -> Iterator[Sample]:
        yield Sample(Metric.DEAD_LETTERS, self._dead_letters, self.labels)


class LedgerMetrics(DeadLetterMetrics):
    controller: Ledger

    def samples(self, time: float) -> Iterator[Sample]:
        yield from super().samples(time)
        yield Sample(Metric.LEDGER_FULLNESS, self.controller.budget.fullness, self.labels)
        for usage in self.controller.budget.usage():
            labels = {"tenant": usage.tenant}
            yield Sample(Metric.TASK_BYTES, usage.open_bytes, labels | {"state": "open"})
            yield Sample(Metric.TASK_BYTES, usage.ended_bytes, labels | {"state": "ended"})
            yield Sample(Metric.TASK_BYTES_LIMIT, usage.max_open_bytes, labels)


class WarmerMetrics(Collector[object]):
    _report = WarmerReport()

    def on_step(self, inputs: Sequence[Input], outputs: Sequence[Output], now: Now) -> None:
        self._report = next((o for o in reversed(outputs) if isinstance(o, WarmerReport)), self._report)

    def samples(self, time: float) -> Iterator[Sample]:
        for name, summary in self._report.headroom_summaries.items():
            yield Sample(Metric.WARM_NODES, summary.warm, {"headroom": name})
            yield Sample(Metric.WARM_WANTED, summary.wanted, {"headroom": name})


class ActuatorMetrics(Collector[Actuator]):
    def samples(self, time: float) -> Iterator[Sample]:
        yield Sample(Metric.WITHOUT_WEBHOOK, self.controller.pools_without_webhook(), self.labels)


class ScalerMetrics(Collector[Scaler]):
    """The scaler watches nearly every other service, so it also exports the metrics of the grids."""

    def __init__(self, controller: Scaler, labels: Labels, record: Callable[[Sample], None]) -> None:
        super().__init__(controller, labels, record)
        self._plan = Cache()
        """The scaler's own reports, as its watchers see them."""
        self._evictions = EvictionCounter(controller.cache)
        self._reclaims = ReclaimTimer(controller.cache, record)
        self._lags = TenantLags()

    def on_step(self, inputs: Sequence[Input], outputs: Sequence[Output], now: Now) -> None:
        changes, seats = self._plan.read(outputs), self._plan.seats
        self._lags.update(now)
        self._evictions.on_step(inputs, self._plan.departures, now.time)
        if changes.pool_summaries or changes.seats:
            new = [seats[key] for key, before in changes.seats.items() if before is None and key in seats]
            self._reclaims.on_plan(new, self.controller.claims(), now.time)

    def samples(self, time: float) -> Iterator[Sample]:
        yield from grid_samples(self.controller.cache, self._plan, time)
        yield from self._evictions.samples()
        for tenant, grid in self.controller.cache.policy.grid_of.items():
            lag = self._lags.by_tenant.get(tenant)
            labels = {"grid": grid.name, "tenant": tenant, "reason": lag.cause.reason if lag else "Current"}
            yield Sample(Metric.TENANT_LAG, lag.seconds if lag else 0, labels)
