"""Builds a service's spans from its controller's outputs. An output that is not sampled costs one flag test.

A span holds names, reasons and counts, and never a task's payload or result.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sublet.api.envelope import Cause, is_sampled
from sublet.api.events import Event
from sublet.controllers.framework.controller import Emit, Output, TaskSpan
from sublet.controllers.framework.messages.ledger import TaskEventBatch

TopicOf = Callable[[type[Event]], str]

_ATTRIBUTES = {
    *("tenant", "task", "pool", "worker", "node", "attempt", "state", "outcome"),
    *("replicas", "previous", "claimant", "tasks", "reason"),
}
"""The fields that become span attributes. `message` is left out, since it can quote a task's output."""
_FAILURES = ("failed", "oom", "refused", "expired")
_PROPAGATOR = TraceContextTextMapPropagator()


class _TracedStep(NamedTuple):
    began: float
    ended: float
    topic_of: TopicOf


class ServerSpan:
    """A request that the gateway is answering."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self.traceparent = _traceparent_of(span)

    def answered(self, status: int) -> None:
        self._span.set_attribute("http.response.status_code", status)
        if status >= 500:
            self._span.set_attribute("error.type", str(status))
            self._span.set_status(StatusCode.ERROR)


class Spans:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def trace(self, outputs: Sequence[Output], began: float, ended: float, topic_of: TopicOf) -> list[Output]:
        """Return one step's outputs, with each sampled cause pointing to the span that was made for it."""
        step = _TracedStep(began, ended, topic_of)
        return [self._traced(output, step) for output in outputs]

    @contextmanager
    def serving(self, traceparent: str, scheme: str, method: str, route: str) -> Iterator[ServerSpan]:
        attributes = {
            "http.request.method": method,
            "http.route": route,
            "url.path": route,
            "url.scheme": scheme,
        }
        span = self._tracer.start_span(
            f"{method} {route}", _context(traceparent), SpanKind.SERVER, attributes
        )
        try:
            yield ServerSpan(span)
        finally:
            span.end()

    def _traced(self, output: Output, step: _TracedStep) -> Output:
        if isinstance(output, TaskEventBatch):
            for index, (event, at, cause) in enumerate(output.events):
                if is_sampled(cause.traceparent):
                    output.events[index] = event, at, self._process(event, cause, step)
        elif isinstance(output, Emit):
            return self._create(output, step)
        elif isinstance(output, TaskSpan):
            self._task_span(output)
        return output

    def _process(self, event: Event, cause: Cause, step: _TracedStep) -> Cause:
        assert cause.traceparent
        span = self._message("process", SpanKind.CONSUMER, event, cause.traceparent, step)
        span.set_attribute("messaging.message.id", cause.id)
        span.end(_nanoseconds(step.ended))
        return Cause(cause.id, _traceparent_of(span))

    def _create(self, emit: Emit, step: _TracedStep) -> Emit:
        """An event whose cause is not sampled still shows in the trace of a sampled task that it affects."""
        traces = [each for each in (emit.cause.traceparent, *emit.linked_traces) if each]
        if (parent := next(filter(is_sampled, traces), None)) is None:
            return emit
        linked = traces if emit.linked_traces else ()
        span = self._message("create", SpanKind.PRODUCER, emit.event, parent, step, linked)
        span.end(_nanoseconds(step.ended))
        return emit._replace(cause=Cause(emit.cause.id, _traceparent_of(span)))

    def _message(
        self,
        operation: str,
        kind: SpanKind,
        event: Event,
        parent: str,
        step: _TracedStep,
        linked: Sequence[str] = (),
    ) -> Span:
        topic = step.topic_of(type(event))
        attributes = {
            "messaging.system": "kafka",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": topic,
            **_attributes(vars(event)),
        }
        links = [_link(each, is_parent=each == parent) for each in linked]
        return self._tracer.start_span(
            f"{operation} {topic}", _context(parent), kind, attributes, links, _nanoseconds(step.began)
        )

    def _task_span(self, task: TaskSpan) -> None:
        span = self._tracer.start_span(
            task.stage,
            _context(task.traceparent),
            attributes=_attributes(task._asdict()),
            start_time=_nanoseconds(task.since),
        )
        if task.outcome in _FAILURES:
            span.set_attribute("error.type", task.outcome)
            span.set_status(StatusCode.ERROR)
        span.end(_nanoseconds(task.until))


def _attributes(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        f"sublet.{name}": value for name, value in fields.items() if name in _ATTRIBUTES and value is not None
    }


def _link(traceparent: str, *, is_parent: bool) -> Link:
    """Jaeger forgets a span's parent if a link points to it, unless the link is marked as `child_of`."""
    context = get_current_span(_context(traceparent)).get_span_context()
    return Link(context, {"opentracing.ref_type": "child_of" if is_parent else "follows_from"})


def _context(traceparent: str) -> Context:
    return _PROPAGATOR.extract({"traceparent": traceparent})


def _traceparent_of(span: Span) -> str:
    context = span.get_span_context()
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


def _nanoseconds(time: float) -> int:
    """Producers date their own events, and one time that OTLP cannot hold would spoil a whole batch."""
    return min(max(round(time * 1e9), 0), 2**63 - 1)
