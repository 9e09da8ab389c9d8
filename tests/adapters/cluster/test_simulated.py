"""What the simulated cluster promises beyond the contract: exact times, and what each delta holds."""

from dataclasses import replace

import pytest

from loadtest.stack.faulty_cluster import FaultyCluster
from sublet.controllers.framework.cluster import (
    Admit,
    Deployment,
    Evict,
    Failure,
    Node,
    Pod,
    RetryPods,
    Scale,
)

CORE = {"cpu": 1000}


@pytest.fixture
def cluster():
    """Two workers, ready since time 5, fill the one node."""
    cluster = FaultyCluster(pod_start_s=5)
    cluster.put_node(Node("node", {"cpu": 2000}))
    cluster.put_deployment(Deployment("apps", "w", 2, CORE, gated=False), 0)
    cluster.advance(5)
    cluster.changes()
    return cluster


def evict(cluster, name, now, grace_s=30):
    assert (
        cluster.apply(Evict("apps", name, cluster.pods[f"apps/{name}"].uid, grace_s), now).outcome == "done"
    )


def test_nothing_is_due_or_new_in_a_settled_cluster(cluster):
    assert (cluster.next_deadline(), cluster.changes()) == (None, None)


def test_a_pod_is_seen_terminating_before_it_is_seen_gone(cluster):
    evict(cluster, "w-1", now=10)
    cluster.advance(10)

    first = cluster.changes()
    assert (first.pods["apps/w-1"].killed_at, first.pods["apps/w-3"].node) == (40, None)
    assert cluster.next_deadline() == 10
    second = cluster.changes()
    assert (second.pods["apps/w-1"], second.pods["apps/w-3"].node) == (None, "node")
    assert cluster.next_deadline() == 15


@pytest.mark.parametrize(("linger_s", "exits_at"), [(7, 17), (100, 40)])
def test_a_pod_lingers_within_its_grace_and_its_successor_starts_from_then(cluster, linger_s, exits_at):
    cluster.linger = lambda pod: linger_s
    evict(cluster, "w-1", now=10)
    assert cluster.next_deadline() == exits_at
    cluster.advance(exits_at + 1)
    assert cluster.next_deadline() == exits_at + 5


def test_a_stuck_pod_holds_its_room_until_it_is_killed(cluster):
    cluster.stick("apps/w-1")
    evict(cluster, "w-1", now=10)
    assert cluster.next_deadline() is None
    assert cluster.pods["apps/w-3"].unschedulable
    cluster.kill("apps/w-1", 1000)
    assert cluster.pods["apps/w-3"].node == "node"


def test_scaling_down_takes_gated_then_unbound_then_starting_then_newest(cluster):
    cluster.put_node(Node("node", {"cpu": 3000}))
    cluster.apply(Scale("apps", "w", 4, 2), 5)
    cluster.put_deployment(Deployment("apps", "w", 6, CORE), 5)
    cluster.apply(Admit("apps", "w-6", cluster.pods["apps/w-6"].uid, "seat", "nowhere"), 5)

    order = []
    for replicas in range(5, -1, -1):
        before = set(cluster.pods)
        cluster.apply(Scale("apps", "w", replicas, replicas + 1), 6)
        cluster.advance(6)
        order += before - set(cluster.pods)
    assert order == [f"apps/w-{number}" for number in (5, 6, 4, 3, 2, 1)]


def test_a_foreign_pod_takes_room_and_is_not_replaced(cluster):
    cluster.put_node(Node("other", CORE))
    cluster.put_pod(Pod("system", "agent", "1", CORE, node="other", ready=True))
    cluster.apply(Scale("apps", "w", 3, 2), 6)
    assert cluster.pods["apps/w-3"].unschedulable

    cluster.kill("system/agent", 7)

    assert [pod.node for pod in cluster.pods.values()] == ["node", "node", "other"]


def test_a_renamed_pod_takes_the_gated_ones_place_in_its_deployment(cluster):
    cluster.put_deployment(Deployment("apps", "w", 3, CORE), 6)
    cluster.rename = lambda pod: "w-4"
    cluster.apply(Admit("apps", "w-3", cluster.pods["apps/w-3"].uid, "seat", "node"), 6)

    pods = cluster.changes().pods
    assert pods["apps/w-3"] is None
    assert (pods["apps/w-4"].seat, pods["apps/w-4"].gated) == ("seat", False)
    cluster.apply(Scale("apps", "w", 4, 3), 7)
    assert [pod.name for pod in cluster.pods.values()] == ["w-1", "w-2", "w-4", "w-5"]


def test_admission_may_grow_a_pod_or_refuse_it(cluster):
    cluster.admission = lambda pod: replace(pod, requests={"cpu": 1500})
    cluster.apply(Scale("apps", "w", 3, 2), 6)
    assert cluster.pods["apps/w-3"].requests == {"cpu": 1500}

    refusal = Failure("FailedCreate", "denied by a webhook")
    cluster.admission = lambda pod: refusal
    cluster.apply(Scale("apps", "w", 4, 3), 7)
    assert (len(cluster.pods), cluster.deployments["apps/w"].failure) == (3, refusal)


def test_a_refused_replica_set_backs_off_until_it_is_told_to_retry(cluster):
    cluster.put_quota("apps", {"cpu": 2000})
    cluster.apply(Scale("apps", "w", 3, 2), 10)
    cluster.advance(1100)
    cluster.put_quota("apps", None)
    assert (len(cluster.pods), cluster.next_deadline()) == (2, 2033)

    cluster.apply(RetryPods("apps", "w"), 1100)

    assert (len(cluster.pods), cluster.deployments["apps/w"].failure) == (3, None)


@pytest.mark.parametrize("reason", ["ImagePullBackOff", "CrashLoopBackOff", "FailedMount"])
def test_a_pod_that_cannot_start_says_why_and_starts_once_the_cause_is_gone(cluster, reason):
    failure = Failure(reason, 'secret "key" not found')
    cluster.start_failure = lambda pod: failure
    cluster.kill("apps/w-1", 10)
    cluster.advance(30)
    pod, warnings = cluster.pods["apps/w-3"], cluster.everything().warnings.values()
    assert [pod.failure or each.failure for each in warnings or [None]] == [failure]
    assert (pod.ready, pod.crashed) == (False, reason == "CrashLoopBackOff")

    cluster.start_failure = lambda pod: None
    assert cluster.next_deadline() == 45
    cluster.advance(45)

    assert cluster.pods["apps/w-3"] == replace(pod, ready=True, failure=None, crashed=False, started_at=45)


def test_a_pod_is_ready_only_once_its_probe_passes(cluster):
    cluster.becomes_ready = lambda pod: False
    cluster.kill("apps/w-1", 10)
    cluster.advance(1000)
    assert not cluster.pods["apps/w-3"].ready
    cluster.becomes_ready = lambda pod: True
    cluster.advance(1010)
    assert cluster.pods["apps/w-3"].ready


def test_a_crashed_container_is_restarted(cluster):
    cluster.crash("apps/w-1", 10)
    assert (cluster.pods["apps/w-1"].crashed, cluster.pods["apps/w-1"].ready) == (True, False)
    cluster.advance(20)
    assert (cluster.pods["apps/w-1"].crashed, cluster.pods["apps/w-1"].ready) == (False, True)


def test_a_pod_that_the_scheduler_refuses_is_tried_again(cluster):
    cluster.scheduling_failure = lambda pod: "no device"
    cluster.kill("apps/w-1", 10)
    assert cluster.pods["apps/w-3"].failure == Failure("Unschedulable", "no device")
    cluster.scheduling_failure = lambda pod: None
    cluster.advance(25)
    assert (cluster.pods["apps/w-3"].ready, cluster.pods["apps/w-3"].failure) == (True, None)


def test_a_deleted_pod_has_its_own_grace_whatever_its_budget_and_a_later_eviction(cluster):
    cluster.linger = lambda pod: 10_000
    cluster.protect("apps/w-1")
    cluster.delete("apps/w-1", 10, grace_s=3600)
    evict(cluster, "w-1", now=20)
    assert cluster.next_deadline() == 3610
