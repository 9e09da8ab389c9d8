import math

from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.timers import TenantTimers, Timers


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


def test_a_timer_waits_for_its_own_tenant_and_is_no_deadline_meanwhile():
    timers = TenantTimers()
    for key, due in [("a/1", 1), ("a/2", 2), ("a/moved", 2), ("a/cancelled", 2), ("b/1", 3), ("b/2", 9)]:
        timers.set(key, due)

    assert list(timers.pop_due(Now(5, 5, lagging={"a": 0}))) == ["b/1"]
    timers.set("a/moved", 10)
    timers.cancel("a/cancelled")
    timers.set("a/overdue", 4)
    assert (timers.next_due(), "a/1" in timers, "a/cancelled" in timers) == (9, True, False)
    assert list(timers.pop_due(Now(5, 5, lagging={"a": 1}))) == ["a/1"]
    assert list(timers.pop_due(Now(5, 5))) == ["a/2", "a/overdue"]
