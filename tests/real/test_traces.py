"""A real Jaeger, and each service in a process of its own on Kafka and Kubernetes."""

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from loadtest.stack.rigs.installation import Layout
from loadtest.stack.servers.jaeger import jaeger

pytestmark = [pytest.mark.interop, pytest.mark.timeout(3600)]


@pytest.fixture
def collector(tmp_path, monkeypatch):
    with jaeger(tmp_path / "jaeger") as running:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", running.endpoint)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "200")
        yield running


def submit_in_a_span(application):
    provider = TracerProvider(resource=Resource({"service.name": application.tenant}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    with provider.get_tracer("application").start_as_current_span("checkout") as span:
        TraceContextTextMapPropagator().inject(attributes := {})
        application.submit(1, **attributes)
    return f"{span.get_span_context().trace_id:032x}"


def referred(span, kind, field):
    return {each[field] for each in span["references"] if each["refType"] == kind}


async def test_jaeger_shows_a_tasks_whole_trace_and_whom_it_evicted(rig_up, collector):
    async with rig_up(Layout({"borrower": 0, "owner": 1}, grace_s=1)) as rig:
        owner, prefix = rig.applications["owner"], rig.installation.name
        victim = submit_in_a_span(rig.applications["borrower"])
        await rig.until(
            "the victim runs", lambda: "wait" in {s["operationName"] for s in collector.spans(victim)}
        )
        claimant = submit_in_a_span(owner)

        def steps():
            return {(span["service"], span["operationName"]) for span in collector.spans(claimant)}

        await rig.until("the claimant runs", lambda: ("sublet-ledger", "wait") in steps())
        owner.finish(owner.running)
        whole = {
            ("owner", "checkout"),
            ("sublet-intake", f"process {prefix}.task-submitted"),
            ("sublet-ledger", "route"),
            ("sublet-preemptor", f"create {prefix}.notice"),
            ("sublet-preemptor", f"create {prefix}.eviction"),
            ("sublet-scaler", f"create {prefix}.replica-change"),
            ("sublet-observer", f"create {prefix}.worker-changed"),
            ("sublet-ledger", "wait"),
            ("sublet-ledger", "run"),
        }
        await rig.until("the trace is whole", lambda: steps() >= whole)

    spans = {span["spanID"]: span for span in collector.spans(claimant)}
    roots = [
        s["operationName"] for s in spans.values() if not referred(s, "CHILD_OF", "spanID") & spans.keys()
    ]
    [eviction] = (span for span in spans.values() if span["operationName"].endswith(".eviction"))
    assert roots == ["checkout"]
    assert victim in referred(eviction, "FOLLOWS_FROM", "traceID")
    assert rig.recorder.events["eviction"][0]["traceparent"].split("-")[1:3] == [claimant, eviction["spanID"]]
