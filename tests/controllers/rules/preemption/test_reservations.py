"""What is in force of each reservation, and that nothing a borrower does keeps another's room."""

import pytest

from sublet.api.events import Eviction, ReplicaChange, Reservation, TaskFinished
from sublet.controllers.actuator.pods.departures import BUDGET_PATIENCE_S
from sublet.controllers.framework.cluster import BlockingBudget, Pod
from sublet.controllers.framework.constraints import Requirement
from tests.controllers.rules.lent_grid import CLAIMED_AT, DEADLINE, HOUR, all_lent
from tests.scenario import GRACE, KILL_AFTER, POD_START, Scenario, hosts, node, pool, tenant
from tests.status_scenario import StoredPolicyScenario


def in_force(grid):
    return {each.tenant: each.in_force.get("cpu", 0) for each in grid.events(Reservation)}


def both_full():
    grid = StoredPolicyScenario(tenant("a", reserved=8), tenant("b", reserved=8), nodes=hosts(4, size=4))
    return grid.submit("a", 50).submit("b", 50).run(until=100)


def reserve(grid, name, cores):
    return grid.store("Tenant", name, {"reserved": {"cpu": cores}}, generation=2)


def test_a_raised_reservation_takes_nothing_from_those_that_stand_and_says_how_much_is_covered():
    grid = reserve(both_full(), "b", 500).run(until=HOUR)
    assert (grid.workers, grid.served) == ({"a": 8, "b": 8}, [])
    status = grid.status("Tenant", "b")
    assert (status["reserved"], status["inForce"]) == ({"cpu": 500}, {"cpu": 8})
    assert grid.condition_state("Tenant", "b", "ReservationCovered") == ("False", "NotCovered")
    assert grid.condition_state("Tenant", "a", "ReservationCovered") == ("True", "Covered")
    assert dict(grid.posted_events("Tenant", "b"))["NotCovered"].startswith("Of its 500 cpu, 8 is in force.")


def test_a_restart_of_the_scaler_does_not_let_a_raise_stand():
    grid = reserve(both_full(), "b", 500).run(until=200).restart_scaler().run(until=HOUR)
    assert (in_force(grid), grid.served) == ({"a": 8, "b": 8}, [])


def test_it_is_covered_as_nodes_come_and_as_others_lower_theirs():
    grid = reserve(both_full(), "b", 14).run(until=200)
    grid.cluster.put_node(node("more", 4))
    assert in_force(grid.run(until=300)) == {"a": 8, "b": 12}
    assert in_force(reserve(grid, "a", 1).run(until=400)) == {"a": 1, "b": 14}
    assert in_force(reserve(grid, "a", 8).run(until=500)) == {"a": 6, "b": 14}


def test_a_new_tenant_is_covered_from_what_is_unreserved():
    grid = StoredPolicyScenario(tenant("a", reserved=12), nodes=hosts(4, size=4)).run(until=100)
    assert in_force(reserve(grid, "late", 12).run(until=200)) == {"a": 12, "late": 4}


def test_reservations_that_arrive_together_shrink_in_proportion():
    grid = StoredPolicyScenario(tenant("a", reserved=24), nodes=hosts(4, size=4)).run(until=1)
    assert in_force(reserve(grid, "b", 8).run(until=100)) == {"a": 12, "b": 4}


def test_those_that_stand_shrink_in_proportion_when_nodes_go_and_a_raise_gets_nothing():
    grid = StoredPolicyScenario(tenant("a", reserved=8), nodes=hosts(4, size=4)).run(until=100)
    reserve(reserve(grid, "b", 8).run(until=200), "b", 500).run(until=300).cluster.remove_node("n4", 300)
    assert in_force(grid.run(until=400)) == {"a": 6, "b": 6}
    assert grid.condition_state("Tenant", "a", "ReservationCovered") == ("False", "NodesShort")


def test_reservations_that_fit_a_declared_capacity_all_stand():
    grid = StoredPolicyScenario(tenant("a", reserved=8), nodes=hosts(2, size=4), capacity=16).run(until=100)
    assert in_force(reserve(grid, "b", 8).run(until=200)) == {"a": 4, "b": 4}


def test_a_window_that_opens_is_no_raise():
    nightly = {
        "reserved": {"cpu": 8},
        "schedule": [{"cron": "0 1 * * *", "duration": "1h", "reserved": {"cpu": 16}}],
    }
    grid = Scenario(tenant("a", **nightly), nodes=hosts(4, size=4)).run(until=100)
    grid.change_policy(tenant("a", **nightly), tenant("b", reserved=8))
    assert in_force(grid.run(until=200)) == {"a": 8, "b": 8}
    assert in_force(grid.run(until=HOUR + 1)) == {"a": 16, "b": 0}


def test_pods_that_are_not_sublets_shrink_reservations_and_the_status_says_so():
    grid = StoredPolicyScenario(tenant("a", reserved=8), tenant("b", reserved=8), nodes=hosts(4, size=4))
    grid.cluster.put_pod(Pod("other", "db", "db-uid", {"cpu": 4000, "pods": 1000}, node="n1", ready=True), 0)
    grid.submit("a", 8).run(until=100)
    status = grid.status("Tenant", "a")
    assert (status["inForce"], status["borrowed"]) == ({"cpu": 6}, {"cpu": 2})
    assert "not Sublet's take another 4" in grid.condition("Tenant", "a", "ReservationCovered")["message"]


def test_nodes_that_no_pool_selects_still_count():
    nodes = [node("used", 8, labels={"disk": "ssd"}), node("unused", 8)]
    picky = pool(node_selector={"disk": "ssd"})
    grid = StoredPolicyScenario(tenant("a", picky, reserved=8), tenant("b", picky, reserved=8), nodes=nodes)
    grid.submit("a", 8).run(until=100).submit("b", 8).run(until=HOUR)
    assert (in_force(grid), grid.served) == ({"a": 8, "b": 8}, [])
    assert grid.condition_state("Tenant", "b", "PromiseKept")[0] == "False"


@pytest.mark.parametrize("gated", [True, False])
def test_a_borrower_that_pauses_its_pool_still_gives_the_room_back(gated):
    grid = all_lent().store("Pool", "a", tenant("a", pool(paused=True))[1]["spec"], generation=2)
    grid.change_deployment("a", gated=gated).submit("b", 6).run(until=HOUR)
    assert grid.workers == {"a": 6, "b": 6}
    assert max(grid.starts("b")) == DEADLINE + 2 * POD_START


def test_a_paused_grid_stops_a_reclaim_and_the_claimant_is_told():
    grid = all_lent().store("Grid", "main", {"paused": True}, generation=2).submit("b", 6).run(until=HOUR)
    assert not grid.served
    assert grid.condition_state("Tenant", "b", "PromiseKept") == ("False", "Paused")


def with_a_budget(*, seconds):
    """Pool A1 has the workers that would lose least, and a budget of `maxUnavailable: 0`."""
    grid = StoredPolicyScenario(tenant("a", pool("a1"), pool("a2")), tenant("b", reserved=4), capacity=4)
    grid.change_deployment("a1", labels={"app": "a1"})
    grid.cluster.put_budget(BlockingBudget("default", "never", (Requirement("app", "In", ("a1",)),)))
    return grid.submit("a2", 2).run(until=50).submit("a1", 2, seconds=seconds).run(until=CLAIMED_AT)


@pytest.mark.parametrize("seconds", [10, HOUR], ids=["idle", "busy"])
def test_unprotected_victims_go_first_and_protected_ones_after_a_second_grace(seconds):
    grid = with_a_budget(seconds=seconds).submit("b", 3).run(until=HOUR)
    assert grid.times(Eviction, pool="a2") == [DEADLINE, DEADLINE + POD_START]
    assert grid.times(Eviction, pool="a1") == [DEADLINE + GRACE]
    assert grid.workers == {"a1": 1, "a2": 0, "b": 3}
    assert [each.protected for each in grid.served if each.pool == "a1"] == [True]
    assert "disruption budget" in grid.events(Reservation, overdue_pool="b")[0].message


def test_a_budget_that_refuses_by_surprise_costs_one_grace_and_no_event_tells_of_a_pod_that_stayed():
    grid = all_lent()
    for pod in grid.pods("a"):
        grid.cluster.protect(f"default/{pod.name}")
    grid.submit("b", 3).run(until=HOUR)
    assert max(grid.starts("b")) <= DEADLINE + BUDGET_PATIENCE_S + GRACE + 2 * POD_START
    assert sum(each.kind == "Pod" and each.reason == "Evicted" for each in grid.posted) == 3


def terminating_for_an_hour(borrowed, *, busy, at=CLAIMED_AT - 10):
    """Someone deletes the worker that would otherwise be the victim."""
    grid = StoredPolicyScenario(
        tenant("a", pool(max_replicas=borrowed)), tenant("b", reserved=1), capacity=borrowed
    )
    grid.submit("a", borrowed - 1).run(until=20).submit("a").run(until=50)
    slow = grid.worker_of(f"a:{borrowed}")
    grid.cluster.linger = lambda pod: HOUR if pod.name == slow else 0
    grid.applications.unsaid = {TaskFinished} if busy else set()
    if at > CLAIMED_AT:
        grid.run(until=CLAIMED_AT).submit("b")
    grid.run(until=at).cluster.delete(f"default/{slow}", at, HOUR)
    return grid if at > CLAIMED_AT else grid.run(until=CLAIMED_AT).submit("b")


@pytest.mark.parametrize("busy", [True, False])
def test_other_borrowed_workers_go_in_place_of_one_that_is_slow_to_terminate(busy):
    grid = terminating_for_an_hour(2, busy=busy).run(until=1000)
    assert grid.starts("b") == [DEADLINE + POD_START]
    assert grid.evicted_tasks == ["a:1"]


def test_a_worker_cannot_escape_its_notice_by_being_deleted_with_a_long_grace():
    grid = terminating_for_an_hour(2, busy=True, at=200).run(until=1000)
    assert grid.starts("b") == [200 + GRACE + POD_START]


@pytest.mark.parametrize("busy", [True, False])
def test_a_claimant_that_can_only_wait_for_a_terminating_pod_is_told_so(busy):
    grid = terminating_for_an_hour(1, busy=busy).run(until=1000)
    assert grid.condition_state("Tenant", "b", "PromiseKept") == ("False", "Terminating")
    assert "default/a-1" in grid.condition("Tenant", "b", "PromiseKept")["message"]
    assert grid.run(until=2 * HOUR).starts("b") == [CLAIMED_AT - 10 + HOUR + POD_START]
    assert not grid.evictions


@pytest.mark.parametrize("grace_s", [KILL_AFTER, 2 * KILL_AFTER, HOUR])
def test_a_worker_that_is_deleted_by_hand_is_reported_as_lost(grace_s):
    grid = Scenario(tenant("a"), capacity=1).submit("a").run(until=100)
    grid.cluster.linger = lambda pod: grace_s
    grid.cluster.delete(f"default/{grid.worker_of('a:1')}", 100, grace_s)
    assert [each.reason for each in grid.run(until=110).events(ReplicaChange, replicas=0)] == ["WorkerLost"]


@pytest.mark.xfail(strict=True, reason="Its pods have no gate, so a replacement would take a victim's room.")
def test_a_borrower_that_labels_its_deployment_as_released_still_gives_the_room_back():
    grid = all_lent().change_deployment("a", released=True, gated=False)
    assert grid.submit("b", 6).run(until=HOUR).workers == {"a": 6, "b": 6}
