"""Exports metrics, traces and logs. Nothing here affects a decision.

Metrics: `monitoring` serves the probes and `/metrics`, `registry` gathers the samples of this process's
leaders, and `exporter` hands them to OpenTelemetry. Traces: `tracing` sets up the SDK, and `spans` builds the
spans. `otlp` reads the `OTEL_*` variables for both. The SDK is imported only when something uses it.
"""
