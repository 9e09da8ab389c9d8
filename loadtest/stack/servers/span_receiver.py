"""The receiving end of OTLP over HTTP, on a thread of this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from loadtest.stack.process import LOOPBACK


@dataclass(frozen=True)
class SpanReceiver:
    endpoint: str
    bodies: list[bytes]

    def spans(self) -> list[tuple[str, Span]]:
        """Each with its `service.name`."""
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

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                bodies.append(body)
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SpanReceiver(f"http://{LOOPBACK}:{server.server_port}", bodies)
        finally:
            server.shutdown()
