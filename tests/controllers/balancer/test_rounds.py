from dataclasses import replace

import pytest

from sublet.controllers.framework.constraints import LOCK, TOKEN, Constraints, Requirement, Taint, Toleration
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.resources import thousandths
from tests.controllers.balancer.bench import MARKS, Bench, policy_with


def hot(bench=None, **pod):
    """A node at 80%, of which one pod of 10% may move."""
    bench = bench or Bench()
    bench.put("ballast", "hot", 70, fixed="has local storage")
    bench.put("x", "hot", 10, **pod)
    return bench


def test_a_move_is_reported_until_its_pod_has_gone_and_then_all_falls_quiet():
    bench = hot()
    assert bench.read(0) == ["x"]
    move, [eviction] = bench.told.moves["default/x"], bench.evictions
    assert (move.uid, move.destination, move.worker) == ("uid-x", "cool", None)
    assert (eviction.uid, eviction.tasks, eviction.pool) == ("uid-x", [], None)
    assert "cpu is at 80%, above its mark of 75%" in eviction.message
    bench.remove("x")
    assert bench.told.moves == {}
    bench.read(30)
    assert not bench.told.node_loads["hot"].over
    bench.read(400)
    assert (bench.told.node_loads, bench.balancer.next_deadline()) == ({}, None)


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
    bench = hot(**pod)
    bench.change("cool", **node)
    assert bench.read(0) + bench.read(30) + bench.read(60) == []
    assert bench.told.moves == {}
    heat = bench.told.node_loads["hot"]
    assert heat.over and "Node hot is hot" in heat.message and why in heat.message
    assert [remark.message for remark in bench.remarks] == [heat.message]


def test_a_pod_goes_where_its_tolerations_and_selector_allow():
    bench = hot(constraints=Constraints({"disk": "ssd"}, tolerations=(Toleration("gpu"),)))
    bench.change("cool", labels={"disk": "ssd"}, taints=(Taint("gpu"),))
    assert bench.read(0) == ["x"]


def test_a_held_node_loses_no_pods():
    bench = hot()
    bench.change("hot", taints=(Taint(LOCK, "1"),))
    assert (bench.read(0), bench.told.node_loads["hot"].reason) == ([], "Held")


def test_a_namesake_of_the_pod_that_was_measured_stays():
    bench = hot()
    bench.step(PodInventory(pods={"default/x": replace(bench.pods["default/x"], uid="new")}))
    assert bench.read(0) == []


def test_a_reading_of_an_unknown_node_cannot_evict_the_clusters_pods():
    bench = hot()
    renamed = [
        each._replace(event=each.event.model_copy(update={"node": each.id * 2, "allocatable": {"cpu": 100}}))
        for each in bench.readings()
    ]
    bench.step(*renamed)
    assert (bench.evictions, bench.told.node_loads["hothot"].reason) == ([], "NothingMovable")


@pytest.mark.parametrize("labels", [{"koordinator.sh/priority-class": "koord-prod"}, {"tier": "web"}])
def test_labels_make_a_pod_prod(labels):
    bench = Bench(prodHighThresholds={"cpu": 30}, prodSelector={"tier": "web"})
    for name, own in (("batch", {}), ("p", labels), ("q", labels)):
        bench.put(name, "hot", 20, labels=own)
    assert bench.read(0) == ["p"]


def test_a_pod_that_stays_is_waited_for_and_then_another_is_tried():
    bench = hot()
    bench.put("y", "hot", 2, priority=1)
    assert [bench.read(at) for at in range(0, 600, 30)] == [["x"], [], ["y"], *[[]] * 17]


def test_a_move_is_charged_to_its_destination_until_a_reading_shows_it():
    bench = hot(Bench(("hot", "cool", "later"), highThresholds={"cpu": 55}, lowThresholds={}))
    bench.put("base", "cool", 40)
    bench.put("heavy", "later", 50, fixed="has local storage")
    assert bench.read(0) == ["x"]
    bench.remove("x")
    bench.put("y", "later", 10)
    assert bench.read(30) + bench.read(60) == []
    assert bench.read(90) == ["y"]


def test_a_workload_loses_only_so_many_pods_in_five_minutes():
    bench = Bench(maxEvictionsPerNode=9, maxEvictionsPerWorkload=1)
    for n in range(10):
        bench.put(f"w{n}", "hot", 10, workload="Deployment/w")
    assert bench.read(0) == ["w0"]
    bench.remove("w0")
    assert (bench.read(150), bench.read(270), bench.read(300)) == ([], [], ["w1"])


def test_a_workload_that_comes_back_is_not_chased():
    bench = hot()
    bench.read(0)
    bench.remove("x")
    bench.put("x2", "hot", 10, workload="Deployment/x")
    assert not any(bench.read(at) for at in range(30, 3000, 30))
    assert "came back" in bench.told.node_loads["hot"].message


def test_a_restart_repeats_no_eviction_and_keeps_the_move():
    bench = hot()
    bench.put("y", "hot", 9, priority=1)
    old = bench.readings()
    assert bench.read(0) == ["x", "y"]
    bench.time = 40
    bench.restart()
    bench.step(*old)
    assert (len(bench.evictions), set(bench.told.moves)) == (2, {"default/x", "default/y"})


def test_a_workers_move_is_only_reported_and_counts_as_done_during_its_notice():
    bench = hot(worker=True)
    bench.put("y", "hot", 2, priority=1)
    assert not any(bench.read(at) for at in range(0, 210, 30))
    assert [move.worker for move in bench.told.moves.values()] == ["a/x"]


@pytest.mark.parametrize(
    "change",
    [
        lambda bench: bench.cores.update(ballast=50),
        lambda bench: bench.put("newcomer", "cool", 70),
        lambda bench: bench.put("newcomer", "cool", 0, requests={"pods": 110}),
        lambda bench: bench.change("cool", cordoned=True),
        lambda bench: (setattr(bench, "policy", policy_with(MARKS, paused=True)), bench.report()),
        lambda bench: (setattr(bench, "policy", policy_with(None)), bench.report()),
    ],
    ids=["cooled", "destination warm", "destination full", "cordoned", "paused", "no balance"],
)
def test_a_workers_move_is_given_up(change):
    bench = hot(worker=True)
    bench.read(0)
    assert bench.told.moves
    change(bench)
    bench.read(30)
    assert bench.told.moves == {}


def test_a_round_waits_until_all_that_was_said_has_been_heard():
    bench = hot()
    bench.time = 5
    bench.step(*bench.readings(), heard=4)
    assert (bench.evictions, bench.balancer.next_deadline()) == ([], 5)
    bench.step()
    assert len(bench.evictions) == 1


@pytest.mark.parametrize(("at", "reason"), [(999, "FutureReading"), (290, "ReadingOutOfOrder")])
def test_untimely_readings_evict_nothing_and_do_not_flood(at, reason):
    bench = Bench(["hot", *map(str, range(50))])
    bench.read(300)
    hot(bench)
    bench.step(*bench.readings(at))
    bench.step(*bench.readings(at))
    assert (bench.evictions, [remark.reason for remark in bench.remarks]) == ([], [reason] * 10)


def test_a_node_that_has_gone_is_forgotten():
    bench = hot(Bench(samples=2))
    bench.read(0)
    del bench.nodes["cool"]
    bench.step(ClusterReport(nodes={"cool": None}))
    assert (bench.read(30), bench.told.node_loads["hot"].reason) == ([], "NoCoolNode")


def with_small_pods(hog, count, cores):
    bench = Bench(maxEvictionsPerNode=100)
    bench.put("hog", "hot", hog, fixed="has local storage")
    for n in range(count):
        bench.put(f"small-{n}", "hot", cores)
    return bench


@pytest.mark.parametrize(("hog", "cores"), [(90, 0.04), (90, 0.3), (75.1, 0.04)])
def test_small_pods_stay_beside_a_hog_that_cannot_move(hog, cores):
    bench = with_small_pods(hog, 8, cores)
    assert not any(bench.read(at) for at in range(0, 900, 30))
    heat = bench.told.node_loads["hot"]
    assert heat.reason == "NothingHelps"
    assert "each of 8 pods uses too little to help; one pod has local storage" in heat.message


@pytest.mark.parametrize(("hog", "moved"), [(70, 30), (75, 40), (78, 30)])
def test_small_pods_move_when_together_they_help(hog, moved):
    assert len(with_small_pods(hog, 40, 0.5).read(0)) == moved


@pytest.mark.parametrize("hog", [70, 80], ids=["the node cools", "the node stays hot"])
def test_small_pods_do_not_go_ahead_of_the_pod_that_makes_the_difference(hog):
    bench = with_small_pods(hog, 8, 0.04)
    bench.put("large", "hot", 15, priority=100)
    assert bench.read(0) == ["large"]


def test_small_pods_do_not_count_on_a_large_one_that_fits_nowhere():
    bench = with_small_pods(60, 8, 0.04)
    bench.put("large", "hot", 30, requests={"cpu": 101}, priority=100)
    assert (bench.read(0), bench.told.node_loads["hot"].reason) == ([], "NothingFits")


def test_a_workers_move_is_given_up_when_its_destination_runs_out_of_unmarked_memory():
    bench = hot(worker=True)
    bench.change("cool", allocatable=thousandths({"cpu": 100, "memory": 100, "pods": 110}))
    bench.read(0)
    assert bench.told.moves
    bench.time, (source, destination) = 30, bench.readings(30)
    destination.event.usage["memory"] = 101
    bench.step(source, destination)
    assert bench.told.moves == {}


def test_readings_that_are_too_far_apart_are_reported_once_and_the_status_does_not_flap():
    bench = hot(Bench(samples=5))
    assert bench.read(0) + bench.read(300) == []
    heat = bench.told.node_loads["hot"]
    assert (heat.reason, heat.over, list(bench.told.node_loads)) == ("ReadingsTooFarApart", True, ["hot"])
    assert "readings are 5m apart, and a move needs 5 in a row that are less than 3m apart" in heat.message
    for bench.time in range(310, 1800, 10):
        bench.step(*bench.readings() * (bench.time % 300 == 0))
        assert bench.told.node_loads == {"hot": heat}
    assert (bench.evictions, [remark.message for remark in bench.remarks]) == ([], [heat.message])

    assert [bench.read(at) for at in range(1800, 1950, 30)] == [[], [], [], [], ["x"]]


def test_a_node_that_was_seldom_read_is_no_longer_hot_once_its_readings_stop():
    bench = hot(Bench(samples=5))
    bench.read(0)
    bench.read(300)
    while (due := bench.balancer.next_deadline()) is not None:
        bench.time = due
        bench.step()
    assert (bench.time, bench.told.node_loads) == (780, {})


def test_readings_count_as_in_a_row_although_each_goes_stale_before_the_next_arrives():
    bench = hot(Bench(samples=3))
    for taken in (0, 150, 300):
        bench.time = taken + 60
        bench.step(*bench.readings(taken))
    assert [eviction.worker for eviction in bench.evictions] == ["x"]


def test_a_node_without_a_reading_is_named_when_no_node_is_cool():
    bench = hot()
    bench.step(bench.readings()[0])
    assert "and node cool has no usable reading from the last 3m" in bench.told.node_loads["hot"].message
