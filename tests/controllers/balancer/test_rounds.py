from dataclasses import replace

import pytest

from sublet.controllers.framework.constraints import LOCK, TOKEN, Constraints, Requirement, Taint, Toleration
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.resources import thousandths
from tests.controllers.balancer.harness import THRESHOLDS, BalancerHarness, policy_with


def hot(harness=None, **pod):
    """A node at 80%, of which one pod of 10% may move."""
    harness = harness or BalancerHarness()
    harness.put("ballast", "hot", 70, fixed="has local storage")
    harness.put("x", "hot", 10, **pod)
    return harness


def test_a_move_is_reported_until_its_pod_has_gone_and_then_all_falls_quiet():
    harness = hot()
    assert harness.read(0) == ["x"]
    move, [eviction] = harness.reported.moves["default/x"], harness.evictions
    assert (move.uid, move.destination, move.worker) == ("uid-x", "cool", None)
    assert (eviction.uid, eviction.tasks, eviction.pool) == ("uid-x", [], None)
    assert "cpu is at 80%, above its mark of 75%" in eviction.message
    harness.remove("x")
    assert harness.reported.moves == {}
    harness.read(30)
    assert not harness.reported.node_loads["hot"].over
    harness.read(400)
    assert (harness.reported.node_loads, harness.balancer.next_deadline()) == ({}, None)


@pytest.mark.parametrize(
    ("node", "pod", "why"),
    [
        ({"cordoned": True}, {}, "every cool node is cordoned"),
        ({"down_since": 0}, {}, "every cool node is down"),
        ({"taints": (Taint(LOCK, "1"),)}, {}, "every cool node is held"),
        ({"taints": (Taint("gpu"),)}, {}, "taints or selectors"),
        ({"taints": (Taint("gpu"),)}, {"worker": True}, "taints or selectors"),
        ({"labels": {TOKEN: "t"}}, {}, "taints or selectors"),
        ({}, {"constraints": Constraints({"disk": "ssd"})}, "taints or selectors"),
        ({}, {"constraints": Constraints(affinity=((Requirement("disk", "Exists"),),))}, "or selectors"),
        ({}, {"requests": {"cpu": 101}}, "fits on no cool node"),
        ({}, {"requests": {"nvidia.com/gpu": 1}}, "fits on no cool node"),
        ({"allocatable": thousandths({"cpu": 100, "pods": 0})}, {}, "fits on no cool node"),
        ({}, {"workload": None}, "one pod has no owner"),
        ({}, {"priority": 2_000_000_000}, "one pod is system-critical"),
        ({}, {"pod": {"resident": True}}, "one pod belongs to its node"),
        ({}, {"worker": True, "pod": {"job": "j"}}, "one pod was started for one task"),
    ],
)
def test_a_node_that_stays_hot_says_why_once(node, pod, why):
    harness = hot(**pod)
    harness.change("cool", **node)
    assert harness.read(0) + harness.read(30) + harness.read(60) == []
    assert harness.reported.moves == {}
    heat = harness.reported.node_loads["hot"]
    assert heat.over and "Node hot is hot" in heat.message and why in heat.message
    assert [remark.message for remark in harness.warnings] == [heat.message]


def test_a_pod_goes_where_its_tolerations_and_selector_allow():
    harness = hot(constraints=Constraints({"disk": "ssd"}, tolerations=(Toleration("gpu"),)))
    harness.change("cool", labels={"disk": "ssd"}, taints=(Taint("gpu"),))
    assert harness.read(0) == ["x"]


def test_a_held_node_loses_no_pods():
    harness = hot()
    harness.change("hot", taints=(Taint(LOCK, "1"),))
    assert (harness.read(0), harness.reported.node_loads["hot"].reason) == ([], "Held")


def test_a_new_pod_with_the_name_of_the_measured_one_stays():
    harness = hot()
    harness.step(PodInventory(pods={"default/x": replace(harness.pods["default/x"], uid="new")}))
    assert harness.read(0) == []


def test_a_reading_of_an_unknown_node_cannot_evict_the_clusters_pods():
    harness = hot()
    renamed = [
        each._replace(event=each.event.model_copy(update={"node": each.id * 2, "allocatable": {"cpu": 100}}))
        for each in harness.readings()
    ]
    harness.step(*renamed)
    assert (harness.evictions, harness.reported.node_loads["hothot"].reason) == ([], "NothingMovable")


@pytest.mark.parametrize("labels", [{"koordinator.sh/priority-class": "koord-prod"}, {"tier": "web"}])
def test_labels_make_a_pod_prod(labels):
    harness = BalancerHarness(prodHighThresholds={"cpu": 30}, prodSelector={"tier": "web"})
    for name, own in (("batch", {}), ("p", labels), ("q", labels)):
        harness.put(name, "hot", 20, labels=own)
    assert harness.read(0) == ["p"]


def test_a_pod_that_stays_is_waited_for_and_then_another_is_tried():
    harness = hot()
    harness.put("y", "hot", 2, priority=1)
    assert [harness.read(at) for at in range(0, 600, 30)] == [["x"], [], ["y"], *[[]] * 17]


def test_a_move_is_charged_to_its_destination_until_a_reading_shows_it():
    harness = hot(BalancerHarness(("hot", "cool", "later"), highThresholds={"cpu": 55}, lowThresholds={}))
    harness.put("base", "cool", 40)
    harness.put("heavy", "later", 50, fixed="has local storage")
    assert harness.read(0) == ["x"]
    harness.remove("x")
    harness.put("y", "later", 10)
    assert harness.read(30) + harness.read(60) == []
    assert harness.read(90) == ["y"]


def test_a_workload_loses_only_so_many_pods_in_five_minutes():
    harness = BalancerHarness(maxEvictionsPerNode=9, maxEvictionsPerWorkload=1)
    for n in range(10):
        harness.put(f"w{n}", "hot", 10, workload="Deployment/w")
    assert harness.read(0) == ["w0"]
    harness.remove("w0")
    assert (harness.read(150), harness.read(270), harness.read(300)) == ([], [], ["w1"])


def test_a_workload_that_comes_back_is_not_chased():
    harness = hot()
    harness.read(0)
    harness.remove("x")
    harness.put("x2", "hot", 10, workload="Deployment/x")
    assert not any(harness.read(at) for at in range(30, 3000, 30))
    assert "came back" in harness.reported.node_loads["hot"].message


def test_a_restart_repeats_no_eviction_and_keeps_the_move():
    harness = hot()
    harness.put("y", "hot", 9, priority=1)
    old = harness.readings()
    assert harness.read(0) == ["x", "y"]
    harness.time = 40
    harness.restart()
    harness.step(*old)
    assert (len(harness.evictions), set(harness.reported.moves)) == (2, {"default/x", "default/y"})


def test_a_workers_move_is_only_reported_and_counts_as_done_during_its_notice():
    harness = hot(worker=True)
    harness.put("y", "hot", 2, priority=1)
    assert not any(harness.read(at) for at in range(0, 210, 30))
    assert [move.worker for move in harness.reported.moves.values()] == ["a/x"]


@pytest.mark.parametrize(
    "change",
    [
        lambda harness: harness.cores.update(ballast=50),
        lambda harness: harness.put("newcomer", "cool", 70),
        lambda harness: harness.put("newcomer", "cool", 0, requests={"pods": 110}),
        lambda harness: harness.change("cool", cordoned=True),
        lambda harness: (setattr(harness, "policy", policy_with(THRESHOLDS, paused=True)), harness.report()),
        lambda harness: (setattr(harness, "policy", policy_with(None)), harness.report()),
    ],
    ids=["cooled", "destination warm", "destination full", "cordoned", "paused", "no balance"],
)
def test_a_workers_move_is_given_up(change):
    harness = hot(worker=True)
    harness.read(0)
    assert harness.reported.moves
    change(harness)
    harness.read(30)
    assert harness.reported.moves == {}


def test_a_round_waits_for_the_watermark():
    harness = hot()
    harness.time = 5
    harness.step(*harness.readings(), watermark=4)
    assert (harness.evictions, harness.balancer.next_deadline()) == ([], 5)
    harness.step()
    assert len(harness.evictions) == 1


@pytest.mark.parametrize(("at", "reason"), [(999, "FutureReading"), (290, "ReadingOutOfOrder")])
def test_untimely_readings_evict_nothing_and_do_not_flood(at, reason):
    harness = BalancerHarness(["hot", *map(str, range(50))])
    harness.read(300)
    hot(harness)
    harness.step(*harness.readings(at))
    harness.step(*harness.readings(at))
    assert (harness.evictions, [remark.reason for remark in harness.warnings]) == ([], [reason] * 10)


def test_a_node_that_has_gone_is_forgotten():
    harness = hot(BalancerHarness(samples=2))
    harness.read(0)
    del harness.nodes["cool"]
    harness.step(ClusterReport(nodes={"cool": None}))
    assert (harness.read(30), harness.reported.node_loads["hot"].reason) == ([], "NoCoolNode")


def with_small_pods(hog, count, cores):
    harness = BalancerHarness(maxEvictionsPerNode=100)
    harness.put("hog", "hot", hog, fixed="has local storage")
    for n in range(count):
        harness.put(f"small-{n}", "hot", cores)
    return harness


@pytest.mark.parametrize(("hog", "cores"), [(90, 0.04), (90, 0.3), (75.1, 0.04)])
def test_small_pods_stay_beside_a_hog_that_cannot_move(hog, cores):
    harness = with_small_pods(hog, 8, cores)
    assert not any(harness.read(at) for at in range(0, 900, 30))
    heat = harness.reported.node_loads["hot"]
    assert heat.reason == "NothingHelps"
    assert "each of 8 pods uses too little to help; one pod has local storage" in heat.message


@pytest.mark.parametrize(("hog", "moved"), [(70, 30), (75, 40), (78, 30)])
def test_small_pods_move_when_together_they_help(hog, moved):
    assert len(with_small_pods(hog, 40, 0.5).read(0)) == moved


@pytest.mark.parametrize("hog", [70, 80], ids=["the node cools", "the node stays hot"])
def test_small_pods_do_not_go_ahead_of_the_pod_that_makes_the_difference(hog):
    harness = with_small_pods(hog, 8, 0.04)
    harness.put("large", "hot", 15, priority=100)
    assert harness.read(0) == ["large"]


def test_small_pods_do_not_count_on_a_large_one_that_fits_nowhere():
    harness = with_small_pods(60, 8, 0.04)
    harness.put("large", "hot", 30, requests={"cpu": 101}, priority=100)
    assert (harness.read(0), harness.reported.node_loads["hot"].reason) == ([], "NothingFits")


def test_a_workers_move_is_given_up_when_its_destination_runs_out_of_unmarked_memory():
    harness = hot(worker=True)
    harness.change("cool", allocatable=thousandths({"cpu": 100, "memory": 100, "pods": 110}))
    harness.read(0)
    assert harness.reported.moves
    harness.time, (source, destination) = 30, harness.readings(30)
    destination.event.usage["memory"] = 101
    harness.step(source, destination)
    assert harness.reported.moves == {}


def test_readings_that_are_too_far_apart_are_reported_once_and_the_status_does_not_flap():
    harness = hot(BalancerHarness(samples=5))
    assert harness.read(0) + harness.read(300) == []
    heat = harness.reported.node_loads["hot"]
    assert (heat.reason, heat.over, list(harness.reported.node_loads)) == (
        "ReadingsTooFarApart",
        True,
        ["hot"],
    )
    assert "readings are 5m apart, and a move needs 5 in a row that are less than 3m apart" in heat.message
    for harness.time in range(310, 1800, 10):
        harness.step(*harness.readings() * (harness.time % 300 == 0))
        assert harness.reported.node_loads == {"hot": heat}
    assert (harness.evictions, [remark.message for remark in harness.warnings]) == ([], [heat.message])

    assert [harness.read(at) for at in range(1800, 1950, 30)] == [[], [], [], [], ["x"]]


def test_a_node_that_was_seldom_read_is_no_longer_hot_once_its_readings_stop():
    harness = hot(BalancerHarness(samples=5))
    harness.read(0)
    harness.read(300)
    while (due := harness.balancer.next_deadline()) is not None:
        harness.time = due
        harness.step()
    assert (harness.time, harness.reported.node_loads) == (780, {})


def test_readings_count_as_in_a_row_although_each_goes_stale_before_the_next_arrives():
    harness = hot(BalancerHarness(samples=3))
    for taken in (0, 150, 300):
        harness.time = taken + 60
        harness.step(*harness.readings(taken))
    assert [eviction.worker for eviction in harness.evictions] == ["x"]


def test_a_node_without_a_reading_is_named_when_no_node_is_cool():
    harness = hot()
    harness.step(harness.readings()[0])
    assert (
        "and node cool has no usable reading from the last 3m" in harness.reported.node_loads["hot"].message
    )
