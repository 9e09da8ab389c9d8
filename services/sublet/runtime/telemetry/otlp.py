"""Reads the standard `OTEL_*` variables, and imports an OTLP exporter only if they ask for one."""

import os
from importlib import import_module
from typing import Any, Literal
from urllib.parse import urlsplit

Signal = Literal["TRACES", "METRICS"]

_EXPORTERS = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
}


class VariableError(Exception):
    """An `OTEL_*` variable has a value that cannot be used. The text names the variable."""


def exporter_named(signal: Signal, *others: str) -> str:
    """Return the exporter that the variables choose: `otlp`, `none`, or one of `others`."""
    if variable("OTEL_SDK_DISABLED").lower() == "true":
        return "none"
    name = f"OTEL_{signal}_EXPORTER"
    named = variable(name).lower() or ("otlp" if _setting(signal, "ENDPOINT")[1] else "none")
    if named not in ("otlp", *others, "none"):
        raise VariableError(f"{name} should be {', '.join(['otlp', *others])} or none, not {named!r}.")
    return named


def otlp_exporter(signal: Signal) -> Any:
    (module, kind), (name, protocol) = _EXPORTERS[signal], _setting(signal, "PROTOCOL")
    if protocol not in ("", "http/protobuf", "grpc"):
        raise VariableError(f"{name} should be http/protobuf or grpc, not {protocol!r}.")
    if protocol == "grpc":
        try:
            return getattr(import_module(f"opentelemetry.exporter.otlp.proto.grpc.{module}"), kind)()
        except ImportError:
            advice = "Install opentelemetry-exporter-otlp-proto-grpc, or use http/protobuf."
            raise VariableError(f"{name} is grpc, whose exporter is not installed. {advice}") from None
    name, endpoint = _setting(signal, "ENDPOINT")
    if endpoint and not ((url := urlsplit(endpoint)).scheme in ("http", "https") and url.hostname):
        raise VariableError(f"{name} must begin with http:// or https:// and name a host.")
    return getattr(import_module(f"opentelemetry.exporter.otlp.proto.http.{module}"), kind)()


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _setting(signal: Signal, name: str) -> tuple[str, str]:
    """Return the name and value of the signal's own variable if it is set, or else of the general one."""
    own = f"OTEL_EXPORTER_OTLP_{signal}_{name}"
    effective = own if variable(own) else f"OTEL_EXPORTER_OTLP_{name}"
    return effective, variable(effective)
