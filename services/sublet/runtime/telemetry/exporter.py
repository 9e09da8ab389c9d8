"""Exports the registry's samples through OpenTelemetry, to Prometheus and over OTLP."""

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

from sublet.controllers.metrics.catalog import RECLAIM_BUCKETS_S, Metric
from sublet.runtime.telemetry.otlp import VariableError, otlp_exporter, variable
from sublet.runtime.telemetry.registry import MetricRegistry

_LAST_EXPORT_S = 1
_PATIENCE_S = 10
_LIMITS: CardinalityLimits = {ObservableGauge: 10**6, ObservableCounter: 10**6}
"""The policy already bounds the number of series. By default the SDK merges all past the first 2,000."""


class MetricExporter:
    """The SDK collects and exports on other threads, so a slow collector or scraper holds up no step."""

    def __init__(self, registry: MetricRegistry, *, otlp: bool) -> None:
        self._registry = registry
        self._loop = asyncio.get_running_loop()
        self._prometheus = CollectorRegistry()
        self._scraping = asyncio.Lock()
        self._unread: dict[Metric, list[Observation]] = {}
        readers: list[MetricReader] = [
            PrometheusMetricReader(
                scope_info_enabled=False, registry=self._prometheus, cardinality_limits=_LIMITS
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
        # Two concurrent scrapes could each get the other's samples too.
        async with self._scraping:
            return await asyncio.to_thread(generate_latest, self._prometheus)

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
        self._registry.record = lambda sample: histograms[sample.metric].record(sample.value, sample.labels)

    def _observe(self, metric: Metric, _: CallbackOptions) -> Iterable[Observation]:
        """A collection asks for each metric once, so one snapshot of the registry serves all its calls."""
        if metric not in self._unread:
            if not self._loop.is_running():
                return []
            self._unread = asyncio.run_coroutine_threadsafe(self._snapshot(), self._loop).result(_PATIENCE_S)
        return self._unread.pop(metric)

    async def _snapshot(self) -> dict[Metric, list[Observation]]:
        """This runs on the event loop, so it never sees a step half done."""
        observations: dict[Metric, list[Observation]] = {metric: [] for metric in Metric}
        for metric, value, labels in self._registry.samples():
            observations[metric].append(Observation(value, labels))
        return observations
