"""A tenant's own topic, through the running services on the memory bus."""

import asyncio
import json
from dataclasses import replace

import pytest

from loadtest.stack.virtual_time import clock
from sublet.api.policy import Policy
from sublet.controllers.framework.bus import ForbiddenError, Outgoing, Partition, Topic
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.ledger.service import Ledger
from sublet.controllers.metrics.catalog import Metric
from sublet.controllers.scaler.service import Scaler
from sublet.runtime.telemetry.registry import MetricRegistry
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import GRACE_S, World

OWN = "sublet.tenant.a"
TO_THE_LEDGER = ("intake", "observer", "ledger")


def with_own_topics(world, *tenants):
    documents = world.context.policy.model_dump(mode="json", by_alias=True, exclude_unset=True)
    for each in documents["tenants"]:
        each["spec"]["ownTopic"] = each["metadata"]["name"] in tenants
    world.context = replace(world.context, policy=Policy.model_validate(documents), turn_events=4)
    return world


def submission(task, tenant="a", topic=OWN, partition=0):
    event = {"specversion": "1.0", "type": "dev.sublet.task-submitted.v1", "source": "app", "id": f"{task}"}
    value = json.dumps(event | {"data": {"tenant": tenant, "task": f"{task}"}}).encode()
    return Outgoing(topic, value, partition=partition)


class Seen:
    """The tasks that the ledger is given, and the latest `Now` of the scaler, which is downstream."""

    def __init__(self, monkeypatch):
        self.tasks, self.now = [], None
        for controller in (Ledger, Scaler):
            monkeypatch.setattr(controller, "step", self._spy(controller, controller.step))

    def _spy(self, kind, step):
        def spy(controller, inputs, now):
            if kind is Scaler:
                self.now = now
            batches = [each for each in inputs if isinstance(each, TaskEventBatch)]
            self.tasks += [event.task for batch in batches for event, _, _ in batch.events]
            return step(controller, inputs, now)

        return spy


@pytest.fixture
def seen(monkeypatch):
    return Seen(monkeypatch)


async def dead_letters(world):
    return [(each["data"]["reason"], each["data"]["topic"]) for each in await world.events("dead-letter")]


@in_virtual_time
async def test_the_topic_is_created_and_alone_speaks_for_its_tenant(seen):
    world = with_own_topics(World(a=2, b=1), "a")
    async with world.running():
        await world.publish("task-submitted", tenant="a", task="forged")
        await asyncio.sleep(3)
        untyped = Outgoing(OWN, b'{"tenant": "a", "task": "bare"}')
        await world.bus.send([untyped, submission("of-b", "b"), submission("real")])
        await world.until(lambda: world.workers("a"))

    assert seen.tasks == ["real"]
    assert await dead_letters(world) == [
        ("WrongTopic", "sublet.task-submitted"),
        ("InvalidEnvelope", OWN),
        ("WrongTenant", OWN),
    ]
    assert OWN in (await world.events("dead-letter"))[0]["data"]["message"]


@in_virtual_time
async def test_a_backlog_makes_only_its_tenant_lag_and_is_applied_once_across_restarts(seen, monkeypatch):
    assert Shard(of=2).number_for("a") == Shard(of=2).number_for("b")
    world = with_own_topics(World(a=1, b=1), "a", "b")
    await world.bus.create([Topic(OWN, 2, 3600)])
    send = world.connection.send

    async def slowly(records):
        await asyncio.sleep(0.2 if records[0].topic == "sublet.journal.ledger" else 0)
        return await send(records)

    monkeypatch.setattr(world.connection, "send", slowly)
    world.context = replace(world.context, hand_over_s=2)
    async with world.running():
        await asyncio.sleep(5)
        began = clock()
        for wave in range(4):
            await world.bus.send([submission(50 * wave + n, partition=n % 2) for n in range(50)])
            await asyncio.sleep(1.5)
        await world.bus.send([submission("other", "b", "sublet.tenant.b")])
        await world.until(lambda: "other" in seen.tasks)
        assert len(seen.tasks) < 150
        await asyncio.sleep(1)
        assert set(seen.now.lagging) == {"a"}
        assert began < seen.now.lagging["a"] < seen.now.watermark
    async with world.running():
        await world.until(lambda: len(seen.tasks) > 200)
        await asyncio.sleep(5)

    assert sorted(seen.tasks) == sorted(["other", *map(str, range(200))])
    assert not seen.now.lagging


@in_virtual_time
async def test_turning_it_on_and_off_loses_nothing_that_was_written_before(seen):
    world = with_own_topics(World(a=1))
    async with world.running(*TO_THE_LEDGER):
        await asyncio.sleep(5)
    await world.publish("task-submitted", tenant="a", task="before-on")
    await asyncio.sleep(1)
    async with with_own_topics(world, "a").running(*TO_THE_LEDGER):
        await asyncio.sleep(15)
        await world.publish("task-submitted", tenant="a", task="while-on")
        await asyncio.sleep(5)
    await world.bus.send([submission("before-off")])
    async with with_own_topics(world).running(*TO_THE_LEDGER):
        await asyncio.sleep(15)
        await world.bus.send([submission("while-off")])
        await world.publish("task-submitted", tenant="a", task="after-off")
        await asyncio.sleep(5)

    assert seen.tasks == ["before-on", "before-off", "after-off"]
    assert await dead_letters(world) == [("WrongTopic", "sublet.task-submitted")]


@in_virtual_time
async def test_lost_records_are_reported_once_and_reading_goes_on(seen, caplog):
    world = with_own_topics(World(a=1), "a")
    async with world.running():
        await asyncio.sleep(3)
        await world.bus.send([submission("read")])
        await asyncio.sleep(3)
    await world.bus.send([submission("lost"), submission("kept")])
    await world.bus.trim(Partition(OWN, 0), 2)
    async with world.running():
        await asyncio.sleep(20)

    assert seen.tasks == ["read", "kept"]
    assert caplog.text.count(f"Records are gone from {OWN}") == 1
    assert seen.now.lag_causes["a"].reason == "TopicFault"
    assert "send the lost events again" in seen.now.lag_causes["a"].detail
    assert not seen.now.lagging


@pytest.mark.parametrize(("call", "lagging"), [("describe", {"a"}), ("create", set())])
@in_virtual_time
async def test_a_forbidden_topic_concerns_its_tenant_alone(seen, caplog, monkeypatch, call, lagging):
    world = with_own_topics(World(a=1, b=1), "a", "b")
    allowed = getattr(world.connection, call)

    async def guarded(topics):
        if any(getattr(each, "name", each) == OWN for each in topics):
            raise ForbiddenError("A permission is missing.")
        return await allowed(topics)

    monkeypatch.setattr(world.connection, call, guarded)
    async with world.running():
        await asyncio.sleep(12)
        await world.bus.send([submission("other", "b", "sublet.tenant.b")])
        await world.until(lambda: world.workers("b"))
        assert (set(seen.now.lagging), set(seen.now.lag_causes)) == (lagging, {"a"})

        monkeypatch.setattr(world.connection, call, allowed)
        await world.bus.create([world.topics.own("a")])
        await world.bus.send([submission("at-last")])
        await world.until(lambda: world.workers("a"))
        assert not seen.now.lag_causes

    assert caplog.text.count("A permission is missing.") == 1


@in_virtual_time
async def test_turning_it_off_frees_a_tenant_whose_topic_cannot_be_read(seen, monkeypatch):
    world = with_own_topics(World(a=1), "a")
    async with world.running(*TO_THE_LEDGER):
        await asyncio.sleep(3)
    describe = world.connection.describe

    async def guarded(names):
        if OWN in names:
            raise ForbiddenError("A permission is missing.")
        return await describe(names)

    monkeypatch.setattr(world.connection, "describe", guarded)
    async with with_own_topics(world).running(*TO_THE_LEDGER, "scaler"):
        await asyncio.sleep(30)
        assert "a" in seen.now.lagging
        await world.until(lambda: not seen.now.lagging)
    assert not seen.now.lag_causes


@in_virtual_time
async def test_a_victims_open_transaction_delays_no_eviction_and_shows_in_its_metric():
    world, registry = with_own_topics(World(a=1, b=1), "a"), MetricRegistry(clock)
    world.context = replace(world.context, registry=registry)

    def lags():
        samples = (each for each in registry.samples() if each.metric is Metric.TENANT_LAG)
        return {(each.labels["tenant"], each.labels["reason"]): each.value for each in samples}

    async with world.running():
        await asyncio.sleep(3)
        await world.bus.send([submission(0), submission(1)])
        await world.until(lambda: len(world.workers("a")) == 2)
        await asyncio.sleep(3)
        end = world.bus.begin_transaction(submission("hidden"))
        await world.publish("task-submitted", tenant="b", task=0)
        claimed_at = clock()
        await world.until(lambda: len(world.workers("a")) == 1)
        assert GRACE_S <= clock() - claimed_at < GRACE_S + 1
        assert lags() == {("a", "OpenTransaction"): pytest.approx(GRACE_S, abs=3), ("b", "Current"): 0}
        end(False)
        await world.until(lambda: lags() == {("a", "Current"): 0, ("b", "Current"): 0})
