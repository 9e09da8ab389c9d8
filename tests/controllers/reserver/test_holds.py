from dataclasses import replace

import pytest

from sublet.controllers.framework.cluster import Node, Pod
from sublet.controllers.framework.constraints import LOCK, Taint
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from tests.controllers.reserver.harness import ReserverHarness, allocations, gang, gangs, nodes

GANG = gang(exclusive=True, count=2, drain_timeout="5m")
ALLOCATION = GangAllocation("s1", ("a", "b"), GANG, 0, cleared=True)
DRAINING, GRANTED = ("draining", "Locking"), ("granted", "Empty")


def locked(name, hold="s1", **fields):
    return Node(name, {}, taints=(Taint(LOCK, hold),), **fields)


def worker(node, seat=None):
    pod = Pod("default", "w", "uid", {}, node=node, seat=seat)
    return ClusterReport(worker_pods={"b/w": WorkerPod("b/b", pod) if node else None})


def reports():
    return nodes(locked("a"), locked("b")), gangs(t=GANG), allocations(t=ALLOCATION)


def test_a_hold_is_granted_once_all_its_locks_have_settled():
    reserver = ReserverHarness(
        nodes(locked("a"), locked("b", "other")), gangs(t=GANG), allocations(t=ALLOCATION)
    )
    assert reserver.controller.next_deadline() is None
    reserver.step(nodes(locked("b")), at=10, watermark=9)
    assert reserver.controller.next_deadline() == 12
    assert reserver.step(at=20, watermark=11.9).grants == {}
    assert reserver.step(watermark=12).grants == {"a/t": "s1"}
    assert reserver.holds == [DRAINING, GRANTED]
    assert reserver.controller.next_deadline() is None


def test_a_worker_that_raced_the_lock_finishes_first():
    reserver = ReserverHarness(*reports())
    reserver.step(worker("b"), at=1)
    assert reserver.step(at=2).grants == {}
    assert reserver.step(worker(None), at=60).grants == {"a/t": "s1"}


@pytest.mark.parametrize("other", [worker("elsewhere"), worker("a", ALLOCATION.seats[0])])
def test_its_own_workers_and_those_elsewhere_are_not_waited_for(other):
    assert ReserverHarness(*reports(), other).step(at=2).grants == {"a/t": "s1"}


@pytest.mark.parametrize("lapse", [Node("a", {}), locked("a", down_since=1)])
def test_settling_starts_again_after_a_lapse(lapse):
    reserver = ReserverHarness(*reports())
    reserver.step(nodes(lapse), at=1)
    assert reserver.step(nodes(locked("a")), at=5).grants == {}
    assert reserver.step(at=7).grants == {"a/t": "s1"}


def test_blocking_pods_are_named_once_and_waited_for():
    reserver = ReserverHarness(*reports(), blocked := nodes(locked("a", blocking_pods=("shop/web",))))
    assert reserver.step(at=2).grants == reserver.step(blocked, at=3).grants == {}
    assert reserver.warnings == ["The hold of a/t waits for these pods to end: shop/web."]
    assert reserver.step(nodes(locked("a"))).grants == {"a/t": "s1"}


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        (gangs(t=None), "Ended"),
        (gangs(t=replace(GANG, round=1)), "Retry"),
        (gangs(), "Yielded"),
        (nodes(locked("a", down_since=2)), "NodeLost"),
        (ClusterReport(nodes={"b": None}), "NodeLost"),
    ],
)
def test_a_release_says_why_even_if_the_scalers_report_comes_first(report, reason):
    reserver = ReserverHarness(*reports())
    reserver.step(at=2)
    reserver.step(allocations(t=None), at=3, watermark=2)
    assert reserver.step(report, watermark=3).grants == {"a/t": None}
    assert reserver.holds == [DRAINING, GRANTED, ("released", reason)]


def test_a_new_allocation_is_a_new_hold():
    reserver = ReserverHarness(*reports())
    reserver.step(allocations(t=replace(ALLOCATION, id="s2")), at=1)
    assert reserver.step(at=9).grants == {}
    assert reserver.holds == [DRAINING, ("released", "Yielded"), DRAINING]


def test_each_event_is_written_once_across_restarts():
    reserver = ReserverHarness(*reports())
    assert reserver.restart(*reports()).grants == {}
    reserver.step(at=2)
    assert reserver.restart(*reports()).grants == {"a/t": "s1"}
    for _ in range(2):
        assert reserver.restart(nodes(locked("a"), locked("b"))).grants == {}
    assert reserver.holds == [DRAINING, GRANTED, ("released", "Ended")]


def test_an_allocation_that_is_not_exclusive_is_no_hold():
    reserver = ReserverHarness(*reports()[:2], allocations(t=replace(ALLOCATION, gang=gang(count=2))))
    assert reserver.step(at=9).grants == {}
    assert reserver.holds == []
