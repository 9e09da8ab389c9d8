from dataclasses import replace

import pytest

from sublet.controllers.framework.cluster import Node, Pod
from sublet.controllers.framework.constraints import LOCK, Taint
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from tests.controllers.reserver.counter import Counter, allocations, gang, gangs, nodes

GANG = gang(exclusive=True, count=2, drain_timeout="5m")
SITE = GangAllocation("s1", ("a", "b"), GANG, 0, cleared=True)
DRAINING, GRANTED = ("draining", "Locking"), ("granted", "Empty")


def locked(name, hold="s1", **fields):
    return Node(name, {}, taints=(Taint(LOCK, hold),), **fields)


def worker(node, seat=None):
    pod = Pod("default", "w", "uid", {}, node=node, seat=seat)
    return ClusterReport(worker_pods={"b/w": WorkerPod("b/b", pod) if node else None})


def reports():
    return nodes(locked("a"), locked("b")), gangs(t=GANG), allocations(t=SITE)


def test_a_hold_is_granted_once_all_its_locks_have_settled():
    counter = Counter(nodes(locked("a"), locked("b", "other")), gangs(t=GANG), allocations(t=SITE))
    assert counter.core.next_deadline() is None
    counter.step(nodes(locked("b")), at=10, heard=9)
    assert counter.core.next_deadline() == 12
    assert counter.step(at=20, heard=11.9).grants == {}
    assert counter.step(heard=12).grants == {"a/t": "s1"}
    assert counter.holds == [DRAINING, GRANTED]
    assert counter.core.next_deadline() is None


def test_a_worker_that_raced_the_lock_finishes_first():
    counter = Counter(*reports())
    counter.step(worker("b"), at=1)
    assert counter.step(at=2).grants == {}
    assert counter.step(worker(None), at=60).grants == {"a/t": "s1"}


@pytest.mark.parametrize("other", [worker("elsewhere"), worker("a", SITE.seats[0])])
def test_its_own_workers_and_those_elsewhere_are_not_waited_for(other):
    assert Counter(*reports(), other).step(at=2).grants == {"a/t": "s1"}


@pytest.mark.parametrize("lapse", [Node("a", {}), locked("a", down_since=1)])
def test_settling_starts_again_after_a_lapse(lapse):
    counter = Counter(*reports())
    counter.step(nodes(lapse), at=1)
    assert counter.step(nodes(locked("a")), at=5).grants == {}
    assert counter.step(at=7).grants == {"a/t": "s1"}


def test_lodgers_are_named_once_and_waited_for():
    counter = Counter(*reports(), lodged := nodes(locked("a", blocking_pods=("shop/web",))))
    assert counter.step(at=2).grants == counter.step(lodged, at=3).grants == {}
    assert counter.remarks == ["The hold of a/t waits for these pods to end: shop/web."]
    assert counter.step(nodes(locked("a"))).grants == {"a/t": "s1"}


@pytest.mark.parametrize(
    ("news", "reason"),
    [
        (gangs(t=None), "Ended"),
        (gangs(t=replace(GANG, round=1)), "Retry"),
        (gangs(), "Yielded"),
        (nodes(locked("a", down_since=2)), "NodeLost"),
        (ClusterReport(nodes={"b": None}), "NodeLost"),
    ],
)
def test_a_release_says_why_even_if_the_scaler_is_heard_first(news, reason):
    counter = Counter(*reports())
    counter.step(at=2)
    counter.step(allocations(t=None), at=3, heard=2)
    assert counter.step(news, heard=3).grants == {"a/t": None}
    assert counter.holds == [DRAINING, GRANTED, ("released", reason)]


def test_a_new_allocation_is_a_new_hold():
    counter = Counter(*reports())
    counter.step(allocations(t=replace(SITE, id="s2")), at=1)
    assert counter.step(at=9).grants == {}
    assert counter.holds == [DRAINING, ("released", "Yielded"), DRAINING]


def test_each_event_is_written_once_across_restarts():
    counter = Counter(*reports())
    assert counter.restart(*reports()).grants == {}
    counter.step(at=2)
    assert counter.restart(*reports()).grants == {"a/t": "s1"}
    for _ in range(2):
        assert counter.restart(nodes(locked("a"), locked("b"))).grants == {}
    assert counter.holds == [DRAINING, GRANTED, ("released", "Ended")]


def test_a_allocation_that_is_not_exclusive_is_no_hold():
    counter = Counter(*reports()[:2], allocations(t=replace(SITE, gang=gang(count=2))))
    assert counter.step(at=9).grants == {}
    assert counter.holds == []
