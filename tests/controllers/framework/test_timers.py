import math

from sublet.controllers.framework.timers import Timers


def test_only_the_latest_deadline_of_each_key_fires_and_the_earliest_first():
    timers = Timers()
    for key, due in [("moved", 1), ("b", 2), ("a", 2), ("cancelled", 1), ("never", 1), ("later", 9)]:
        timers.set(key, due)
    timers.set("moved", 3)
    timers.set("cancelled", None)
    timers.set("never", math.inf)

    assert timers.next_due() == 2
    assert list(timers.pop_due(3)) == ["a", "b", "moved"]
    assert (timers.next_due(), len(timers), "later" in timers) == (9, 1, True)


def test_with_fifo_equal_deadlines_fire_in_the_order_set():
    timers, keys = Timers(fifo=True), [object() for _ in range(5)]
    for key in [*keys, keys[0]]:
        timers.set(key, 1)

    assert list(timers.pop_due(1)) == [*keys[1:], keys[0]]


def test_a_timer_that_is_moved_again_and_again_fires_once_and_fills_no_memory():
    timers = Timers()
    for due in [*range(10_000), 9998, 9999]:
        timers.set("key", due)

    assert len(timers._heap) < 200
    assert list(timers.pop_due(10_000)) == ["key"]
