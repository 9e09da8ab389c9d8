"""A service that meets what only a later version knows stops, and leaves it for that version."""

import asyncio

import pytest

from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.runtime import wire
from sublet.runtime.framing import FormatError, Frame, pack
from sublet.runtime.journal import Journal
from sublet.runtime.term import publisher
from sublet.runtime.topics import ensure_topics
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import World

JOURNAL = Partition("sublet.journal.scaler", 0)


def stops(cause):
    return pytest.RaisesGroup(pytest.RaisesExc(FormatError, match=cause), flatten_subgroups=True)


async def world_with_rows(*steps):
    world = World(a=1)
    await ensure_topics(world.bus, world.topics)
    journal = Journal(world.bus, JOURNAL, "scaler/0")
    await journal.take_over()
    for rows in steps:
        await journal.append(rows, {})
    return world, journal


async def assert_stops_without_writing(world, cause):
    before = await world.bus.bounds([JOURNAL])
    with stops(cause):
        async with world.running("scaler"):
            await asyncio.sleep(60)
    assert await world.bus.bounds([JOURNAL]) == before


@in_virtual_time
async def test_an_unknown_table_stops_the_service_before_it_writes():
    world, _ = await world_with_rows({"forecasts": {"a/a": 1}})
    await assert_stops_without_writing(world, "journal of scaler/0 .* the table 'forecasts' is unknown")


@in_virtual_time
async def test_an_unknown_kind_of_journal_entry_stops_the_service_before_it_writes():
    world, journal = await world_with_rows()
    await world.bus.send(list(pack(JOURNAL, Frame("delta", "scaler/0", journal.epoch, b"{}"))))
    await assert_stops_without_writing(world, "journal of scaler/0 .* the kind 'delta' is unknown")


@in_virtual_time
async def test_an_unknown_table_that_is_empty_again_stops_nothing():
    world, _ = await world_with_rows({"forecasts": {"a/a": 1}}, {"forecasts": {"a/a": None}})
    async with world.running():
        await world.keep_busy("a", 1)
    assert len(world.workers("a")) == 1


@in_virtual_time
async def test_a_row_with_an_unknown_value_stops_the_service():
    world, _ = await world_with_rows({"departures": {"a/w": {"stage": "frozen", "since": 1, "due": 2}}})
    with stops("A row in the journal of scaler/0 cannot be read: a/w.stage"):
        async with world.running("scaler"):
            await asyncio.sleep(60)


@in_virtual_time
async def test_a_message_of_an_unknown_kind_waits_for_the_version_that_knows_it(monkeypatch):
    world = World(a=1)

    def wrap_as_a_later_intake(message, *label):
        frame = wire.wrap(message, *label)
        return frame._replace(kind="Forecast") if isinstance(message, TaskEventBatch) else frame

    monkeypatch.setattr(publisher, "wrap", wrap_as_a_later_intake)

    with stops("A message from intake/0 cannot be read: the kind 'Forecast' is unknown"):
        async with world.running():
            await asyncio.sleep(10)
            await world.publish("task-submitted", tenant="a", task="t")
            await asyncio.sleep(60)
    assert not world.workers("a")

    monkeypatch.setitem(wire.MESSAGES, "Forecast", TaskEventBatch)
    async with world.running():
        await world.until(lambda: world.workers("a"))
