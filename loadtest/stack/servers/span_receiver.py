"""A minimal OTLP/HTTP trace collector, on a thread of this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from loadtest.stack.process import LOOPBACK
from loadtest.stack.servers.http import threaded_http_stand_in


@dataclass(frozen=True)
class SpanReceiver:
    endpoint: str
    bodies: list[bytes]

    def spans(self) -> list[tuple[str, Span]]:
        """Return each span received so far, with its `service.name`."""
        return [
            (attribute.value.string_value, span)
            for body in list(self.bodies)
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for attribute in group.resource.attributes
            if attribute.key == "service.name"
            for scope in group.scope_spans
            for span in scope.spans
        ]


@contextmanager
def span_receiver() -> Iterator[SpanReceiver]:
    bodies: list[bytes] = []

    def receive(path: str, body: bytes) -> bytes:
        if path == "/v1/traces":
            bodies.append(body)
        return b""

    with threaded_http_stand_in(receive, "application/x-protobuf") as port:
        yield SpanReceiver(f"http://{LOOPBACK}:{port}", bodies)
