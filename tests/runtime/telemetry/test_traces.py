"""One trace from a producer's span to its task's end, with all services in the test's own loop."""

import asyncio
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from loadtest.stack.waiting import until
from sublet.client import Client
from sublet.controllers.framework.bus import Outgoing
from sublet.runtime.telemetry.tracing import spans_to
from tests.runtime.virtual_time import clock, in_virtual_time
from tests.runtime.world import GRACE_S, World
from tests.servers.gateway.system import running_system

PRODUCER = 0xB7AD


def traceparent(trace, span=PRODUCER, flags="01"):
    return f"00-{trace:032x}-{span:016x}-{flags}"


class Seen(InMemorySpanExporter):
    def tracing(self):
        return spans_to(SimpleSpanProcessor(self))

    def named(self, name):
        return [span for span in self.get_finished_spans() if span.name == name]

    def steps_of(self, trace):
        spans = [span for span in self.get_finished_spans() if span.context.trace_id == trace]
        return {(span.resource.attributes["service.name"], span.name) for span in spans}


@pytest.fixture
def seen():
    return Seen()


async def say(world, event, trace=None, **data):
    headers = [("traceparent", trace.encode())] if trace else []
    await world.bus.send([Outgoing(f"sublet.{event}", json.dumps(data).encode(), None, headers)])


async def start(world, trace):
    await say(world, "task-submitted", trace, tenant="a", task="t", payload="a secret")
    await world.until(lambda: world.workers("a"))
    await say(world, "task-started", tenant="a", task="t", worker=world.workers("a")[0])
    await asyncio.sleep(3)


def seconds(span):
    return (span.end_time - span.start_time) / 1e9


@in_virtual_time
async def test_a_task_of_an_external_queue_keeps_its_trace_over_a_crash_though_only_its_submission_has_one(
    seen,
):
    world = World(a=1)
    with seen.tracing():
        async with world.running():
            await start(world, traceparent(1))
            started_at = clock() - 3
        async with world.running():
            await asyncio.sleep(20)
            await say(world, "task-finished", tenant="a", task="t", outcome="failed")
            ran_s = clock() - started_at
            await world.until(lambda: seen.named("run"))

    assert seen.steps_of(1) == {
        ("sublet-intake", "process sublet.task-submitted"),
        ("sublet-ledger", "route"),
        ("sublet-scaler", "create sublet.replica-change"),
        ("sublet-observer", "create sublet.worker-changed"),
        ("sublet-ledger", "wait"),
        ("sublet-ledger", "run"),
    }
    [intake], [wait], [run] = map(seen.named, ("process sublet.task-submitted", "wait", "run"))
    others = [span for span in seen.get_finished_spans() if span is not intake]
    assert (intake.parent.span_id, intake.kind) == (PRODUCER, SpanKind.CONSUMER)
    assert intake.attributes["messaging.destination.name"] == "sublet.task-submitted"
    assert {span.parent.span_id for span in others} == {intake.context.span_id}
    assert (wait.end_time, seconds(run)) == (run.start_time, pytest.approx(ran_s, abs=0.01))
    assert (run.attributes["sublet.outcome"], run.status.status_code) == ("failed", StatusCode.ERROR)
    assert "secret" not in "".join(span.to_json() for span in seen.get_finished_spans())
    [change], [span] = await world.events("replica-change"), seen.named("create sublet.replica-change")
    assert change["traceparent"] == traceparent(1, span.context.span_id)


@in_virtual_time
async def test_a_start_that_is_read_before_the_submission_still_has_its_span(seen):
    world = World(a=1)
    with seen.tracing():
        async with world.running():
            for event, trace in [("started", None), ("submitted", traceparent(1)), ("finished", None)]:
                await say(world, f"task-{event}", trace, tenant="a", task="t", worker="w")
                await asyncio.sleep(3)

    [wait], [run] = seen.named("wait"), seen.named("run")
    assert (seconds(wait), run.attributes["sublet.worker"]) == (0, "w")


@pytest.mark.parametrize("trace", [None, traceparent(1, flags="00"), traceparent(1, flags="02")])
@in_virtual_time
async def test_what_is_not_sampled_has_no_spans_and_its_traceparent_is_passed_on(seen, trace):
    world = World(a=1)
    with seen.tracing():
        async with world.running():
            await start(world, trace)

    assert [event.get("traceparent") for event in await world.events("replica-change")] == [trace]
    assert not seen.get_finished_spans()


@in_virtual_time
async def test_the_sampler_can_drop_what_the_producer_has_sampled(seen, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    world = World(a=1)
    with seen.tracing():
        async with world.running():
            await start(world, traceparent(1))

    [change] = await world.events("replica-change")
    assert change["traceparent"].endswith("-00")
    assert not seen.get_finished_spans()


@pytest.mark.parametrize(("claim", "parent", "linked"), [(traceparent(2), 2, {1, 2}), (None, 1, {1})])
@in_virtual_time
async def test_an_eviction_links_victim_and_claimant(seen, claim, parent, linked):
    world = World(a=0, b=1)
    with seen.tracing():
        async with world.running():
            await start(world, traceparent(1))
            await say(world, "task-submitted", claim, tenant="b", task="claim")
            await world.until(lambda: world.workers("b") and seen.named("run"))

    [eviction], [run] = seen.named("create sublet.eviction"), seen.named("run")
    assert eviction.context.trace_id == parent
    assert {link.context.trace_id for link in eviction.links} == linked
    assert (eviction.attributes["sublet.claimant"], eviction.attributes["sublet.tasks"]) == ("b", ("t",))
    assert (run.context.trace_id, run.attributes["sublet.outcome"]) == (1, "interrupted")
    assert seconds(run) > GRACE_S


async def test_a_task_of_the_own_queue_is_in_the_trace_of_the_clients_current_span(seen, tmp_path):
    def submit(system):
        application = TracerProvider(shutdown_on_exit=False).get_tracer("application")
        with Client(**system.access()) as client, application.start_as_current_span("checkout") as span:
            client.submit("a", task="t", payload="a secret")
        return span.get_span_context()

    with seen.tracing():
        async with running_system(tmp_path) as system:
            producer = await asyncio.to_thread(submit, system)
            _, lease = await system.as_worker("claim", claim="c")
            await system.as_worker("finish", task="t", attempt=1, result="a secret")
            await until(lambda: seen.named("run"))

    [request] = seen.named("POST /v1/tasks")
    assert (request.parent.span_id, request.attributes["http.response.status_code"]) == (
        producer.span_id,
        200,
    )
    assert lease["traceparent"].startswith(traceparent(producer.trace_id, request.context.span_id, flags=""))
    assert seen.steps_of(producer.trace_id) == {
        ("sublet-gateway", "POST /v1/tasks"),
        *(("sublet-ledger", stage) for stage in ("route", "wait", "run")),
        *(
            ("sublet-ledger", f"create sublet.task-{n}")
            for n in ("submitted", "started", "finished", "ended")
        ),
    }
    assert "secret" not in "".join(span.to_json() for span in seen.get_finished_spans())


@pytest.mark.parametrize(("inherited", "sent"), [(traceparent(1), traceparent(1)), ("two\nlines", None)])
async def test_a_client_with_no_span_passes_on_the_trace_of_its_process(
    tmp_path, monkeypatch, inherited, sent
):
    monkeypatch.setenv("TRACEPARENT", inherited)
    async with running_system(tmp_path) as system:
        await system.client.submit("a", task="t")
        _, lease = await system.as_worker("claim", claim="c")

    assert lease.get("traceparent") == sent
