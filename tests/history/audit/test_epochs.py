"""The auditor catches a leader that goes on deciding after it was replaced."""

import asyncio
from dataclasses import replace

import pytest

from sublet.api.envelope import decode
from sublet.api.events import EVENTS, Eviction
from sublet.controllers.wiring import SERVICES
from sublet.history.audit import Rule, Tolerance
from sublet.runtime import leadership
from sublet.runtime.journal import Journal
from tests.history.audit.running import audit
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import GRACE_S, World


class Apart:
    """A bus on which a second process gets the partition too, as when the first was frozen for a while."""

    def __init__(self, bus):
        self._bus = bus

    def __getattr__(self, name):
        return getattr(self._bus, name)

    def join_group(self, group, topic):
        return self._bus.join_group(f"{group}, apart", topic)


@pytest.mark.parametrize("injected", [False, True])
@in_virtual_time
async def test_a_leader_that_ignores_a_newer_epoch_is_caught(injected, monkeypatch):
    if injected:
        monkeypatch.setattr(Journal, "_look_for_successor", lambda self, end: asyncio.sleep(0))
    world = World(a=1, b=1)
    async with world.running():
        await world.keep_busy("a", 2)
        context = replace(world.context, bus=Apart(world.bus))
        successor = asyncio.create_task(leadership.run(context, [SERVICES["preemptor"]]))
        await asyncio.sleep(5)
        await world.publish("task-submitted", tenant="b", task="claim")
        await asyncio.sleep(GRACE_S + 10)
        successor.cancel()
    history = [
        decode(record.value, expected=kind, id=f"{name} {record.offset}", time=record.time)
        for name, kind in EVENTS.items()
        for record in await world.records(f"sublet.{name}")
    ]

    breach = audit(world.context.policy, sorted(history, key=lambda each: each.time), Tolerance(skew_s=1))

    assert any(isinstance(each.event, Eviction) for each in history)
    assert (breach and breach.rule) == (Rule.EPOCH if injected else None), breach
