"""A real Jaeger that takes OTLP over HTTP and keeps traces in memory. Building it needs Go."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import yaml

from loadtest.stack.install import InstallError, installed
from loadtest.stack.process import LOOPBACK, Server, free_port, listens

_PROGRAM = "github.com/jaegertracing/jaeger/cmd/jaeger"
_VERSION = "v1.75.0"


@dataclass(frozen=True)
class Jaeger:
    otlp_port: int
    query_port: int

    @property
    def endpoint(self) -> str:
        return f"http://{LOOPBACK}:{self.otlp_port}"

    def spans(self, trace_id: str) -> list[dict[str, Any]]:
        """Return the spans that Jaeger has of a trace so far, each with its `service`."""
        connection = HTTPConnection(LOOPBACK, self.query_port, timeout=30)
        try:
            connection.request("GET", f"/api/traces/{trace_id}")
            traces = json.load(connection.getresponse())["data"] or []
        finally:
            connection.close()
        return [
            span | {"service": trace["processes"][span["processID"]]["serviceName"]}
            for trace in traces
            for span in trace["spans"]
        ]


@contextmanager
def jaeger(directory: Path) -> Iterator[Jaeger]:
    if shutil.which("go") is None:
        raise InstallError("Jaeger is built from source. Install Go, and try again.")
    program = installed("jaeger", [f"{_PROGRAM}@{_VERSION}"], _build) / "jaeger"
    running = Jaeger(free_port(), free_port())
    directory.mkdir(parents=True, exist_ok=True)
    (config := directory / "jaeger.yaml").write_text(yaml.safe_dump(_config(running)))
    with Server(
        "Jaeger",
        [program, f"--config={config}"],
        log=directory / "jaeger.log",
        ready=lambda: listens(running.otlp_port) and listens(running.query_port),
        # Otherwise Jaeger exports traces of its own queries, to a default port that may be someone else's.
        environment={"OTEL_TRACES_SAMPLER": "always_off"},
    ):
        yield running


def _build(directory: Path) -> None:
    for words in (("mod", "init", "stack"), ("get", "-tool", f"{_PROGRAM}@{_VERSION}"), ("build", _PROGRAM)):
        result = subprocess.run(["go", *words], cwd=directory, capture_output=True, text=True)
        if result.returncode:
            raise InstallError(result.stderr)


def _config(ports: Jaeger) -> dict[str, Any]:
    return {
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
        "extensions": {
            "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 10_000}}}},
            "jaeger_query": {
                "storage": {"traces": "memory"},
                "http": {"endpoint": f"{LOOPBACK}:{ports.query_port}"},
                "grpc": {"endpoint": f"{LOOPBACK}:{free_port()}"},
            },
        },
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": f"{LOOPBACK}:{ports.otlp_port}"}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
    }
