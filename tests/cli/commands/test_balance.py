"""`sublet replay` with only a Grid and `node-metric` events. Nodes have 100 cores, so a core is a percent."""

import json
from itertools import chain
from pathlib import Path

import pytest

from loadtest.stack.documents import document

MARKS = {"lowThresholds": {"cpu": 45}, "highThresholds": {"cpu": 75}, "prodHighThresholds": {"cpu": 50}}


def batch(name, cpu, **more):
    return {"name": name, "usage": {"cpu": cpu}, **more}


def prod(name, cpu, priority=9500):
    return batch(name, cpu, priority=priority)


def reading(second, node, *pods, **more):
    usage = {"cpu": sum(pod["usage"]["cpu"] for pod in pods)}
    data = {"node": node, "allocatable": {"cpu": 100}, "usage": usage, "pods": pods, **more}
    time = f"2030-01-01T00:{second // 60:02}:{second % 60:02}Z"
    return {"specversion": "1.0", "type": "dev.sublet.node-metric.v1", "time": time, "data": data}


def write_grid(**spec):
    Path("policy.yaml").write_text(json.dumps(document("Grid", "main", **spec)))


@pytest.fixture
def replay(sublet, events):
    """Returns each eviction's minute and second, pod and reason, and what was said on standard error."""

    def run(*readings, selector=None, **balance):
        write_grid(balance=MARKS | {"samples": 1} | balance, nodeSelector=selector or {})
        Path("log").write_text("\n".join(map(json.dumps, readings)))
        result = sublet("replay policy.yaml log")
        evictions = events(result.stdout, "eviction")
        return [
            (e["time"][14:19], e["data"]["worker"], e["data"]["reason"]) for e in evictions
        ], result.stderr

    return run


COOL = reading(0, "cool")
HOT = [batch("a", 20), batch("b", 60, evictable=False)]


def test_total_over_evicts_the_lowest_priority_until_the_node_is_at_its_threshold(replay):
    pods = prod("p", 45), batch("high", 30, priority=5), batch("low", 10, priority=1), batch("lowest", 5)
    evictions, _ = replay(reading(0, "hot", *pods), COOL, maxEvictionsPerNode=9)
    assert evictions == [("00:00", "lowest", "NodeOverloaded"), ("00:00", "low", "NodeOverloaded")]


def test_prod_over_evicts_prod_pods_only(replay):
    evictions, _ = replay(reading(0, "hot", batch("b", 10), prod("p", 45), prod("q", 15, 9000)), COOL)
    assert evictions == [("00:00", "q", "ProdOverloaded")]


def test_both_over_evicts_batch_first_and_leaves_prod_to_a_later_round(replay):
    pods = prod("p", 45), prod("q", 15, 9000)
    first = reading(0, "hot", *pods, batch("b", 20, priority=50_000))
    evictions, _ = replay(first, COOL, reading(10, "hot", *pods))
    assert evictions == [("00:00", "b", "NodeOverloaded"), ("00:30", "q", "ProdOverloaded")]


def test_a_node_at_its_thresholds_is_not_over(replay):
    assert replay(reading(0, "full", prod("p", 50), batch("b", 25)), COOL) == ([], "")


def test_nodes_with_equal_totals_trade_prod_pods(replay):
    nodes = reading(0, "x", prod("p", 48), prod("q", 12, 9000)), reading(0, "y", batch("b", 60))
    assert replay(*nodes, prodLowThresholds={"cpu": 20})[0] == [("00:00", "q", "ProdOverloaded")]


def test_a_pod_that_fits_nowhere_is_passed_over(replay):
    hot = reading(0, "hot", batch("large", 70), batch("small", 10, priority=1))
    assert replay(hot, reading(0, "cool", batch("c", 40)))[0] == [("00:00", "small", "NodeOverloaded")]


def test_a_moved_prod_pod_counts_against_its_destinations_prod_threshold(replay):
    hot = [reading(0, node, prod(f"{node}1", 30, 9000), prod(f"{node}2", 30)) for node in "xy"]
    assert replay(*hot, COOL)[0] == [("00:00", "x1", "ProdOverloaded")]


def test_a_node_that_lost_pods_is_judged_again_only_on_a_newer_reading(replay):
    pods = [batch(f"p{n}", 10) for n in range(10)]
    later = [reading(second, "cool") for second in (0, 40, 80)]
    evictions, _ = replay(reading(0, "hot", *pods), *later, reading(100, "hot", *pods[2:]))
    assert [(time, pod) for time, pod, _ in evictions] == [("00:00", "p0"), ("00:00", "p1"), ("01:40", "p2")]


def test_samples_are_distinct_hot_readings_in_a_row(replay):
    hot = [reading(second, "hot", *HOT) for second in (0, 1, 3, 4, 4, 6)]
    others = reading(2, "hot", batch("a", 20)), reading(5, "hot", usage={}, values={"latency": 3})
    assert replay(*hot, *others, COOL, samples=3)[0] == [("00:06", "a", "NodeOverloaded")]


@pytest.mark.parametrize(("second", "moves"), [(179, 1), (180, 0)])
def test_a_stale_node_is_no_destination(replay, second, moves):
    assert len(replay(COOL, reading(second, "hot", *HOT))[0]) == moves


@pytest.mark.parametrize("in_total", [True, False], ids=["the node's usage", "only its pods' usage"])
@pytest.mark.parametrize(("marked", "other"), [("cpu", "memory"), ("memory", "cpu")])
def test_moves_stop_at_allocatable_whatever_the_thresholds_name(replay, marked, other, in_total):
    def node(name, count, each):
        pods = [{"name": f"{name}-{n}", "usage": {marked: 10, other: each}} for n in range(count)]
        usage = {marked: 10 * count} | ({other: each * count} if in_total else {})
        return reading(0, name, *pods, usage=usage, allocatable={marked: 100, other: 32})

    marks = {"lowThresholds": {marked: 30}, "highThresholds": {marked: 50}, "prodHighThresholds": {}}
    evictions, _ = replay(node("cool", 1, 25), node("hot", 9, 3), maxEvictionsPerNode=10, **marks)
    assert [pod for _, pod, _ in evictions] == ["hot-0", "hot-1"]


def test_readings_five_minutes_apart_move_nothing_and_it_says_why(replay):
    sweeps = [(reading(300 * n, "hot", *HOT), reading(300 * n, "cool")) for n in range(6)]
    evictions, said = replay(*chain(*sweeps), samples=5)
    assert evictions == []
    assert "its last two readings are 5m apart" in said


def test_a_high_threshold_works_alone(replay):
    nodes = reading(0, "hot", *HOT), reading(0, "warm", batch("c", 55))
    assert len(replay(*nodes, lowThresholds={}, prodHighThresholds={})[0]) == 1


def test_thresholds_can_be_deviations_from_the_mean(replay):
    marks = {"lowThresholds": {"cpu": 10}, "highThresholds": {"cpu": 10}, "prodHighThresholds": {}}
    hot = reading(0, "hot", batch("a", 10), batch("b", 30, priority=1))
    evictions, _ = replay(hot, reading(0, "cool", batch("c", 10)), useDeviationThresholds=True, **marks)
    assert evictions == [("00:00", "a", "NodeOverloaded")]
    assert replay(hot, reading(0, "cool", batch("c", 20)), useDeviationThresholds=True, **marks) == ([], "")


@pytest.mark.parametrize(("samples", "time"), [(1, "00:05"), (3, "01:00")])
def test_a_first_reading_counts_though_it_came_before_the_rest_of_the_mean(replay, samples, time):
    marks = {"lowThresholds": {"cpu": 10}, "highThresholds": {"cpu": 20}, "prodHighThresholds": {}}
    sweeps = [(reading(30 * n, "hot", *HOT), reading(30 * n + 1, "cool")) for n in range(samples)]
    evictions, _ = replay(*chain(*sweeps), useDeviationThresholds=True, samples=samples, **marks)
    assert evictions == [(time, "a", "NodeOverloaded")]


def test_a_hot_node_does_not_wait_an_interval_for_a_cool_one_that_is_read_just_after_it(replay):
    evictions, _ = replay(reading(0, "hot", *HOT), reading(1, "cool"), interval="5m")
    assert evictions == [("00:06", "a", "NodeOverloaded")]


@pytest.mark.parametrize(("second", "evicted"), [(1, ["a"]), (59, ["a"]), (60, ["a", "p"])])
def test_an_evicted_pod_that_readings_still_name_is_given_time_to_go(replay, second, evicted):
    pods = batch("a", 20), prod("p", 20), batch("b", 40, evictable=False)
    evictions, _ = replay(reading(0, "hot", *pods), COOL, reading(second, "hot", *pods))
    assert [pod for _, pod, _ in evictions] == evicted


@pytest.mark.parametrize(("label", "moves"), [("x", 1), ("y", 0)])
def test_the_grids_selector_picks_nodes_by_their_events_labels(replay, label, moves):
    nodes = reading(0, "hot", *HOT, labels={"rack": "x"}), reading(0, "cool", labels={"rack": label})
    assert len(replay(*nodes, selector={"rack": "x"})[0]) == moves


@pytest.mark.parametrize(
    ("hot", "cool", "why"),
    [
        ({}, {"unschedulable": True}, "above its mark of 75%) and stays so: every cool node is cordoned"),
        ({}, {"usage": {"cpu": 46}}, "no node is under its low marks"),
        ({}, {"allocatable": {"cpu": 100, "pods": 0}}, "one pod fits on no cool node"),
        ({}, {"allocatable": {"cpu": 0}}, "node cool is ignored: the node has no allocatable cpu"),
        ({"allocatable": {}}, {}, "node hot is ignored: the node has no allocatable cpu"),
        ({"usage": {"cpu": 8000}}, {}, "cpu at 8000% of allocatable"),
        ({"usage": {"cpu": 20}}, {}, "its pods use 4.0 times as much cpu as the node"),
        ({"usage": {"memory": 1}}, {}, "it has no usage of cpu"),
        ({"pods": [batch("dns", 20, namespace="kube-system")]}, {}, "one pod is in an excluded namespace"),
    ],
)
def test_when_nothing_moves_it_says_why(replay, hot, cool, why):
    first, second = reading(0, "hot", *HOT), reading(0, "cool")
    first["data"] |= hot
    second["data"] |= cool
    evictions, said = replay(first, second)
    assert evictions == []
    assert why in said


@pytest.mark.parametrize(
    ("marks", "fault"),
    [
        ({"prodHighThresholds": {"cpu": 80}}, "prodHighThresholds.cpu (80) is above highThresholds.cpu (75)"),
        ({"lowThresholds": {"cpu": 80}}, "lowThresholds.cpu (80) is above highThresholds.cpu (75)"),
        ({"prodLowThresholds": {"cpu": 60}}, "prodLowThresholds.cpu (60) is above prodHighThresholds.cpu"),
        ({"highThresholds": {"cpu": 101}}, "spec.balance.highThresholds.cpu"),
        ({"prodLowThresholds": {"cpu": -1}}, "spec.balance.prodLowThresholds.cpu"),
        ({"highThresholds": {"cpus": 75}}, '"cpus" is not measured'),
        ({"highThresholds": {}, "prodHighThresholds": {}}, "needs highThresholds or prodHighThresholds"),
        ({"samples": 0}, "spec.balance.samples"),
    ],
)
def test_a_wrong_threshold_is_named(sublet, marks, fault):
    write_grid(balance=MARKS | marks)
    assert fault in sublet("validate policy.yaml", status=2).stderr
