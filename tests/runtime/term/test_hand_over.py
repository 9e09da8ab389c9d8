"""A leader that is stopped finishes its step, where one that crashes leaves it to be taken again."""

import asyncio
from dataclasses import replace

import pytest

from loadtest.faults.simulated.bus_connection import DEADLINE_S
from sublet.controllers.framework.bus import Outgoing
from tests.runtime.virtual_time import clock, in_virtual_time
from tests.runtime.world import World


@pytest.mark.parametrize(("hand_over_s", "answers"), [(2, 1), (0, 2)], ids=["stopped", "crashed"])
@in_virtual_time
async def test_only_a_crash_just_after_an_answer_repeats_it(hand_over_s, answers):
    world = World(a=1)
    world.context = replace(world.context, hand_over_s=hand_over_s)
    answering = asyncio.Event()
    world.connection.refuses = lambda record: record.topic == "sublet.dead-letter" and answering.set()
    async with world.running("intake"):
        await asyncio.sleep(5)
        await world.bus.send([Outgoing("sublet.task-submitted", b"unreadable")])
        await answering.wait()
    async with world.running("intake"):
        await asyncio.sleep(5)

    assert len(await world.events("dead-letter")) == answers


@in_virtual_time
async def test_a_silent_bus_does_not_hold_up_a_leader_that_is_stopped():
    world = World(a=1)
    world.context = replace(world.context, hand_over_s=DEADLINE_S / 4)
    async with world.running("intake"):
        await asyncio.sleep(5)
        world.connection.is_cut, stopped_at = True, clock()

    assert clock() - stopped_at == pytest.approx(DEADLINE_S / 4, abs=0.01)
