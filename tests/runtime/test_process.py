"""The garbage collector's settings, with small numbers."""

import asyncio
import gc
import weakref

import pytest

from sublet.runtime import process
from tests.runtime.virtual_time import in_virtual_time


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
async def test_terms_that_end_together_are_freed_by_one_collection(full_collections):
    controller = Cycle()
    gc.collect(1)
    watched = weakref.ref(controller)
    del controller
    for _ in range(3):
        process.collect_after_term()
    await asyncio.sleep(2 * process.AFTER_TERM_S)
    assert (watched(), len(full_collections)) == (None, 1)
