"""Tokens on nodes, `select`, and workers that start together or not at all."""

from sublet.api.events import Eviction, ReplicaChange, TaskPlaced, WorkerChanged
from sublet.controllers.framework.constraints import ZONE
from sublet.controllers.scaler.gangs.admission import OVERDUE_AFTER_S
from sublet.controllers.scaler.gangs.pending import FIRST_TIMEOUT_S
from tests.scenario import GRACE, HEED, POD_START, Scenario, gpus, hosts, node, pool, tenant


def test_a_token_works_both_ways_on_nodes():
    pools = pool("plain"), pool("near", token="db")
    grid = Scenario(tenant("a", *pools), nodes=[node("db", 2, token="db"), node("other", 2)])
    grid.submit("plain", 5).submit("near", 5, token="db").run(until=100)
    assert (grid.nodes_of("plain"), grid.nodes_of("near")) == ({"other": 2}, {"db": 2})


def test_tasks_with_a_token_wait_while_its_node_is_away():
    grid = Scenario(tenant("a", pool(token="db")), nodes=[node("db", 2, token="db"), node("other", 2)])
    grid.run(until=10).cluster.remove_node("db", 10)
    grid.submit("a", token="db").run(until=100)
    assert grid.workers == {"a": 0}
    grid.cluster.put_node(node("db", 2, token="db"))
    assert grid.run(until=200).workers == {"a": 1}


def test_a_token_needs_no_pool_of_its_own():
    grid = Scenario(tenant("a"), nodes=[node("db", 2, token="db"), node("other", 2)])
    grid.submit("a", 5).place("a", token="db").run(until=100)
    assert (grid.placed("a:6"), grid.nodes_of("a")) == ([["db"]], {"other": 2, "db": 1})


def test_a_select_waits_until_a_value_matches():
    grid = Scenario(tenant("a"), nodes=hosts(3, size=2)).measure("n1", latency=9).measure("n2", latency=7)
    grid.place("a", select="node.values.latency < 5").run(until=100)
    assert (grid.workers, grid.warnings) == ({"a": 0}, {"NoMatch"})
    grid.measure("n2", latency=3).run(until=200)
    assert grid.placed("a:1") == [["n2"]]


def test_a_stale_value_matches_nothing():
    grid = Scenario(tenant("a"), nodes=hosts(1, size=2)).measure("n1", latency=1).run(until=500)
    grid.place("a", select="node.values.latency < 5").run(until=600)
    assert (grid.placed("a:1"), grid.warnings) == ([], {"NoMatch"})
    grid.measure("n1", latency=1).run(until=700)
    assert grid.placed("a:1") == [["n1"]]


def test_four_workers_on_different_hosts_start_whole_on_a_busy_grid():
    grid = Scenario(tenant("a"), nodes=hosts(4, size=2))
    grid.submit("a", seconds=[*range(20, 100, 10)] * 50).run(until=50)
    grid.place("a", seconds=100, count=4, topology="DifferentHosts").run(until=1000)
    assert grid.placed("a:401") == [["n1", "n2", "n3", "n4"]]
    (admitted,) = set(grid.times(WorkerChanged, dedicated=True, state="starting"))
    assert grid.times(TaskPlaced) == [admitted + POD_START]
    assert admitted < 50 + 100
    assert grid.evictions == []
    assert max(change.replicas for change in grid.events(ReplicaChange)) == 8


def test_its_workers_go_when_it_ends():
    grid = Scenario(tenant("a"), nodes=hosts(2, size=2)).place("a", seconds=10, count=3).run(until=16)
    assert [change.replicas for change in grid.events(ReplicaChange)] == [3, 0]
    assert grid.workers == {"a": 0}


def test_a_single_host_is_emptied_enough():
    grid = Scenario(tenant("a"), nodes=hosts(3, size=4)).submit("a", 500, seconds=60).run(until=10)
    grid.place("a", count=3, topology="SingleHost").run(until=200)
    (nodes,) = grid.placed("a:501")
    assert (len(nodes), len(set(nodes)), grid.workers) == (3, 1, {"a": 12})


def test_a_zone_is_not_left():
    nodes = [
        node(f"{zone}{n}", 2, labels={ZONE: zone})
        for zone, count in (("x", 1), ("y", 2))
        for n in range(count)
    ]
    grid = Scenario(tenant("a"), nodes=nodes).place("a", count=3, topology="SameZone").run(until=10)
    assert {name[0] for name in grid.placed("a:1")[0]} == {"y"}


def test_a_gang_takes_plain_nodes_first():
    grid = Scenario(tenant("a"), nodes=[node("gpu", {"cpu": 8} | gpus(2)), node("plain", 32)])
    assert grid.place("a", count=4).run(until=100).nodes_of("a") == {"plain": 4}


def test_a_reserved_gang_evicts_borrowers_and_waits_no_longer_than_its_grace():
    grid = Scenario(tenant("a", reserved=4), tenant("b"), nodes=hosts(4, size=2))
    grid.submit("b", 20).run(until=10)
    grid.place("a", count=4, topology="DifferentHosts").run(until=100)
    grid.change_policy(tenant("a", reserved=4), tenant("b", weight=2)).run(until=1000)
    assert sorted(eviction.node for eviction in grid.evictions) == ["n1", "n2", "n3", "n4"]
    assert grid.times(TaskPlaced) == [10 + GRACE + POD_START]


def test_a_borrowed_gang_evicts_nobody():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(4, size=2)).submit("b", 20).run(until=10)
    assert grid.place("a", count=4).run(until=5000).served == []


def test_when_one_worker_is_evicted_all_go_and_the_task_runs_again():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), nodes=hosts(2, size=2))
    grid.place("a", count=4).run(until=10)
    grid.submit("b", seconds=100).run(until=250)
    assert (grid.times(Eviction), grid.workers) == ([10 + GRACE], {"a": 0, "b": 1})
    assert len(grid.run(until=500).placed("a:1")) == 2


def test_a_gang_that_is_still_starting_yields_to_a_claimant_at_once():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), nodes=hosts(2, size=2))
    grid.place("a", count=4).run(until=1)
    grid.submit("b").run(until=100)
    assert (grid.starts("b"), grid.served, grid.placed("a:1")) == ([1 + POD_START], [], [])


def test_two_gangs_that_do_not_fit_together_take_turns():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(2, size=2))
    grid.place("a", seconds=50, count=3).place("b", seconds=50, count=3).run(until=200)
    assert [event.task for event in grid.events(TaskPlaced)] == ["a:1", "b:1"]


def test_a_gang_beyond_its_share_is_admitted_and_then_waits_as_long_again():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(2, size=2))
    grid.submit("b", 2000, seconds=20).run(until=10)
    grid.place("a", seconds=2000, count=3).place("a", seconds=2000, count=3).run(until=6000)
    first, second = grid.times(TaskPlaced)
    assert 10 + OVERDUE_AFTER_S < first < 10 + OVERDUE_AFTER_S + 30
    assert first + 4000 <= second < first + 4050


def test_reserved_workers_move_off_the_only_node_that_a_task_selects():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), nodes=hosts(2, size=2))
    grid.change_policy(tenant("a"), tenant("b", pool(max_replicas=2), reserved=2))
    grid.submit("b", 200, seconds=30).run(until=10)
    (busy,) = grid.nodes_of("b")
    grid.place("a", select=f"node.name == '{busy}'").run(until=1000)
    assert (grid.placed("a:1"), grid.workers, grid.evictions) == ([[busy]], {"a": 1, "b": 2}, [])
    assert grid.pods_started() == 4


def test_a_gang_is_not_starved_on_a_token_node_by_its_own_pool():
    grid = Scenario(
        tenant("a", pool(token="db"), reserved=100), nodes=[node("db", 4, token="db"), node("o", 96)]
    )
    grid.submit("a", 200, seconds=30, token="db").run(until=10)
    grid.place("a", token="db", count=2).run(until=1000)
    assert (grid.times(TaskPlaced), grid.pods_started()) == ([35 + HEED + POD_START], 6)


def test_max_replicas_counts_a_gang():
    grid = Scenario(tenant("a", pool(max_replicas=3)), nodes=hosts(4, size=2)).submit("a", 99, seconds=30)
    grid.run(until=10).place("a", count=2).run(until=200)
    assert len(grid.placed("a:100")) == 1
    assert max(change.replicas for change in grid.events(ReplicaChange)) == grid.workers["a"] == 3


def test_a_minimum_makes_way_for_a_gang():
    grid = Scenario(tenant("a", pool(min_replicas=4), reserved=4), nodes=hosts(2, size=2)).run(until=10)
    grid.place("a", seconds=50, count=3).run(until=200)
    assert (len(grid.placed("a:1")), grid.workers) == (1, {"a": 4})


def test_a_gang_beyond_its_share_does_not_keep_the_grid_empty_behind_one_long_task():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(2, size=2)).submit("b", seconds=3000)
    grid.submit("b", 2000, seconds=20).run(until=10).place("a", seconds=10, count=4).run(until=1500)
    assert grid.workers == {"a": 0, "b": 4}
    assert len(grid.run(until=5000).placed("a:1")) == 1


def test_a_gang_that_waits_for_borrowed_capacity_lets_its_tenant_have_its_reservation():
    grid = Scenario(tenant("a", reserved=2), tenant("b"), nodes=hosts(2, size=2)).submit("b", 4).run(until=10)
    grid.place("a", count=3).submit("a", 2).run(until=1000)
    assert grid.starts("a") == [10 + FIRST_TIMEOUT_S + GRACE + pods * POD_START for pods in (1, 2)]


def test_long_tasks_that_select_one_node_keep_it_full():
    grid = Scenario(tenant("a"), nodes=hosts(20, size=2))
    for _ in range(8):
        grid.place("a", seconds=1000, select="node.name == 'n1'")
    rounds = [POD_START + n * (1000 + POD_START) for n in range(4)]
    assert grid.run(until=5000).times(TaskPlaced) == sorted(rounds * 2)
