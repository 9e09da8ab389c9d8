"""The garbage collector's settings, with small numbers."""

import asyncio
import gc
import weakref
from dataclasses import replace

import pytest

from sublet.runtime import process
from sublet.runtime.journal import Journal
from sublet.runtime.term import startup
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import World


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def full_collections(monkeypatch):
    monkeypatch.setattr(process, "YOUNG_OBJECTS", 100)
    monkeypatch.setattr(process, "GROWTH_IN_BLOCKS", 5000)
    thresholds, callbacks, seen = gc.get_threshold(), gc.callbacks[:], []
    process.collect_garbage_seldom()
    gc.collect()
    gc.callbacks.append(lambda phase, info: (phase, info["generation"]) == ("stop", 2) and seen.append(info))
    yield seen
    gc.callbacks[:] = callbacks
    gc.set_threshold(*thresholds)
    gc.unfreeze()


def test_rows_that_grow_old_and_are_replaced_cause_no_full_collection(full_collections):
    for _ in range(50):
        rows = [[] for _ in range(1000)]
        rows.clear()
    assert full_collections == []


def test_cycles_that_grow_old_do_not_pile_up(full_collections):
    watched = []
    for _ in range(50):
        cycles = [Cycle() for _ in range(1000)]
        watched.append(weakref.ref(cycles[0]))
    assert sum(each() is not None for each in watched) < 10


@in_virtual_time
async def test_a_large_controller_is_freed_before_the_next_term_restores_another(monkeypatch):
    controllers, copies, restore = [], [], startup._restore

    def watched_restore(service, store, shard):
        if service.name != "ledger":
            return restore(service, store, shard)
        copies.append(sum(each() is not None for each in controllers))
        controllers.append(weakref.ref(store))
        return restore(service, store, shard)

    monkeypatch.setattr(startup, "_restore", watched_restore)
    monkeypatch.setattr(Journal, "is_large", property(lambda self: self.sender.startswith("ledger")))
    world = World(a=1)
    world.topics = replace(world.topics, shards=1)
    world.context = replace(world.context, topics=world.topics)
    gc.disable()
    try:
        async with world.running():
            await world.keep_busy("a", 1)
            world.connection.refuses = lambda record: record.topic == world.topics.journal("ledger")
            await world.publish("task-submitted", tenant="a", task="more")
            await asyncio.sleep(0.9)
            world.connection.refuses = lambda record: False
            await world.until(lambda: len(copies) == 2)
    finally:
        gc.enable()
    assert copies == [0, 0]
