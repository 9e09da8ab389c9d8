import asyncio
import itertools
from contextlib import asynccontextmanager, suppress

import pytest

from loadtest.stack.virtual_time import clock
from sublet.adapters.bus.memory import MemoryBus
from sublet.adapters.sources import Consumer, Reading, SourceError
from sublet.api.envelope import decode
from sublet.api.events import QueueDepth
from sublet.api.policy.sources import SourceSpec
from sublet.controllers.framework.bus import BusError, Partition
from sublet.runtime.poller.engine import Poller
from sublet.runtime.poller.pools import PolledPool
from sublet.runtime.topics import Topics, ensure_topics
from tests.adapters.bus.steps import stored
from tests.runtime.poller.stand_in import source
from tests.runtime.virtual_time import in_virtual_time

WITH_SECRET = {"secretRef": {"name": "queue"}}


def pool(name, *sources, tenant="a", **fields):
    specs = tuple(map(SourceSpec.model_validate, sources or [source(name)]))
    return PolledPool(tenant, name, "default", specs, **fields)


class CountingBus(MemoryBus):
    def __init__(self):
        super().__init__(clock)
        self.sends, self.is_away = 0, False

    async def send(self, records):
        self.sends += 1
        if self.is_away:
            raise BusError("Kafka is away.")
        return await super().send(records)

    async def depths(self, name, topic="sublet.queue-depth"):
        events = [decode(record.value).event for record in await stored(self, Partition(topic, 0))]
        return [event for event in events if isinstance(event, QueueDepth) and event.pool == name]


@asynccontextmanager
async def polling(*pools, secret=None):
    async def read_secret(namespace, name):
        if not secret:
            raise SourceError("SecretUnusable", "there is no Secret")
        return secret

    bus = CountingBus()
    async with Poller(
        bus, await ensure_topics(bus, Topics(partitions=1)), read_secret, clock=clock
    ) as poller:
        poller.set_pools(pools)
        yield poller, bus


@in_virtual_time
async def test_a_change_is_published_at_once_and_the_same_reading_only_now_and_then(queues):
    async with polling(pool("p")) as (_, bus):
        await asyncio.sleep(25.5)
        assert [each.waiting for each in await bus.depths("p")] in ([0] * 3, [0] * 4)
        queues.answers["p"] = Reading(4)
        await asyncio.sleep(1.1)
        assert (await bus.depths("p"))[-1].waiting == 4


@in_virtual_time
async def test_pools_share_their_ticks_their_client_and_their_sends(queues):
    async with polling(*(pool(f"p{n}") for n in range(20))) as (poller, bus):
        await asyncio.sleep(0.5)
        assert (bus.sends, len(queues.clients)) == (1, 1)
        poller.set_pools([pool("p0"), pool("late"), pool("apart", source("apart", "two"))])
        await asyncio.sleep(3)
        assert queues.reads["late"][-1] == pytest.approx(queues.reads["p0"][-1], abs=0.001)
        assert (len(queues.clients), len(queues.reads["p1"])) == (2, 1)
        poller.set_pools([pool("p0")])
        await asyncio.sleep(0.1)
        assert len(queues.clients) == 1
    assert not queues.clients


@in_virtual_time
async def test_a_source_that_hangs_times_out_and_delays_no_other(queues):
    queues.answers["stuck"] = asyncio.Future
    async with polling(pool("both", source("one"), source("stuck")), pool("p")) as (poller, bus):
        await asyncio.sleep(9.5)
        assert not await bus.depths("both")
        assert len(queues.reads["p"]) >= 10
        await asyncio.sleep(1)
        assert [each.failure.reason for each in await bus.depths("both")] == ["TimedOut"]
        assert [each.labels for each in poller.samples()] == [
            {"tenant": "a", "pool": "both", "reason": "TimedOut"}
        ]


@pytest.mark.parametrize(
    "error", [KeyError("hunter2"), OSError("hunter2"), asyncio.CancelledError("hunter2")]
)
@in_virtual_time
async def test_any_exception_is_one_pools_failure_which_is_logged_once_without_its_text(
    queues, caplog, error
):
    queues.answers["p"] = error
    async with polling(pool("p"), pool("other")) as (poller, bus):
        await asyncio.sleep(40)
        failures = await bus.depths("p")
        assert len(failures) >= 4
        assert all(each.failure and each.waiting for each in failures)
        assert len(queues.reads["p"]) < 10
        assert not any(each.failure for each in await bus.depths("other"))
        queues.answers["p"] = Reading(2)
        await asyncio.sleep(9)
        assert (await bus.depths("p"))[-1].failure is None
        assert not list(poller.samples())
    assert caplog.text.count("is unknown") == 1
    assert "hunter2" not in caplog.text + repr(failures)


@in_virtual_time
async def test_a_wrong_password_is_seldom_tried_and_a_new_one_at_once(queues):
    queues.password, secret = "right", {}
    async with polling(pool("p", source("p", **WITH_SECRET)), secret=secret) as (_, bus):
        await asyncio.sleep(1)
        assert (await bus.depths("p"))[-1].failure.reason == "SecretUnusable"
        secret["password"] = b"wrong"
        await asyncio.sleep(120)
        assert (await bus.depths("p"))[-1].failure.reason == "AccessDenied"
        assert len(queues.reads["p"]) == 5
        secret["password"] = b"right"
        await asyncio.sleep(3)
        assert (await bus.depths("p"))[-1].failure is None
        assert len(queues.clients) == 1


@in_virtual_time
async def test_a_changed_spec_takes_effect_even_if_the_client_swallows_the_cancellation(queues):
    async def deaf():
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        return Reading(1)

    queues.answers.update(old=deaf, new=Reading(7))
    async with polling(pool("p", source("old"))) as (poller, bus):
        await asyncio.sleep(1)
        poller.set_pools([pool("p", source("new"))])
        await asyncio.sleep(3)
        assert {each.waiting for each in await bus.depths("p")} == {7}
        assert len(queues.reads["old"]) == 1


@in_virtual_time
async def test_a_consumer_is_matched_once_its_pod_is_known(queues):
    queues.answers["p"] = Reading(0, 1, (Consumer(("w-1",), None, True),))
    async with polling(pool("p")) as (poller, bus):
        await asyncio.sleep(0.5)
        poller.set_pods("a/p", {"w-1": None})
        await asyncio.sleep(1.1)
        assert [(each.busy, each.others_idle) for each in await bus.depths("p")] == [
            ([], False),
            (["w-1"], True),
        ]


@in_virtual_time
async def test_after_an_outage_of_kafka_only_the_newest_reading_is_published(queues, caplog):
    counts = itertools.count()

    async def growing():
        return Reading(next(counts))

    queues.answers["p"] = growing
    async with polling(pool("p")) as (_, bus):
        bus.is_away = True
        await asyncio.sleep(20)
        bus.is_away = False
        await asyncio.sleep(2)
        assert (await bus.depths("p"))[0].waiting >= 19
    assert caplog.text.count("Kafka is away") == 1


@in_virtual_time
async def test_a_tenants_own_topic_that_is_missing_holds_up_nobody_else(queues):
    async with polling(pool("own", tenant="b", own_topic=True), pool("p")) as (_, bus):
        await asyncio.sleep(0.5)
        assert await bus.depths("p")
        await bus.create([Topics().own("b")])
        await asyncio.sleep(1.5)
        assert await bus.depths("own", "sublet.tenant.b")
        assert not await bus.depths("own")


@pytest.mark.parametrize("limit", ["MOST_SOURCES", "MOST_CLIENTS"])
@in_virtual_time
async def test_a_pool_past_its_tenants_limit_is_not_read_and_displaces_no_other(queues, monkeypatch, limit):
    monkeypatch.setattr(f"sublet.runtime.poller.limits.{limit}", 1)
    first, second, others = pool("first"), pool("second", source("second", "two")), pool("p", tenant="b")
    async with polling(first, others) as (poller, bus):
        poller.set_pools([second, first, others])
        await asyncio.sleep(1)
        assert (await bus.depths("second"))[-1].failure.reason == "OverLimit"
        assert queues.reads.keys() == {"first", "p"}
        poller.set_pools([second, others])
        await asyncio.sleep(1)
        assert (await bus.depths("second"))[-1].failure is None


@in_virtual_time
async def test_a_tenant_whose_answers_are_costly_is_read_less_often(queues, monkeypatch):
    used_s = [0]
    monkeypatch.setattr("time.thread_time", lambda: used_s[0])

    async def costly():
        used_s[0] += 1
        return Reading(0)

    queues.answers["costly"] = costly
    async with polling(pool("costly"), pool("p", tenant="b")):
        await asyncio.sleep(50)
    assert 10 <= used_s[0] <= 12
    assert len(queues.reads["p"]) >= 50


@in_virtual_time
async def test_a_client_that_breaks_on_import_is_only_its_pools_failure(monkeypatch):
    monkeypatch.setattr("sublet.adapters.sources.import_module", lambda name: 1 / 0)
    async with polling(pool("p")) as (_, bus):
        await asyncio.sleep(1)
        assert "ZeroDivisionError" in (await bus.depths("p"))[-1].failure.message


@in_virtual_time
async def test_a_missing_client_names_the_extra(monkeypatch):
    def missing(name):
        raise ModuleNotFoundError(name)

    monkeypatch.setattr("sublet.adapters.sources.import_module", missing)
    async with polling(pool("p")) as (_, bus):
        await asyncio.sleep(1)
        failure = (await bus.depths("p"))[-1].failure
    assert failure.reason == "ClientMissing"
    assert "pip install 'sublet[redis]'" in failure.message


@in_virtual_time
async def test_other_work_goes_on_between_the_opening_of_any_two_clients(queues):
    async with polling(*(pool(f"p{n}", source("work", f"server{n}")) for n in range(5))):
        counts = set()
        for _ in range(50):
            counts.add(len(queues.clients))
            await asyncio.sleep(0)
        assert counts == {0, 1, 2, 3, 4, 5}
