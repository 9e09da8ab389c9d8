"""An exclusive task's nodes are locked, emptied, its own, and free again however it ends."""

import pytest

from sublet.api.events import Eviction, HoldChanged, TaskPlaced, TaskStarted
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.reserver.holds import SETTLING_S
from tests.scenario import GAP, GRACE, HEED, KILL_AFTER, POD_START, Scenario, hosts, node, pool, tenant


def test_small_tasks_stay_off_a_locked_host_and_the_holder_starts_when_its_three_end():
    grid = Scenario(tenant("a", pool(token="db")), nodes=[node("db", 4, token="db"), node("other", 4)])
    grid.submit("a", seconds=[100, 200, 300], token="db").run(until=50)
    grid.place("a", seconds=60, token="db", exclusive=True)
    for time in range(60, 360, 10):
        grid.submit("a", seconds=5, token="db").run(until=time)
    assert grid.locked == ["db"]
    grid.run(until=1000)

    granted = 305 + GAP
    assert grid.holds("a:4") == [
        ("draining", 50),
        ("granted", granted),
        ("released", granted + POD_START + 60),
    ]
    later = [time for time in grid.starts("a") if time > 50]
    assert later[0] == granted + POD_START
    assert len(later) == 31
    assert min(later[1:]) > granted + POD_START + 60
    assert (grid.locked, grid.evictions) == ([], [])


def test_the_node_that_will_be_free_soonest_is_taken():
    grid = Scenario(tenant("a"), nodes=hosts(2, size=2))
    grid.submit("a", 2, seconds=100).run(until=105)
    grid.submit("a", 2, seconds=100).run(until=170)
    grid.submit("a", 1, seconds=100).run(until=180)
    fuller = grid.nodes_of("a").most_common(1)[0][0]
    grid.place("a", exclusive=True).run(until=300)
    assert grid.placed("a:6") == [[fuller]]
    assert grid.holds("a:6")[1] == ("granted", 205 + GAP)


def test_a_hold_moves_to_a_node_that_falls_empty_first():
    grid = Scenario(tenant("a"), nodes=hosts(2, size=2))
    grid.submit("a", seconds=[50, 50, 5000]).run(until=10)
    grid.place("a", exclusive=True).run(until=100)
    assert [event.state for event in grid.events(HoldChanged)] == [
        "draining",
        "released",
        "draining",
        "granted",
    ]


@pytest.mark.parametrize("outcome", ["succeeded", "failed", "cancelled", "oom"])
def test_the_node_is_free_again_however_the_task_ends(outcome):
    grid = Scenario(tenant("a"), nodes=hosts(1, size=4))
    grid.place("a", exclusive=True).submit("a", 4).run(until=100)
    assert grid.workers == {"a": 1}
    grid.applications.end("a:1", outcome)
    grid.run(until=200)
    assert (grid.locked, grid.workers, grid.holds("a:1")[-1]) == ([], {"a": 4}, ("released", 100))


def test_a_timeout_frees_the_node():
    grid = Scenario(tenant("a"), nodes=hosts(1, size=4)).place("a", exclusive=True, timeout=60).run(until=200)
    assert (grid.locked, grid.holds("a:1")[-1]) == ([], ("released", SETTLING_S + POD_START + 60))


def test_a_hold_that_loses_its_node_begins_again_on_another():
    grid = Scenario(tenant("a"), nodes=hosts(2, size=4)).place("a", exclusive=True).run(until=100)
    grid.change_node("n1", down_since=100).run(until=300)
    assert (grid.placed("a:1"), grid.locked) == ([["n1"], ["n2"]], ["n2"])


def test_a_hold_waits_for_other_pods_but_not_for_a_daemon_set():
    grid = Scenario(tenant("a"), nodes=hosts(1, size=4))
    grid.cluster.put_pod(Pod("system", "agent", "1", {"pods": 1000}, node="n1", resident=True), 0)
    grid.cluster.put_pod(Pod("web", "shop", "2", {"pods": 1000}, node="n1"), 0)
    grid.place("a", exclusive=True).run(until=100)
    assert grid.holds("a:1") == [("draining", 0)]
    grid.cluster.kill("web/shop", 100)
    grid.run(until=200)
    assert grid.placed("a:1") == [["n1"]]


def test_priority_orders_a_tenants_own_holds_and_passes_no_other_tenants():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(1, size=4)).submit("a", seconds=100).run(until=10)
    grid.place("a", seconds=10, exclusive=True).run(until=20)
    grid.place("b", seconds=10, exclusive=True).run(until=30)
    grid.place("b", seconds=10, exclusive=True, priority=5).run(until=500)
    assert [event.task for event in grid.events(TaskPlaced)] == ["a:2", "b:2", "b:1"]


def test_a_large_hold_is_not_passed_by_a_stream_of_small_ones():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(2, size=4)).place("a", seconds=100, exclusive=True)
    grid.run(until=10).place("b", seconds=10, exclusive=True, count=2)
    for time in range(20, 300, 20):
        grid.run(until=time).place("a", seconds=100, exclusive=True)
    assert [event.task for event in grid.events(TaskPlaced)][:3] == ["a:1", "b:1", "a:2"]


def test_two_holds_that_each_need_every_node_take_turns():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(3, size=4))
    grid.place("a", seconds=50, exclusive=True, count=3).place("b", seconds=50, exclusive=True, count=3)
    grid.run(until=300)
    assert grid.placed("a:1") == grid.placed("b:1") == [["n1", "n2", "n3"]]


def test_held_nodes_count_against_the_share():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(4, size=4))
    grid.submit("a", 500, seconds=50).submit("b", 500, seconds=50).run(until=100)
    grid.place("a", exclusive=True).run(until=500)
    assert grid.workers == {"a": 4 + 1, "b": 8}


def test_many_holds_get_no_more_than_the_share():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(4, size=4))
    grid.submit("b", 500, seconds=50).run(until=10)
    for _ in range(4):
        grid.place("a", exclusive=True)
    grid.run(until=500)
    assert (len(grid.locked), grid.workers["b"]) == (2, 8)


def test_no_hold_takes_what_another_tenant_has_reserved_and_uses():
    grid = Scenario(tenant("a"), tenant("b", reserved=6), nodes=hosts(2, size=4)).submit("b", 999, seconds=50)
    grid.run(until=10).place("a", exclusive=True).run(until=3000)
    assert grid.holds("a:1") == []


def test_a_hold_waits_until_its_tenant_is_within_its_borrow_limit():
    grid = Scenario(tenant("a", reserved=4, borrow_limit=0), nodes=hosts(2, size=4))
    grid.submit("a", 4, seconds=500).run(until=10)
    empty = ({"n1", "n2"} - grid.nodes_of("a").keys()).pop()
    grid.place("a", exclusive=True, select=f"node.name == '{empty}'").run(until=1000)
    assert grid.holds("a:5")[1] == ("granted", 505 + HEED)


def test_a_claimant_takes_a_borrowed_hold_back_after_its_grace():
    grid = Scenario(tenant("a"), tenant("b", reserved=4), nodes=hosts(1, size=4)).place("a", exclusive=True)
    grid.run(until=100).submit("b", 2, seconds=100).run(until=1000)
    assert grid.times(Eviction, reason="Reclaim", claimant="b") == [100 + GRACE]
    assert max(grid.starts("b")) <= 100 + GRACE + KILL_AFTER + POD_START
    assert len(grid.placed("a:1")) == 2


def test_that_notice_is_withdrawn_when_the_claimant_needs_nothing():
    grid = Scenario(tenant("a"), tenant("b", reserved=4), nodes=hosts(1, size=4)).place("a", exclusive=True)
    grid.run(until=100).submit("b").run(until=150)
    grid.applications.cancel("b", 1)
    grid.run(until=1000)
    assert (len(grid.served), len(grid.withdrawn), grid.evictions, grid.locked) == (1, 1, [], ["n1"])


def test_a_borrowed_hold_that_still_drains_yields_at_once():
    grid = Scenario(tenant("a"), tenant("b", reserved=4), nodes=hosts(1, size=4)).submit("a").run(until=10)
    grid.place("a", exclusive=True).run(until=100).submit("b", 2).run(until=200)
    assert grid.holds("a:2") == [("draining", 10), ("released", 100)]
    assert grid.starts("b") == [100 + POD_START] * 2


def test_nothing_is_evicted_for_a_hold_without_a_drain_timeout():
    grid = Scenario(tenant("a", reserved=4), tenant("b"), nodes=hosts(1, size=4)).submit("b", 2).run(until=10)
    grid.place("a", exclusive=True).run(until=5000)
    assert (grid.served, grid.holds("a:1")) == ([], [("draining", 10)])


def test_after_a_drain_timeout_borrowed_workers_and_its_own_get_notice_and_reserved_ones_do_not():
    tenants = tenant("a", reserved=4), tenant("b"), tenant("c", reserved=1)
    grid = Scenario(*tenants, nodes=hosts(2, size=4))
    grid.submit("a").submit("b").submit("c", seconds=1000).run(until=10)
    (host,) = grid.nodes_of("c")
    assert grid.nodes_of("a").keys() == grid.nodes_of("b").keys() == {host}
    grid.place("a", exclusive=True, drain_timeout=60, select=f"node.name == '{host}'").run(until=2000)
    assert grid.evicted_tasks == ["a:1", "b:1"]
    assert grid.times(Eviction, reason="Hold") == [10 + 60 + GRACE] * 2
    assert grid.holds("a:2")[1] == ("granted", 1005)
    assert len(grid.events(TaskStarted, task="b:1")) == 2


def test_those_notices_are_withdrawn_with_the_hold():
    grid = Scenario(tenant("a"), nodes=hosts(1, size=4)).submit("a").run(until=10)
    grid.place("a", exclusive=True, drain_timeout=0).run(until=100)
    grid.applications.end("a:2", "cancelled")
    grid.run(until=1000)
    assert (len(grid.served), len(grid.withdrawn), grid.evictions, grid.locked) == (1, 1, [], [])


def test_a_hold_outlives_a_change_of_policy():
    grid = Scenario(tenant("a"), nodes=hosts(1, size=4)).submit("a", seconds=100).run(until=10)
    grid.place("a", exclusive=True).run(until=50).change_policy(tenant("a", weight=2)).run(until=200)
    grid.change_policy(tenant("a")).submit("a").run(until=300)
    assert (grid.holds("a:2"), grid.workers) == ([("draining", 10), ("granted", 105 + GAP)], {"a": 1})


@pytest.mark.parametrize(("nodes", "capacity"), [(1, {}), (2, 4)], ids=["its nodes", "the capacity"])
def test_a_reserved_gang_takes_back_from_a_borrowed_hold(nodes, capacity):
    grid = Scenario(tenant("a"), tenant("b", reserved=4), nodes=hosts(nodes, size=4), capacity=capacity)
    grid.place("a", exclusive=True).run(until=100).place("b", count=3).run(until=1000)
    assert grid.starts("b") == [100 + GRACE + POD_START]


@pytest.mark.parametrize("placement", [{"exclusive": True}, {"select": "true", "count": 4}])
def test_waiting_long_brings_no_more_than_the_share(placement):
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(4, size=4))
    grid.submit("b", 2000, seconds=50).run(until=10)
    for _ in range(4):
        grid.place("a", **placement)
    assert grid.run(until=3000).workers["b"] == 8


def test_a_reserved_hold_ends_a_borrowed_one_only_after_its_drain_timeout():
    grid = Scenario(tenant("a", reserved=4), tenant("b"), nodes=hosts(1, size=4)).place("b", exclusive=True)
    grid.run(until=100).place("a", exclusive=True, drain_timeout=50).run(until=1000)
    assert grid.times(Eviction) == [100 + 50 + GRACE]
    assert grid.placed("a:1") == [["n1"]]


def test_a_grid_that_becomes_elastic_lets_its_holds_go():
    grid = Scenario(tenant("a"), nodes=hosts(2, size=4), capacity=8).place("a", exclusive=True)
    grid.place("a", count=8, topology="SameZone").run(until=100)
    grid.change_policy(tenant("a"), elastic=True).submit("a", 2).run(until=200)
    assert (grid.locked, grid.workers) == ([], {"a": 2})
