"""The observer goes through many pods in slices, and only when it must."""

import pytest

from loadtest.stack.rigs.stores import rows_of
from sublet.controllers.framework import slices
from sublet.controllers.framework.cluster import ClusterDelta, Pod
from sublet.controllers.framework.controller import AT_ONCE, Now, Resync, Shard
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.observer.policy import deletion_delay
from sublet.controllers.observer.service import Observer
from sublet.controllers.observer.workers.adoption import PodAdoption
from tests.scenario import node, policy, tenant

BALANCE = {"highThresholds": {"cpu": 75}}
PODS = {f"default/w{n}": Pod("default", f"w{n}", str(n), {"cpu": 1}, "a", "n1") for n in range(10)}
RELIST = ClusterDelta(True, {"n1": node("n1", 4)}, PODS)
NOW = Now(0, 0)


@pytest.fixture
def counted(monkeypatch):
    """The pods for which the observer has made a row."""
    pods, worker_pod = [], PodAdoption.worker_pod
    monkeypatch.setattr(slices, "PODS_PER_SLICE", 3)
    monkeypatch.setattr(PodAdoption, "worker_pod", lambda *a, **k: pods.append(a[2]) or worker_pod(*a, **k))
    return pods


def settle(observer, kind, *inputs):
    outputs = observer.step(inputs, NOW)
    while observer.next_deadline() == AT_ONCE:
        outputs += observer.step([], NOW)
    return [each for each in outputs if isinstance(each, kind)]


def test_a_relist_goes_in_slices_and_a_change_meanwhile_follows_it(counted):
    observer = Observer(TrackedStore({}), Shard())
    assert (observer.step([policy(tenant("a"), balance=BALANCE), RELIST], NOW), len(counted)) == ([], 3)
    gone = ClusterDelta(pods={"default/w0": None})
    *parts, full, _, change = settle(observer, PodInventory | ClusterReport, gone)
    assert [(each.full, len(each.pods)) for each in parts] == [(True, 3), (False, 3), (False, 3), (False, 1)]
    assert (len(full.worker_pods), len(counted), change.worker_pods) == (10, 10, {"a/w0": None})


def test_a_resync_or_a_new_reservation_counts_no_pod_again(counted):
    observer = Observer(TrackedStore({}), Shard())
    [first] = settle(observer, ClusterReport, policy(tenant("a")), RELIST)
    counted.clear()
    assert settle(observer, ClusterReport, Resync()) == [first]
    [report] = settle(observer, ClusterReport, policy(tenant("a", reserved=2)))
    assert (report.full, report.worker_pods, counted) == (True, first.worker_pods, [])


def test_pods_are_still_adopted_after_a_crash_between_two_slices(counted):
    Observer(store := TrackedStore({}), Shard()).step([policy(tenant("a")), RELIST], NOW)
    successor = Observer(TrackedStore(rows_of(store)), Shard())
    [report] = settle(successor, ClusterReport, policy(tenant("a")), RELIST)
    assert [each.is_adopted for each in report.worker_pods.values()] == [True] * 10


def test_many_deleted_objects_are_checked_for_conflicts_together(monkeypatch):
    observer, checks, conflicts_in = Observer(TrackedStore({}), Shard()), [], deletion_delay.conflicts_in
    settle(observer, object, policy(*(tenant(f"t{n}") for n in range(20))))
    monkeypatch.setattr(
        deletion_delay, "conflicts_in", lambda each: checks.append(each) or conflicts_in(each)
    )
    [report] = settle(observer, ClusterReport, policy())
    assert (len(report.policy.pools), len(checks)) == (20, 1)
