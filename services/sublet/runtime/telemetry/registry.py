"""Gathers the metrics of the leaders in this process: the runtime's own, and each service's collector's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.controller import Controller, Input, Now, Output
from sublet.controllers.metrics.catalog import Collector, Labels, Metric, Sample
from sublet.controllers.wiring import Service


@dataclass
class LeaderMetrics:
    collector: Collector[Any]
    watermark: float
    blocked_partitions: Callable[[], Mapping[Partition, float]]
    """Returns since when an open transaction has hidden records in each partition."""
    lag: int | None = None

    def on_step(self, inputs: Sequence[Input], outputs: Sequence[Output], now: Now) -> None:
        self.watermark = max(self.watermark, now.watermark)
        self.collector.on_step(inputs, outputs, now)

    def samples(self, time: float) -> Iterator[Sample]:
        yield Sample(Metric.STALENESS, max(0, time - self.watermark), self.collector.labels)
        if self.lag is not None:
            yield Sample(Metric.LAG, self.lag, self.collector.labels)
        for (topic, number), since in self.blocked_partitions().items():
            labels = {"topic": topic, "partition": str(number)}
            yield Sample(Metric.OPEN_TRANSACTION, max(0, time - since), labels)
        yield from self.collector.samples(time)


class MetricRegistry:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._leaders: dict[tuple[str, int], LeaderMetrics | None] = {}
        self._others: list[Callable[[], Iterable[Sample]]] = []
        self.gateway_samples: Callable[[], Iterable[Sample]] = tuple
        """A gateway in this process replaces this function."""
        self.record: Callable[[Sample], None] = lambda _: None
        """Takes one observation for a histogram. The exporter replaces this function."""

    @contextmanager
    def reporting(self, samples: Callable[[], Iterable[Sample]]) -> Iterator[None]:
        """Add further samples for the length of the block."""
        self._others.append(samples)
        try:
            yield
        finally:
            self._others.remove(samples)

    def add_service(self, service: str, shards: int) -> None:
        self._leaders.update(((service, shard), None) for shard in range(shards))

    @contextmanager
    def leading(
        self,
        service: Service,
        shard: int,
        controller: Controller,
        blocked_partitions: Callable[[], Mapping[Partition, float]],
    ) -> Iterator[LeaderMetrics]:
        key = service.name, shard
        collector = service.metrics(controller, _labels(*key), self.record)
        leader = self._leaders[key] = LeaderMetrics(collector, self._clock(), blocked_partitions)
        try:
            yield leader
        finally:
            # The next term may have begun while this one was handing over.
            if self._leaders[key] is leader:
                self._leaders[key] = None

    def samples(self) -> Iterator[Sample]:
        for samples in (self.gateway_samples, *self._others):
            yield from samples()
        for key, leader in self._leaders.items():
            yield Sample(Metric.LEADER, int(leader is not None), _labels(*key))
            if leader is not None:
                yield from leader.samples(self._clock())


def _labels(service: str, shard: int) -> Labels:
    return {"service": service, "shard": str(shard)}
