import random

from sublet.controllers.ledger.queue import pool_queue
from sublet.controllers.ledger.tasks.by_age import KeysByAge, remove_key
from tests.controllers.ledger.queue.harness import QueueHarness


def test_a_pools_queue_agrees_with_a_sorted_list(monkeypatch):
    monkeypatch.setattr(pool_queue, "_CHUNK_TASKS", 2)
    queue, places, chance = pool_queue.PoolQueue(), set(), random.Random(0)
    for turn in range(3000):
        place = chance.randrange(-2, 2), chance.randrange(30)
        if place not in places and chance.random() < (0.9 if turn % 600 < 300 else 0.1):
            places.add(place)
            queue.add(place, str(place))
        elif places and chance.random() < 0.3:
            places.remove(min(places))
            queue.pop()
        else:
            assert queue.discard(place, str(place)) == (place in places)
            places.discard(place)
        assert (queue.first(), len(queue)) == (str(min(places)) if places else None, len(places))


def test_an_index_finds_its_oldest_key_and_gives_memory_back():
    keys = KeysByAge()
    keys.update((str(number), number) for number in reversed(range(2000)))
    keys.sort()
    full_size = keys.__sizeof__()
    assert keys.oldest() == "0"
    del keys["1"]
    keys["1"] = 2000
    for expected in (0, *range(2, 2000)):
        assert keys.oldest() == str(expected)
        remove_key(keys, str(expected))
    assert (keys.oldest(), keys.__sizeof__() < full_size / 10) == ("1", True)


def test_a_restart_keeps_the_order_of_a_queue_and_of_a_job_whatever_the_order_of_the_rows():
    ledger = QueueHarness()
    for name, priority in (("low", -(2**31)), ("x", 0), ("y", 0), ("high", 2**31 - 1)):
        ledger.submit(name, job="job", priority=priority)
    ledger._saved.tables["tasks"] = dict(reversed(ledger._saved.tables["tasks"].items()))
    queue = ledger.restart().controller._backends._own.queue
    assert list(queue.of_job("a", "job")) == ["a/low", "a/x", "a/y", "a/high"]
    assert [ledger.run("w1").task for _ in range(4)] == ["high", "x", "y", "low"]
