"""The leaders' metrics, in virtual time. `tests/real/test_metrics.py` has Prometheus read it."""

import asyncio
from dataclasses import replace

import pytest

from sublet.controllers.framework.bus import BusError, Outgoing
from sublet.controllers.metrics.catalog import Metric
from sublet.controllers.scaler.status.waits import BINDING_S
from sublet.controllers.wiring import SERVICES
from sublet.runtime.telemetry.registry import MetricRegistry
from tests.runtime.virtual_time import clock, in_virtual_time
from tests.runtime.world import GRACE_S, World, policy_of, with_spare_nodes


class Watched(World):
    def __init__(self, **reserved):
        super().__init__(**reserved)
        self.registry, self.recorded = MetricRegistry(clock), []
        self.registry.record = self.recorded.append
        self.context = replace(self.context, registry=self.registry)

    def values(self, metric, **labels):
        samples = self.registry.samples()
        return [s.value for s in samples if s.metric is metric and labels.items() <= s.labels.items()]


@in_virtual_time
async def test_a_reclaim_shows_from_the_loan_to_the_lost_work():
    world = Watched(a=2, b=2)
    async with world.running():
        await asyncio.sleep(5)
        assert world.values(Metric.EVICTIONS, reason="Reclaim") == [0]
        assert world.values(Metric.LOST_WORK) == [0, 0]
        assert world.values(Metric.DEAD_LETTERS) == [0, 0, 0, 0]

        await world.keep_busy("a", 4)
        await asyncio.sleep(100)
        await world.publish("task-submitted", tenant="b", task="claim")
        await asyncio.sleep(1)
        assert world.values(Metric.RUNNING) == world.values(Metric.WORKERS) == [4, 0]
        assert world.values(Metric.WAITING) == [0, 1]
        assert world.values(Metric.WANTED) == [4, 1]
        assert world.values(Metric.NOTICES) == [1, 0]
        assert world.values(Metric.STANDING, pool="b", reason="Reclaiming") == [1]
        gauges = Metric.RESERVED, Metric.HELD, Metric.BORROWED, Metric.CAPACITY
        assert [world.values(each, resource="cpu") for each in gauges] == [[2, 2], [4, 0], [2, 0], [4]]

        await world.until(lambda: world.workers("b"))
        assert world.values(Metric.EVICTIONS, reason="Reclaim") == [1]
        assert world.values(Metric.LOST_WORK) == [pytest.approx(100 + GRACE_S, abs=1), 0]
        assert world.values(Metric.NOTICES) == [0, 0]
        assert world.values(Metric.OVERDUE) == [0]
        assert world.recorded == [(Metric.RECLAIM, pytest.approx(GRACE_S, abs=1), {"grid": "main"})]


@in_virtual_time
async def test_a_claim_that_is_given_up_is_not_timed():
    world = Watched(a=1, b=1)
    async with world.running():
        await world.keep_busy("a", 2)
        await world.publish("task-submitted", tenant="b", task="claim")
        await world.until(lambda: world.values(Metric.NOTICES) == [1, 0])
        await world.publish("task-finished", tenant="b", task="claim", outcome="cancelled")
        await world.publish("task-finished", tenant="a", task=0)
        await world.until(lambda: len(world.workers("a")) == 1)
        await world.keep_busy("b", 1)

    assert world.recorded == []


@in_virtual_time
async def test_a_hold_shows_while_it_drains():
    world = Watched(a=1)
    async with world.running():
        await world.keep_busy("a", 1)
        await world.publish("task-submitted", tenant="a", task="hold", placement={"exclusive": True})
        await world.publish("task-finished", tenant="a", task=0)
        await world.until(lambda: world.values(Metric.HOLDS) == [1, 0])
        await world.until(lambda: world.values(Metric.HOLDS) == [0, 1])


@in_virtual_time
async def test_no_label_comes_from_an_event():
    world = Watched(a=1)
    async with world.running():
        await asyncio.sleep(10)
        before = [(each.metric, each.labels) for each in world.registry.samples()]
        await world.publish("task-submitted", tenant="stranger", task="t")
        await world.publish("queue-depth", tenant="a", pool="unknown", waiting=3)
        await world.bus.send([Outgoing("sublet.task-started", b"not an event")])
        await asyncio.sleep(10)

        assert [(each.metric, each.labels) for each in world.registry.samples()] == before
        assert sum(world.values(Metric.DEAD_LETTERS)) == 1


@in_virtual_time
async def test_the_series_of_a_deleted_pool_and_of_a_former_leader_go():
    world = Watched(a=1, b=1)
    async with world.running("intake", "ledger", "scaler"):
        async with world.running("observer"):
            await world.until(lambda: world.values(Metric.WORKERS, tenant="b"))
        world.context = replace(world.context, policy=policy_of({"a": 1}))
        async with world.running("observer"):
            await world.until(
                lambda: {s.labels.get("tenant") for s in world.registry.samples()} == {"a", None}
            )

    assert {(each.metric, each.value) for each in world.registry.samples()} == {(Metric.LEADER, 0)}


@in_virtual_time
async def test_staleness_grows_while_a_service_upstream_is_away():
    world = Watched(a=1)
    async with world.running("intake", "ledger", "scaler"):
        async with world.running("observer"):
            await asyncio.sleep(30)
            assert max(world.values(Metric.STALENESS)) < 3
        await asyncio.sleep(60)

        assert world.values(Metric.STALENESS, service="scaler") == [pytest.approx(61, abs=2)]
        assert max(world.values(Metric.STALENESS, service="intake")) < 3


@in_virtual_time
async def test_lag_counts_what_a_leader_has_not_read():
    world = Watched(a=1)
    read = world.connection.read

    def read_no_submissions(positions):
        return read({each: at for each, at in positions.items() if each.topic != "sublet.task-submitted"})

    world.connection.read = read_no_submissions
    async with world.running("intake"):
        for task in range(7):
            await world.publish("task-submitted", tenant="a", task=task)
        await world.until(lambda: world.values(Metric.LAG) == [7, 0])


@in_virtual_time
async def test_a_refusal_to_commit_offsets_ends_no_term(caplog):
    async def refuse(*_):
        raise BusError("The group is rebalancing.")

    world = Watched(a=1)
    world.connection.commit_offsets = refuse
    async with world.running():
        assert len(await world.keep_busy("a", 1)) == 1

    assert [each for each in caplog.records if each.levelname != "INFO"] == []


@in_virtual_time
async def test_a_tenant_is_overdue_while_the_actuator_is_away_and_nobody_is_evicted_without_a_pod():
    world = Watched(a=1, b=1)
    async with world.running(*(name for name in SERVICES if name != "actuator")):
        async with world.running("actuator"):
            await world.keep_busy("a", 2)
        await world.publish("task-submitted", tenant="b", task="claim")
        await asyncio.sleep(GRACE_S + BINDING_S)
        await world.until(lambda: world.values(Metric.PROMISE_OVERDUE, tenant="b")[0] > 10)

        assert world.values(Metric.PROMISE_OVERDUE, tenant="a") == world.values(Metric.OVERDUE) == [0]
        assert world.values(Metric.EVICTIONS, reason="Reclaim") == [0]


@in_virtual_time
async def test_claimed_capacity_is_overdue_while_the_actuator_is_away_and_no_work_is_lost_yet():
    world = Watched(a=1, b=1)
    async with world.running(*(name for name in SERVICES if name != "actuator")):
        async with world.running("actuator"):
            await world.keep_busy("a", 2)
            await world.publish("task-submitted", tenant="b", task="claim")
            await world.until(lambda: any(pod.gated for pod in world.cluster.simulated.pods.values()))
        await world.until(lambda: world.values(Metric.OVERDUE)[0] > 10)

        assert world.values(Metric.EVICTIONS, reason="Reclaim") == [1]
        assert world.values(Metric.LOST_WORK) == [0, 0]


@in_virtual_time
async def test_warm_nodes_are_shown_beside_those_wanted():
    world = with_spare_nodes(2, Watched(a=4))
    async with world.running():
        await world.until(lambda: world.values(Metric.WARM_NODES, headroom="spare") == [1])
        assert world.values(Metric.WARM_WANTED, headroom="spare") == [2]


@in_virtual_time
async def test_a_node_over_its_high_mark_counts_as_hot():
    world, balance = Watched(a=4), {"highThresholds": {"cpu": 80}, "lowThresholds": {"cpu": 40}}
    world.context = replace(world.context, policy=policy_of({"a": 4}, balance=balance))
    async with world.running():
        await world.until(lambda: world.values(Metric.HOT_NODES) == [0])
        for _ in range(10):
            await world.publish("node-metric", node="node", allocatable={"cpu": 4}, usage={"cpu": 4})
            await asyncio.sleep(30)

        assert world.values(Metric.HOT_NODES) == [1]
