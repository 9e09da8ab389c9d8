"""Prometheus and Kafka's consumer group tool, on one installation whose services run apart."""

import asyncio
import json
import re
import subprocess
from contextlib import contextmanager
from functools import partial

import aiohttp
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer as ServedApp
from aiokafka import AIOKafkaProducer

from loadtest.stack.documents import document
from loadtest.stack.process import LOOPBACK, free_port
from loadtest.stack.rigs.installation import SERVICES, Layout, installed
from loadtest.stack.rigs.rig import running_rig
from loadtest.stack.servers.java import java
from loadtest.stack.servers.prometheus import prometheus
from loadtest.stack.waiting import PATIENCE_S, until
from tests.repository import ROOT

MONITORING = ROOT / "k8s/monitoring"
PROCESSES = [("intake", "ledger"), ("scaler",), ("observer", "actuator"), SERVICES[4:8]]


class WithHeadroom(Layout):
    def tenants_and_pools(self, namespace):
        yield from super().tenants_and_pools(namespace)
        yield document("Headroom", "spare", nodes=0, nodeSelector={"installation": namespace})


@contextmanager
def installed_with_ports(ports, *arguments):
    with installed(*arguments) as installation:
        for (service, *_), port in zip(PROCESSES, ports, strict=True):
            installation.processes[service].environment = {"SUBLET_HEALTH": f"{LOOPBACK}:{port}"}
        yield installation


def alerts():
    [group] = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def panels():
    """Each query as Grafana sends it when all grids and tenants are chosen."""
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    return [
        re.sub(r"\$\w+", ".*", each["expr"]) for panel in dashboard["panels"] for each in panel["targets"]
    ]


async def ask(url, expression):
    async with aiohttp.request("GET", f"{url}/api/v1/query", params={"query": expression}) as response:
        answer = await response.json()
    assert answer["status"] == "success", (expression, answer)
    return [float(each["value"][1]) for each in answer["data"]["result"]]


def lags(kafka, prefix):
    """By service and topic, for the partitions that have an offset."""
    tool = java("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand")
    groups = [f"--group={prefix}.leaders.{service}" for service in SERVICES]
    command = [*tool, f"--bootstrap-server={kafka.bootstrap}", "--timeout=60000", "--describe", *groups]
    table = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE_S).stdout
    found = {}
    row = rf"^{prefix}\.leaders\.(\S+) +{prefix}\.(\S+) +\d+ +\d+ +\d+ +(\d+) "
    for service, topic, lag in re.findall(row, table, re.MULTILINE):
        found.setdefault(service, {}).setdefault(topic, []).append(int(lag))
    return found


async def test_prometheus_has_all_that_is_named_and_kafkas_tool_shows_lag(kafka, control_plane, tmp_path):
    ports = [free_port() for _ in PROCESSES]
    layout = WithHeadroom({"app-a": 2, "app-b": 2}, grace_s=1, processes=PROCESSES)
    with prometheus(tmp_path, ports, [MONITORING / "alerts.yaml"]) as url:

        async def until_is(expression, value):
            async def matches():
                return await ask(url, expression) == [value]

            await until(matches, every_s=0.2, explain=lambda: f"{expression} is not {value}.")

        install = partial(installed_with_ports, ports)
        async with running_rig(kafka, control_plane, layout, tmp_path / "sublet", install) as rig:
            a, b = rig.applications.values()
            await until_is("sum(sublet_evictions_total)", 0)
            a.submit(4)
            await until_is('sublet_tasks_running{tenant="app-a"}', 4)
            await until_is('sublet_room_borrowed{tenant="app-a", resource="cpu"}', 2)

            b.submit(1)
            await until_is('sublet_evictions_total{reason="Reclaim"}', 1)
            await until_is("sublet_reclaim_duration_seconds_count", 1)
            await until_is('sublet_lost_work_seconds_total{tenant="app-a"} > bool 1', 1)
            await until_is("count(count by (instance) (sublet_leader == 1))", len(PROCESSES))

            names = {
                name for each in [*alerts().values(), *panels()] for name in re.findall(r"sublet_\w+", each)
            }
            # This series exists only while a source fails, which test_sources.py checks.
            names.remove("sublet_source_failing")
            # One series exists only while a transaction is open.
            producer = AIOKafkaProducer(
                bootstrap_servers=kafka.bootstrap, transactional_id=rig.installation.name
            )
            async with producer, producer.transaction():
                await producer.send_and_wait(
                    rig.topics.topic("task-finished"), b'{"task": "t", "tenant": "app-a"}'
                )
                for expression in [*names, *panels()]:
                    await until(partial(ask, url, expression), every_s=0.2, explain=partial(str, expression))
            answers = {name: await ask(url, expression) for name, expression in alerts().items()}
            assert answers["SubletServiceMissing"] == answers["SubletDeadLetters"] == []
            assert answers["SubletTenantLagging"] == []

            look = partial(asyncio.to_thread, lags, kafka, rig.installation.name)

            async def has_caught_up():
                found = await look()
                return found.keys() == set(SERVICES) and found["intake"]["task-submitted"] == [0] * 3

            await until(has_caught_up)
            await asyncio.to_thread(rig.installation.processes["intake"].stop)
            b.submit(3)
            await b.flush()
            assert sum((await look())["intake"]["task-submitted"]) == 3
            await until_is(alerts()["SubletServiceMissing"], len(SERVICES) - 2)


@pytest.mark.real
async def test_the_alert_for_a_lagging_tenant_fires_for_a_long_lag_or_a_fault(tmp_path):
    lags = {"long": ("Backlog", 31), "short": ("OpenTransaction", 29), "broken": ("TopicFault", 0)}
    page = "".join(
        f'sublet_tenant_lag_seconds{{grid="main",tenant="{tenant}",reason="{reason}"}} {seconds}\n'
        for tenant, (reason, seconds) in lags.items()
    )

    async def metrics(_):
        return web.Response(text=page)

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    async with ServedApp(app, host=LOOPBACK) as server:
        with prometheus(tmp_path, [server.port], [MONITORING / "alerts.yaml"]) as url:
            await until(partial(ask, url, "sublet_tenant_lag_seconds"), every_s=0.2)
            assert sorted(await ask(url, alerts()["SubletTenantLagging"])) == [0, 31]
