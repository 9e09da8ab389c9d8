"""What the `OTEL_*` variables turn on, and what a collector can do to Sublet: nothing."""

import gc
import os
import socket
import subprocess
import sys
import threading
from subprocess import PIPE

import pytest
from opentelemetry.sdk.trace import ReadableSpan

from loadtest.stack.servers.span_receiver import span_receiver
from sublet.controllers.framework.controller import TaskSpan
from sublet.runtime.telemetry.otlp import VariableError
from sublet.runtime.telemetry.tracing import spans_of, tracing
from sublet.runtime.topics import Topics
from tests.repository import ROOT

TASK_SPAN = TaskSpan("run", f"00-{'1' * 32}-{'2' * 16}-01", 1, 2, "a", "t", "p", "w", 1, "succeeded")


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda **values: [monkeypatch.setenv(f"OTEL_{name}", value) for name, value in values.items()]


@pytest.fixture
def receiver():
    with span_receiver() as running:
        yield running


def note(service, *spells):
    spans_of(service).trace(spells, 1, 2, Topics().of_event)


def test_tracing_is_off_when_no_variable_names_an_endpoint_or_an_exporter(variables):
    variables(SERVICE_NAME="grid", EXPORTER_OTLP_PROTOCOL="grpc", EXPORTER_OTLP_ENDPOINT="")
    with tracing():
        assert spans_of("ledger") is None


@pytest.mark.parametrize("veto", [{"SDK_DISABLED": "TRUE"}, {"TRACES_EXPORTER": "none"}])
def test_it_can_be_turned_off_beside_an_endpoint(variables, receiver, veto):
    variables(EXPORTER_OTLP_ENDPOINT=receiver.endpoint, **veto)
    with tracing():
        assert spans_of("ledger") is None


@pytest.mark.parametrize(("variable", "path"), [("ENDPOINT", ""), ("TRACES_ENDPOINT", "/v1/traces")])
def test_each_service_exports_under_its_own_name_and_what_is_left_goes_at_the_end(
    variables, receiver, monkeypatch, variable, path
):
    monkeypatch.setattr("sublet.runtime.telemetry.tracing._LAST_EXPORT_S", 60)
    variables(SERVICE_NAME="grid", **{f"EXPORTER_OTLP_{variable}": receiver.endpoint + path})
    with tracing():
        note("ledger", TASK_SPAN)
        note("scaler", TASK_SPAN._replace(since=-1e11, until=1e11))

    assert [(name, span.name) for name, span in receiver.spans()] == [
        ("grid-ledger", "run"),
        ("grid-scaler", "run"),
    ]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"EXPORTER_OTLP_PROTOCOL": "grpc"}, "Install opentelemetry-exporter-otlp-proto-grpc"),
        ({"EXPORTER_OTLP_TRACES_PROTOCOL": "http/json"}, "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL should be"),
        ({"TRACES_EXPORTER": "zipkin"}, "OTEL_TRACES_EXPORTER should be"),
        ({"EXPORTER_OTLP_ENDPOINT": "no-scheme"}, "OTEL_EXPORTER_OTLP_ENDPOINT must begin with http"),
        ({"BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size"),
        ({"SPAN_LINK_COUNT_LIMIT": "many"}, "OTEL_SPAN_LINK_COUNT_LIMIT"),
    ],
)
def test_a_setting_that_cannot_work_is_named(variables, receiver, monkeypatch, values, complaint):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc.trace_exporter", None)
    variables(**{"EXPORTER_OTLP_ENDPOINT": receiver.endpoint} | values)
    with pytest.raises(VariableError, match=complaint), tracing():
        pass


def test_such_a_setting_ends_the_command_as_bad_input(variables):
    variables(TRACES_EXPORTER="zipkin")
    command = [sys.executable, "-m", "sublet.cli", "run", "--embedded", "--listen=127.0.0.1:0", "--", "true"]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 2
    assert result.stderr.endswith("OTEL_TRACES_EXPORTER should be otlp, console or none, not 'zipkin'.\n")


def flood():
    """In a process of its own, whose exporter ends with it."""
    with tracing():
        note("ledger", *[TASK_SPAN] * 10)
        input()
        note("ledger", *[TASK_SPAN] * 500)
        gc.collect()
        print(sum(type(each) is ReadableSpan for each in gc.get_objects()))
    print(*(thread.name for thread in threading.enumerate()))


def test_a_collector_that_never_answers_holds_up_neither_spans_nor_the_end_and_fills_no_memory(variables):
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({__file__!r})['flood']()"]
    with socket.create_server(("127.0.0.1", 0)) as collector:
        variables(
            EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.getsockname()[1]}",
            EXPORTER_OTLP_TIMEOUT="3600",
            BSP_MAX_QUEUE_SIZE="20",
            BSP_MAX_EXPORT_BATCH_SIZE="10",
        )
        with (
            subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, cwd=ROOT) as process,
            collector.accept()[0],
        ):
            spans_held, *threads_left = process.communicate("\n")[0].split()

    assert process.returncode == 0
    assert int(spans_held) == 10 + 20
    assert "last-export" in threads_left
