"""`node-metric` on the bus, and the reserver's place among the services."""

import asyncio
from dataclasses import replace

import pytest

from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.messages.gangs import ReserverReport
from sublet.controllers.scaler.service import Scaler
from sublet.controllers.wiring import SERVICES
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import World

NEAR = "node.values.latency < 5"


@in_virtual_time
async def test_an_unreadable_metric_is_one_dead_letter_and_lost_ones_stop_nothing(caplog):
    world = World(a=1)
    async with world.running():
        await asyncio.sleep(5)
    await world.publish("node-metric", node="lost")
    await world.publish("node-metric", node="node", values={"latency": "low"})
    await world.publish("node-metric", node="node", values={"latency": 1})
    await world.bus.trim(Partition("sublet.node-metric", 0), 1)

    async with world.running():
        await world.keep_busy("a", 1)

    assert [letter["data"]["offset"] for letter in await world.events("dead-letter")] == [1]
    assert "node-metric" not in "".join(r.getMessage() for r in caplog.records if r.levelname == "WARNING")


@pytest.mark.parametrize("late", ["scaler", "reserver"])
@in_virtual_time
async def test_the_scaler_gets_all_matches_whichever_of_the_two_restarts(late, monkeypatch):
    reports = []

    class Recording(Scaler):
        def step(self, inputs, now):
            reports.extend(each for each in inputs if isinstance(each, ReserverReport))
            return super().step(inputs, now)

    monkeypatch.setitem(SERVICES, "scaler", replace(SERVICES["scaler"], controller=Recording))
    world = World(a=1)
    async with world.running(*(name for name in SERVICES if name != late)):
        await world.publish("node-metric", node="node", values={"latency": 1})
        await world.publish("task-submitted", tenant="a", task="t", placement={"select": NEAR})
        async with world.running(late):
            await world.until(lambda: any(report.matches.get(NEAR) for report in reports))
        reports.clear()
        async with world.running(late):
            await world.until(lambda: any(report.full and report.matches.get(NEAR) for report in reports))
