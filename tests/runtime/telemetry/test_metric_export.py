"""From the registry to a scraper and to a collector."""

import asyncio
import os
import socket
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from loadtest.stack.servers.http import http_stand_in
from sublet.controllers.metrics.catalog import Metric, Sample
from sublet.runtime.telemetry.monitoring import monitored
from tests.repository import ROOT


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


async def scrape(listener):
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/metrics"
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        families = text_string_to_metric_families(await response.text())
    return [(s.name, s.labels, s.value) for each in families for s in each.samples if s.name != "target_info"]


async def test_with_no_port_and_no_collector_nothing_is_kept():
    async with monitored(None) as (registry, _):
        assert registry is None


async def test_names_stay_text_and_series_that_the_registry_drops_go(listener):
    odd = {"pool": 'a"} 1\nsublet_leader{x="\\'}
    async with monitored(listener) as (registry, _):
        registry.samples = lambda: [Sample(Metric.WAITING, 3, odd), Sample(Metric.LOST_WORK, 0, odd)]
        first, second = await asyncio.gather(scrape(listener), scrape(listener))
        assert (
            first == second == [("sublet_tasks_waiting", odd, 3), ("sublet_lost_work_seconds_total", odd, 0)]
        )

        registry.samples = list
        assert await scrape(listener) == []


async def test_each_of_thousands_of_pools_has_its_series(listener):
    async with monitored(listener) as (registry, _):
        registry.samples = lambda: [Sample(Metric.WAITING, 1, {"pool": str(n)}) for n in range(2100)]
        assert len(await scrape(listener)) == 2100


async def test_a_collector_gets_the_metrics_and_while_it_hangs_scrapes_go_on(monkeypatch, listener):
    received, released = asyncio.Queue(), asyncio.Event()

    async def collect(request):
        received.put_nowait((request.path, ExportMetricsServiceRequest.FromString(await request.read())))
        await released.wait()
        return web.Response()

    async with http_stand_in(collect) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "50")
        async with monitored(listener) as (registry, _):
            registry.add_service("scaler", 1)
            path, export = await received.get()
            assert await scrape(listener) == [("sublet_leader", {"service": "scaler", "shard": "0"}, 0)]
            released.set()

    assert path == "/v1/metrics"
    assert "sublet.leader" in [m.name for s in export.resource_metrics[0].scope_metrics for m in s.metrics]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"OTEL_METRICS_EXPORTER": "statsd"}, "OTEL_METRICS_EXPORTER should be"),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "nowhere"}, "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT must"),
    ],
)
def test_a_wrong_variable_gives_one_line_and_status_2(variables, cause, listener):
    command = [
        sys.executable,
        "-m",
        "sublet.cli",
        "run",
        "scaler",
        f"--kafka=127.0.0.1:{listener.getsockname()[1]}",
    ]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)

    [line] = result.stderr.splitlines()
    assert (result.returncode, line[: len(cause)]) == (2, cause)


def test_the_manual_lists_every_metric():
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    for metric in Metric:
        suffix = "_seconds" * (metric.unit == "s") + "_total" * (metric.kind == "counter")
        assert f"`{metric.title.replace('.', '_')}{suffix}`" in manual
