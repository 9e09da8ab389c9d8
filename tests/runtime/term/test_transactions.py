"""An application's open Kafka transaction hides everyone's later events in its partition."""

import asyncio
from dataclasses import replace

import pytest

from loadtest.stack.virtual_time import clock
from sublet.controllers.framework.bus import Outgoing
from sublet.controllers.metrics.catalog import Metric
from sublet.runtime.telemetry.registry import MetricRegistry
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import GRACE_S, IDLE_AFTER_S, World


def begin(world, event):
    return world.bus.begin_transaction(Outgoing(f"sublet.{event}", b"{}"))


@in_virtual_time
async def test_no_worker_is_taken_for_idle_until_the_hidden_events_are_read():
    world, registry = World(a=2, b=2), MetricRegistry(clock)
    world.context = replace(world.context, registry=registry)

    def hidden():
        return [(s.labels, s.value > 90) for s in registry.samples() if s.metric is Metric.OPEN_TRANSACTION]

    async with world.running():
        busy, idle = await world.keep_busy("a", 2)
        await asyncio.sleep(1)
        end = begin(world, "task-started")
        for task in (0, 1):
            await world.publish("task-finished", tenant="a", task=task)
        await world.publish("task-started", tenant="a", task="hidden", worker=busy)
        await world.publish("task-submitted", tenant="b", task=0)
        await asyncio.sleep(100)
        assert world.workers("a") == [busy, idle]
        assert len(world.workers("b")) == 1
        assert hidden() == [({"topic": "sublet.task-started", "partition": "0"}, True)]
        end(False)
        await world.until(lambda: world.workers("a") == [busy])
        assert not hidden()


@in_virtual_time
async def test_an_eviction_waits_one_more_grace_at_most():
    world = World(a=1, b=1)
    async with world.running():
        await world.keep_busy("a", 2)
        await asyncio.sleep(5)
        begin(world, "task-finished")
        await world.publish("task-submitted", tenant="b", task=0)
        claimed_at = clock()
        await world.until(lambda: len(world.workers("a")) == 1)
        assert 2 * GRACE_S <= clock() - claimed_at < 2 * GRACE_S + 1
        await world.until(lambda: world.workers("b"))


@in_virtual_time
async def test_a_hidden_finish_spares_the_eviction_if_it_is_read_within_that_grace():
    world = World(a=1, b=1)
    async with world.running():
        await world.keep_busy("a", 2)
        await world.publish("task-submitted", tenant="b", task=0)
        end = begin(world, "task-finished")
        await world.publish("task-finished", tenant="a", task=0)
        await world.publish("task-finished", tenant="a", task=1)
        await asyncio.sleep(1.5 * GRACE_S)
        end(True)
        await world.until(lambda: world.workers("b"))
        assert not await world.events("eviction")


@in_virtual_time
async def test_short_transactions_that_always_overlap_hold_nothing_up():
    world = World(a=1)
    async with world.running():
        await world.keep_busy("a", 1)
        await world.publish("task-finished", tenant="a", task=0)
        end = begin(world, "task-started")
        for _ in range(2 * (IDLE_AFTER_S + 5)):
            earlier, end = end, begin(world, "task-started")
            await asyncio.sleep(0.5)
            earlier(False)
        assert not world.workers("a")


@pytest.mark.xfail(strict=True, reason="A read-committed reader cannot pass an open transaction.")
@in_virtual_time
async def test_a_claimant_whose_own_submission_is_hidden_waits_one_more_grace_at_most():
    world = World(a=1, b=1)
    async with world.running():
        await world.keep_busy("a", 2)
        begin(world, "task-submitted")
        await world.publish("task-submitted", tenant="b", task=0)
        await asyncio.sleep(3 * GRACE_S + 10)
        workers = world.workers("b")
    assert workers
