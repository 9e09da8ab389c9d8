"""The history counts a task event only if its topic spoke for its tenant."""

import asyncio
import json
import logging
from contextlib import closing

import pytest

from loadtest.stack.documents import document
from loadtest.stack.waiting import until
from sublet.adapters.bus.memory import MemoryBus
from sublet.api.envelope import LEDGER_SOURCE, encode
from sublet.api.events import TaskSubmitted
from sublet.api.policy import Policy
from sublet.controllers.framework.bus import ForbiddenError, Outgoing, Partition
from sublet.history.reading.archive import Archive
from sublet.history.reading.topics import KINDS, PublicTopicReader, follow
from sublet.history.state.view import InstallationView
from sublet.runtime.topics import Topics
from tests.history.events import START, at

TOPICS = Topics(partitions=1)


class Installation:
    def __init__(self):
        self.now = START
        self.bus = MemoryBus(lambda: self.now)

    async def send(self, envelope, topic=None):
        self.now = envelope.time
        await self.bus.send([Outgoing(topic or TOPICS.of_event(type(envelope.event)), encode(envelope))])

    async def announce(self, minute, **data):
        await self.send(at(minute, "reservation", reserved={}, inForce={}, **data))

    async def submit(self, minute, task, *, on=None, **data):
        await self.send(at(minute, "task-submitted", task=task, **data), on and TOPICS.of_tenant(on))

    async def tasks(self, policy=None):
        with closing(Archive()) as archive:
            await PublicTopicReader(self.bus, TOPICS, lambda: START + 3600).copy(KINDS, archive, policy)
            return [each.event.task for each in archive if isinstance(each.event, TaskSubmitted)]


@pytest.fixture
async def world():
    world = Installation()
    await world.bus.create([*TOPICS.public(), TOPICS.own("a"), TOPICS.own("b")])
    return world


async def test_only_typed_events_on_its_own_topic_speak_for_a_tenant(world):
    await world.submit(0, "before the tenant")
    await world.announce(1, ownTopic=True)
    await world.submit(2, "own", on="a")
    await world.submit(3, "through a gateway", on="a", source=LEDGER_SOURCE)
    await world.submit(4, "shared")
    await world.submit(4, "shared, as if by Sublet", source=LEDGER_SOURCE)
    await world.submit(4, "on another's topic", on="b")
    await world.submit(4, "for another", on="a", tenant="b")
    await world.bus.send([Outgoing("sublet.tenant.a", json.dumps({"tenant": "a", "task": "bare"}).encode())])
    await world.send(at(5, "reservation", reserved={}, inForce={}, topicChanged=True), "sublet.tenant.a")
    await world.submit(6, "still shared")
    await world.submit(7, "of b", tenant="b")

    assert await world.tasks() == ["own", "through a gateway", "of b"]


async def test_the_history_is_whole_across_a_switch_and_back(world):
    await world.submit(0, "shared before")
    await world.submit(1, "own, early", on="a")
    await world.announce(2, ownTopic=True, topicChanged=True)
    await world.submit(2.01, "Sublet's, in the moment of the switch", source=LEDGER_SOURCE)
    await world.submit(2.01, "forged")
    await world.submit(3, "own", on="a")
    await world.announce(4, topicChanged=True)
    await world.submit(5, "own, too late", on="a")
    await world.submit(6, "shared again")

    assert await world.tasks() == [
        *("shared before", "own, early", "Sublet's, in the moment of the switch", "own", "shared again")
    ]


async def test_a_record_that_is_backdated_to_before_a_switch_is_left_out_by_its_dead_letter(world):
    await world.submit(0, "honest")
    await world.announce(2, ownTopic=True, topicChanged=True)
    await world.submit(1, "backdated")
    place = {"topic": "sublet.task-submitted", "partition": 0, "offset": 1}
    await world.send(at(3, "dead-letter", **place, original="", truncated=True, reason="WrongTopic"))

    assert await world.tasks() == ["honest"]


@pytest.mark.xfail(strict=True, reason="It gets no dead letter, and only LogAppendTime would show its age.")
async def test_a_record_that_is_backdated_to_before_a_switch_and_poses_as_sublets_is_left_out(world):
    await world.announce(2, ownTopic=True, topicChanged=True)
    await world.submit(1, "backdated", source=LEDGER_SOURCE)

    assert await world.tasks() == []


async def test_the_policy_stands_in_for_a_reservation_event_that_has_expired(world):
    await world.announce(0, ownTopic=True)
    await world.submit(1, "own", on="a")
    await world.submit(2, "forged")
    reader = PublicTopicReader(world.bus, TOPICS)
    assert not await reader.needs_policy()
    await world.bus.trim(Partition("sublet.reservation", 0), 1)

    assert await reader.needs_policy()
    assert await world.tasks(Policy(tenants=[document("Tenant", "a", ownTopic=True)])) == ["own"]


async def test_a_topic_that_the_user_may_not_read_is_named_and_left_out(world, caplog, monkeypatch):
    async def describe(names, real=world.bus.describe):
        if "sublet.tenant.a" in names:
            raise ForbiddenError("A permission is missing.")
        return await real(names)

    monkeypatch.setattr(world.bus, "describe", describe)
    await world.announce(0, ownTopic=True)
    await world.submit(1, "forged")
    await world.submit(2, "of b", tenant="b")

    with caplog.at_level(logging.WARNING):
        assert await world.tasks() == ["of b"]
    assert "may not read sublet.tenant.a" in caplog.text


async def test_a_follower_finds_a_topic_that_a_tenant_gets_later(world):
    view, caught_up = InstallationView(), asyncio.Event()
    following = asyncio.create_task(follow(world.bus, TOPICS, view, caught_up, lambda: START + 600))
    await caught_up.wait()
    await world.announce(2, ownTopic=True, topicChanged=True)
    await world.submit(1, "backdated")
    await world.submit(3, "own", on="a")
    await until(lambda: following.done() or "a/own" in view.tasks.known)
    await world.submit(4, "of b", tenant="b")
    await until(lambda: following.done() or "b/of b" in view.tasks.known)
    assert not following.done(), following.exception()
    following.cancel()

    assert sorted(view.tasks.known) == ["a/own", "b/of b"]
