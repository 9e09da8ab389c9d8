"""Sets tracing up from the standard `OTEL_*` variables. Unless they ask for it, the SDK is not loaded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.metadata import version
from threading import Thread
from typing import TYPE_CHECKING

from sublet.runtime.telemetry.otlp import VariableError, exporter_named, otlp_exporter, variable

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import SpanProcessor

    from sublet.runtime.telemetry.spans import Spans

_LAST_EXPORT_S = 1

_spans: ContextVar[Callable[[str], Spans] | None] = ContextVar("spans", default=None)


def spans_of(service: str) -> Spans | None:
    """Return `None` while tracing is off."""
    of_service = _spans.get()
    return of_service(service) if of_service else None


@contextmanager
def tracing() -> Iterator[None]:
    """Trace the services that start inside the block. A thread exports the spans from a bounded queue."""
    try:
        processor = _processor()
    except ValueError as error:
        raise VariableError(f"An OTEL_* variable is not valid: {error}") from None
    if processor is None:
        yield
        return
    try:
        with spans_to(processor):
            yield
    finally:
        # The SDK would wait half a minute for a collector that hangs.
        last_export = Thread(target=processor.shutdown, name="last-export", daemon=True)
        last_export.start()
        last_export.join(_LAST_EXPORT_S)


@contextmanager
def spans_to(processor: SpanProcessor) -> Iterator[None]:
    token = _spans.set(cache(partial(_spans_for, processor)))
    try:
        yield
    finally:
        _spans.reset(token)


def _spans_for(processor: SpanProcessor, service: str) -> Spans:
    """A provider has one `service.name`, and a process can run many services."""
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    from sublet.runtime.telemetry.spans import Spans

    name = f"{variable('OTEL_SERVICE_NAME') or 'sublet'}-{service}"
    resource = Resource.create({"service.name": name, "service.version": version("sublet")})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(processor)
    return Spans(provider.get_tracer("sublet"))


def _processor() -> SpanProcessor | None:
    if (named := exporter_named("TRACES", "console")) == "none":
        return None

    from opentelemetry.sdk.trace import SpanLimits
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    SpanLimits()  # Check its variables now, or a bad one would fail a service that already leads.
    return BatchSpanProcessor(otlp_exporter("TRACES") if named == "otlp" else ConsoleSpanExporter())
