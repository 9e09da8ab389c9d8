"""Offers a board's samples through OpenTelemetry: to Prometheus, and over OTLP."""

import asyncio
from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from threading import Thread
from typing import Self

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Histogram, Observation
from opentelemetry.sdk.metrics import MeterProvider, ObservableCounter, ObservableGauge
from opentelemetry.sdk.metrics.export import CardinalityLimits, MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry, generate_latest

from sublet.runtime.telemetry.board import Board
from sublet.runtime.telemetry.metrics import RECLAIM_BUCKETS_S, Metric
from sublet.runtime.telemetry.otlp import VariableError, otlp_exporter, variable

_LAST_EXPORT_S = 1
_PATIENCE_S = 10
_LIMITS: CardinalityLimits = {ObservableGauge: 10**6, ObservableCounter: 10**6}
"""The policy bounds the series. The SDK would merge those past 2,000."""


class Meter:
    """The SDK collects and exports on other threads, so a slow collector or scraper holds up no step."""

    def __init__(self, board: Board, *, otlp: bool) -> None:
        self._board, self._loop = board, asyncio.get_running_loop()
        self._registry, self._scraping = CollectorRegistry(), asyncio.Lock()
        self._unread: dict[Metric, list[Observation]] = {}
        readers: list[MetricReader] = [
            PrometheusMetricReader(
                scope_info_enabled=False, registry=self._registry, cardinality_limits=_LIMITS
            )
        ]
        try:
            if otlp:
                readers.append(
                    PeriodicExportingMetricReader(otlp_exporter("METRICS"), cardinality_limits=_LIMITS)
                )
        except ValueError as error:
            raise VariableError(f"An OTEL_* variable is not valid: {error}") from None
        name = variable("OTEL_SERVICE_NAME") or "sublet"
        resource = Resource.create({"service.name": name, "service.version": version("sublet")})
        self._provider = MeterProvider(readers, resource, shutdown_on_exit=False)
        self._make_instruments()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # The SDK would wait half a minute for a collector that hangs.
        last_export = Thread(target=self._provider.shutdown, daemon=True)
        last_export.start()
        await asyncio.to_thread(last_export.join, _LAST_EXPORT_S)

    async def scrape(self) -> bytes:
        """In Prometheus's text format."""
        # Two at once could each be handed the other's samples too.
        async with self._scraping:
            return await asyncio.to_thread(generate_latest, self._registry)

    def _make_instruments(self) -> None:
        meter, histograms = self._provider.get_meter("sublet"), dict[Metric, Histogram]()
        for metric in Metric:
            name, about = metric.title, (metric.unit, metric.description)
            if metric.kind == "histogram":
                histograms[metric] = meter.create_histogram(
                    name, *about, explicit_bucket_boundaries_advisory=RECLAIM_BUCKETS_S
                )
            elif metric.kind == "counter":
                meter.create_observable_counter(name, [partial(self._observe, metric)], *about)
            else:
                meter.create_observable_gauge(name, [partial(self._observe, metric)], *about)
        self._board.record = lambda sample: histograms[sample.metric].record(sample.value, sample.labels)

    def _observe(self, metric: Metric, _: CallbackOptions) -> Iterable[Observation]:
        """A collection asks for each metric once, so one look at the board serves all of it."""
        if metric not in self._unread:
            if not self._loop.is_running():
                return []
            self._unread = asyncio.run_coroutine_threadsafe(self._look(), self._loop).result(_PATIENCE_S)
        return self._unread.pop(metric)

    async def _look(self) -> dict[Metric, list[Observation]]:
        """On the event loop, where no step is half done."""
        observations: dict[Metric, list[Observation]] = {metric: [] for metric in Metric}
        for metric, value, labels in self._board.samples():
            observations[metric].append(Observation(value, labels))
        return observations
