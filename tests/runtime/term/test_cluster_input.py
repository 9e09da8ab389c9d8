"""The observer polls the metrics API, and the pod inventory reaches only the services that read it."""

import asyncio
from dataclasses import replace

from sublet.controllers.framework.cluster import ClusterError
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.wiring import SERVICES
from sublet.runtime.dry_run import relay_node_metrics
from sublet.runtime.topics import ensure_topics
from tests.runtime.virtual_time import clock, in_virtual_time
from tests.runtime.world import World, policy_of


def balanced(interval):
    world = World(a=1)
    balance = {"highThresholds": {"cpu": 75}, "interval": interval}
    world.context = replace(world.context, policy=policy_of({"a": 1}, balance=balance))
    return world


@in_virtual_time
async def test_readings_come_at_the_interval_and_stay_out_of_the_journal():
    world = balanced(10)
    world.cluster.meter = lambda pod: {"cpu": 0.5}
    async with world.running():
        await asyncio.sleep(5)
        await world.keep_busy("a", 1)
        await asyncio.sleep(30)

    readings = [each["data"] for each in await world.events("node-metric")]
    assert [len(each["pods"]) for each in readings] == [0, 1, 1, 1]
    assert not any(b"node-metric" in each.value for each in await world.records("sublet.journal.observer"))


@in_virtual_time
async def test_with_no_balance_only_nodes_are_asked_for():
    world = World(a=1)
    world.cluster.meter = lambda pod: {"cpu": 0.5}
    async with world.running():
        await asyncio.sleep(70)
    assert ["pods" in each["data"] for each in await world.events("node-metric")] == [False] * 3


@in_virtual_time
async def test_a_metrics_api_that_hangs_and_fails_is_logged_once_and_holds_up_nothing(caplog):
    world, asked = balanced(10), []

    async def usage(*, pods):
        asked.append(clock())
        await asyncio.sleep(30)
        raise ClusterError("No answer.")

    world.cluster.usage = usage
    async with world.running():
        await world.keep_busy("a", 1)
        assert clock() - asked[0] < 30
        await asyncio.sleep(100)

    assert len(asked) == 3
    [warning] = [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]
    assert warning.startswith("No answer.")


@in_virtual_time
async def test_only_the_balancer_gets_the_inventory_and_before_its_first_step(monkeypatch):
    steps = {"balancer": [], "scaler": []}

    def recording(service):
        class Recording(service.controller):
            def step(self, inputs, now):
                steps[service.name].append([each.full for each in inputs if isinstance(each, PodInventory)])
                return super().step(inputs, now)

        return replace(service, controller=Recording)

    for name in steps:
        monkeypatch.setitem(SERVICES, name, recording(SERVICES[name]))
    world = balanced(10)
    async with world.running():
        await world.keep_busy("a", 1)

    assert True in steps["balancer"][0]
    assert steps["scaler"] and not any(steps["scaler"])


@in_virtual_time
async def test_a_dry_run_gets_the_node_metrics_of_others():
    real, dry_run = World(a=1), World(a=1)
    for world in (real, dry_run):
        await ensure_topics(world.bus, world.topics)
    relay = asyncio.create_task(relay_node_metrics(real.bus, dry_run.context))
    await asyncio.sleep(1)
    await real.publish("node-metric", node="probed")
    await asyncio.sleep(1)
    relay.cancel()
    assert await dry_run.events("node-metric") == [{"node": "probed"}]
