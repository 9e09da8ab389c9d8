"""Gated pods wait by priority and then by age, whatever their sizes, and are told why."""

import random

import pytest

from sublet.api.units import to_datetime
from sublet.controllers.framework.constraints import Constraints
from sublet.controllers.observer.workers.own_pods import MOST_WAITING_SETS, UNUSED_SETS_KEPT
from tests.own_pods import PodScenario, own_pods
from tests.scenario import GRACE, POD_START, hosts, tenant


def alone(cores, **pool):
    return PodScenario(tenant("a", own_pods(**pool), reserved=cores), capacity=cores)


def test_pods_of_different_sizes_start_in_the_order_of_their_age():
    grid = alone(30)
    for number in range(40):
        grid.create("a", size=1 + number % 2, name=f"p{number:02}")
    assert grid.run(until=60).running("a") == [f"p{number:02}" for number in range(20)]


def test_a_higher_priority_goes_first_and_ends_no_running_pod():
    grid = alone(2).create("a", 6, seconds=100).run(until=50)
    grid.create("a", name="urgent", size=2, seconds=100, priority=10).run(until=1000)
    assert list(grid.started)[:4] == ["a-1", "a-2", "urgent", "a-3"]
    assert grid.served == []


def test_later_small_pods_do_not_starve_a_large_one():
    grid = alone(4)
    for seconds in (100, 200, 300, 400):
        grid.create("a", seconds=seconds)
    grid.run(until=10).create("a", name="large", size=4, seconds=100).create("a", 50, seconds=170)
    assert grid.run(until=2000).started["large"] == 400 + 2 * POD_START


def test_a_pod_that_can_never_fit_holds_up_no_other():
    grid = alone(4).create("a", name="huge", size=5).create("a", 4).run(until=60)
    assert grid.gated("a") == ["huge"]


def test_max_replicas_limits_the_pods_of_all_sizes_together():
    grid = alone(20, max_replicas=3).watch()
    grid.create("a", size=2, seconds=100).create("a", 2).create("a", size=3).create("a").run(until=60)
    assert (grid.running("a"), grid.why_waiting("a-4").reason) == (["a-1", "a-2", "a-3"], "MaxReplicas")
    assert grid.run(until=200).running("a") == ["a-2", "a-3", "a-4"]


def test_pods_of_ever_new_sizes_all_run_and_leave_few_sets_behind():
    grid, pods = alone(40), MOST_WAITING_SETS + 60
    planner = grid.run(until=1).engine.controllers["scaler"].planners[0]
    for number in range(pods):
        grid.create("a", size=1 + number / 1000, seconds=10)
    assert len(grid.run(until=2).engine.controllers["scaler"].cache.pod_sets) < pods
    assert len(grid.run(until=1000).finished) == pods
    assert grid.engine.controllers["scaler"].planners == [planner], "The state was built again."
    assert len(planner.grid.state.pools) == UNUSED_SETS_KEPT


@pytest.mark.parametrize("seed", range(12))
def test_every_pod_of_a_random_load_finishes(seed):
    draw = random.Random(seed)
    teams = [tenant(name, own_pods(name), reserved=5) for name in "abc"]
    grid, pods = PodScenario(*teams, nodes=hosts(4, size=4)), 60
    for number in range(pods):
        size = {"cpu": draw.choice([0.5, 1, 1, 2, 3])}
        fields = {"priority": draw.choice([0, 0, 5]), "preemptible": draw.random() < 0.8}
        grid.create(draw.choice("abc"), size=size, seconds=draw.randrange(20, 900), **fields)
        grid.run(until=40 * number)
        if draw.random() < 0.1:
            grid.restart_scaler()
    assert len(grid.run(until=50_000).finished) == pods


@pytest.mark.parametrize(
    ("pod", "reason", "words"),
    [
        ({"size": 5}, "TooLarge", "5 cpu, which no node that suits it could hold"),
        ({"size": {"example.com/fpga": 1}}, "NoNode", "example.com/fpga, and no node of Grid main has any"),
        ({"constraints": Constraints({"disk": "ssd"})}, "NoNode", "suits the pod's selectors"),
        ({"size": 4}, "BorrowLimit", "4 cpu, which passes the borrowLimit of a"),
        ({"size": 3, "preemptible": False}, "NotPreemptible", "the reservation of Tenant a does not cover"),
    ],
)
def test_a_pod_that_can_never_fit_is_told_so_at_once(pod, reason, words):
    grid = PodScenario(tenant("a", own_pods(), reserved=2, borrow_limit=1), nodes=hosts(2, size=4)).watch()
    wait = grid.create("a", **pod).run(until=0).why_waiting("a-1")
    assert (wait.reason, wait.is_hopeless) == (reason, True)
    assert words in wait.message


def test_the_warning_of_a_pod_that_is_too_large_does_not_blame_all_of_its_pool():
    grid = PodScenario(tenant("a", own_pods(), reserved=2), nodes=hosts(2, size=4))
    grid.create("a").create("a", size=5).run(until=10)
    assert [each.message for each in grid.engine.warnings] == [
        "Pool a/a: some of its pods are too large for every node that suits them."
    ]


def test_a_waiting_pod_is_told_who_has_its_room():
    grid = PodScenario(tenant("a", own_pods(), reserved=1), tenant("b", reserved=3), capacity=4).watch()
    grid.submit("b", 4).run(until=100).create("a", 2).run(until=101)
    deadline = f"{to_datetime(100 + GRACE):%Y-%m-%d %H:%M:%S} UTC"
    assert f"lent to Tenant b. The first notice runs out at {deadline}." in grid.why_waiting("a-1").message
    wait = grid.run(until=200 + GRACE).why_waiting("a-2")
    assert (wait.reason, wait.is_hopeless) == ("AwaitingShare", False)
    assert wait.message.endswith("The grid's cpu is mostly with Tenants a and b.")
    summary = grid.summary("a")
    assert (summary.workers, summary.wanted, summary.reason) == (1, 2, "AwaitingShare")
