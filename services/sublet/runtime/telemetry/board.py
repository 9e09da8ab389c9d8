"""What the leaders in this process have to show. A step only leaves notes here, which a scrape works out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from sublet.api.events import DeadLetter
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Controller, Emit, Input, Now, Output
from sublet.controllers.framework.messages.warmer import HeadroomSummary, WarmerReport
from sublet.controllers.scaler.service import Scaler
from sublet.runtime.telemetry.figures import figures_of
from sublet.runtime.telemetry.losses import Losses
from sublet.runtime.telemetry.metrics import Labels, Metric, Sample
from sublet.runtime.telemetry.reclaims import Reclaims


class Dials:
    """Those of one leader, for one term."""

    def __init__(self, service: str, shard: int, began: float) -> None:
        self._service, self._labels = service, _labels(service, shard)
        self._heard = began
        self._dead_letters = 0
        self._headroom_summaries: dict[str, HeadroomSummary] = {}
        self.lag: int | None = None
        self.hidden_partitions: Callable[[], Mapping[Partition, float]] = dict
        """Those in which an open transaction hides records, each since when."""

    def on_step(self, inputs: Sequence[Input], outputs: Sequence[Output], now: Now) -> None:
        self._heard = max(self._heard, now.watermark)
        for each in outputs:
            if isinstance(each, WarmerReport):
                self._headroom_summaries = each.headroom_summaries
            elif isinstance(each, Emit) and isinstance(each.event, DeadLetter):
                self._dead_letters += 1

    def samples(self, time: float) -> Iterator[Sample]:
        yield Sample(Metric.STALENESS, max(0, time - self._heard), self._labels)
        if self.lag is not None:
            yield Sample(Metric.LAG, self.lag, self._labels)
        for (topic, number), since in self.hidden_partitions().items():
            labels = {"topic": topic, "partition": str(number)}
            yield Sample(Metric.OPEN_TRANSACTION, max(0, time - since), labels)
        if self._service == "intake":
            yield Sample(Metric.DEAD_LETTERS, self._dead_letters, self._labels)
        for name, headroom_summaries in self._headroom_summaries.items():
            yield Sample(Metric.WARM_NODES, headroom_summaries.warm, {"headroom": name})
            yield Sample(Metric.WARM_WANTED, headroom_summaries.wanted, {"headroom": name})


class _ScalerDials(Dials):
    """The scaler hears from nearly everyone, so it speaks for the grids."""

    def __init__(self, scaler: Scaler, began: float, record: Callable[[Sample], None]) -> None:
        super().__init__("scaler", 0, began)
        self._known, self._plan = scaler.cache, Cache()
        self._losses, self._reclaims = Losses(scaler.cache), Reclaims(scaler, record)

    def on_step(self, inputs: Sequence[Input], outputs: Sequence[Output], now: Now) -> None:
        super().on_step(inputs, outputs, now)
        changes = self._plan.read(outputs)
        self._losses.on_step(inputs, self._plan.departures, now.time)
        if changes.pool_summaries or changes.seats:
            seats = self._plan.seats
            new = [seats[key] for key, before in changes.seats.items() if before is None and key in seats]
            self._reclaims.on_plan(new, now.time)

    def samples(self, time: float) -> Iterator[Sample]:
        yield from super().samples(time)
        yield from figures_of(self._known, self._plan, time)
        yield from self._losses.samples()


class _ActuatorDials(Dials):
    def __init__(self, actuator: Actuator, began: float) -> None:
        super().__init__("actuator", 0, began)
        self._actuator = actuator

    def samples(self, time: float) -> Iterator[Sample]:
        yield from super().samples(time)
        yield Sample(Metric.WITHOUT_WEBHOOK, self._actuator.pools_without_webhook(), self._labels)


class Board:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._dials: dict[tuple[str, int], Dials | None] = {}
        self.record: Callable[[Sample], None] = lambda _: None
        """Takes a histogram's samples as they come."""

    def stand_for(self, service: str, shards: int) -> None:
        self._dials.update(((service, shard), None) for shard in range(shards))

    @contextmanager
    def leading(self, service: str, shard: int, core: Controller) -> Iterator[Dials]:
        time = self._clock()
        match core:
            case Scaler():
                dials: Dials = _ScalerDials(core, time, self.record)
            case Actuator():
                dials = _ActuatorDials(core, time)
            case _:
                dials = Dials(service, shard, time)
        self._dials[service, shard] = dials
        try:
            yield dials
        finally:
            # The next term may have begun while this one was handing over.
            if self._dials[service, shard] is dials:
                self._dials[service, shard] = None

    def samples(self) -> Iterator[Sample]:
        for (service, shard), dials in self._dials.items():
            yield Sample(Metric.LEADER, int(dials is not None), _labels(service, shard))
            if dials is not None:
                yield from dials.samples(self._clock())


def _labels(service: str, shard: int) -> Labels:
    return {"service": service, "shard": str(shard)}
