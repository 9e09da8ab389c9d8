"""Pools that can run on several kinds of node, and reservations that name a kind."""

import pytest

from sublet.api.events import ReplicaChange, WorkerChanged
from sublet.controllers.scaler.stockout import NODE_WITHIN_S, OUT_OF_STOCK_FOR_S
from tests.scenario import (
    FLAVOR,
    GPU,
    GRACE,
    IDLE_AFTER,
    LONG,
    POD_START,
    Scenario,
    flavors,
    gpus,
    node,
    pool,
    tenant,
)


def team(name, reserved=None, *, borrow_limit=None, **spec):
    """Each of its workers takes one GPU."""
    return tenant(name, pool(size=gpus(1), **spec), reserved=reserved or {}, borrow_limit=borrow_limit or {})


def gpu_node(name, flavor, count):
    return node(name, gpus(count), flavor=flavor)


def two_kinds(*tenants, nodes=None, **grid):
    """Two a100s and four t4s."""
    nodes = nodes or [gpu_node("big", "a100", 2), gpu_node("small", "t4", 4)]
    return Scenario(*tenants, nodes=nodes, flavors=flavors("a100", "t4"), **grid)


# Which flavor a worker gets


def test_a_pool_uses_its_reservation_in_any_flavor_before_it_borrows_the_one_that_it_prefers():
    grid = two_kinds(team("a", gpus(t4=2), flavors=["a100", "t4"]), team("b", gpus(a100=2)))
    assert grid.submit("a", 2).run(until=50).flavors_of("a") == {"t4": 2}
    assert grid.submit("a", 1).run(until=100).flavors_of("a") == {"t4": 2, "a100": 1}


@pytest.mark.parametrize("reserved", [gpus(a100=1), gpus(1)], ids=["quotas by flavor", "plain quotas"])
@pytest.mark.parametrize(
    ("listed", "expected"),
    [(["t4", "a100"], {"t4": 4, "a100": 1}), (["a100", "t4"], {"a100": 2, "t4": 3}), (["t4"], {"t4": 4})],
)
def test_a_pool_borrows_only_its_flavors_and_in_their_order(reserved, listed, expected):
    grid = two_kinds(team("a", flavors=listed), team("b", reserved))
    assert grid.submit("a", 5).run(until=50).flavors_of("a") == expected


def test_a_node_of_no_flavor_comes_last_even_if_it_arrives_later():
    grid = two_kinds(team("a"), team("b", gpus(a100=1)))
    grid.submit("a", 7).run(until=50).cluster.put_node(gpu_node("plain", None, 4))
    assert grid.run(until=100).flavors_of("a") == {"a100": 2, "t4": 4, None: 1}


def test_a_borrow_limit_in_one_flavor_leaves_the_other_open():
    grid = two_kinds(team("a", borrow_limit=gpus(a100=1)))
    assert grid.submit("a", 9).run(until=50).flavors_of("a") == {"a100": 1, "t4": 4}


def test_a_declared_capacity_holds_in_its_flavor():
    grid = two_kinds(team("a"), capacity=gpus(t4=1))
    assert grid.submit("a", 9).run(until=50).flavors_of("a") == {"a100": 2, "t4": 1}


@pytest.mark.parametrize("lose", ["cordon", "delete"])
def test_a_pool_whose_reserved_flavor_has_no_usable_node_borrows_the_next(lose):
    grid = two_kinds(team("a", gpus(a100=2))).run(until=10)
    grid.change_node("big", cordoned=True) if lose == "cordon" else grid.cluster.remove_node("big", 10)
    assert grid.submit("a", 2).run(until=50).flavors_of("a") == {"t4": 2}


# Reclaims


def lent_a100s():
    """b has borrowed both of a's a100s, and a has borrowed all the t4s."""
    grid = two_kinds(team("a", gpus(a100=2)), team("b", flavors=["a100"]))
    return grid.watch().submit("b", 2).run(until=50).submit("a", 6).run(until=100)


def test_a_pool_that_runs_on_borrowed_t4s_still_gets_its_reserved_a100s():
    grid = lent_a100s()
    assert grid.flavors_of("a") == {"t4": 4}
    assert grid.summary("a").message == "Reserved room is being taken back for 2 more. It is on a100 nodes."
    assert grid.run(until=1000).flavors_of("a") == {"t4": 4, "a100": 2}
    assert grid.starts("a")[4:] == [50 + GRACE + POD_START] * 2
    assert grid.evicted_tasks == ["b:1", "b:2"]


def test_a_restart_in_the_middle_of_a_reclaim_in_one_flavor_keeps_its_notices():
    grid = lent_a100s().restart_scaler().run(until=1000)
    assert grid.starts("a")[4:] == [50 + GRACE + POD_START] * 2
    assert (len(grid.served), grid.withdrawn) == (2, [])


def test_a_reclaim_goes_on_when_the_grid_is_given_flavors():
    nodes = [gpu_node("big", "a100", 2)]
    grid = Scenario(team("a", gpus(2)), team("b"), nodes=nodes)
    grid.submit("b", 2).run(until=50).submit("a", 2).run(until=100)
    grid.change_policy(team("a", gpus(a100=2)), team("b"), flavors=flavors("a100", "t4")).run(until=1000)
    assert grid.starts("a")[0] == 50 + GRACE + POD_START
    assert (grid.workers["a"], len(grid.served), grid.withdrawn) == (2, 2, [])


def test_a_claim_takes_no_victim_of_another_flavor():
    grid = two_kinds(team("a", gpus(t4=1)), team("b"))
    grid.submit("b", 6).run(until=50).submit("a", 3).run(until=1000)
    assert [eviction.node for eviction in grid.evictions] == ["small"]


@pytest.mark.parametrize("reserved", [gpus(a100=2, t4=2), gpus(2)], ids=["in both flavors", "in any flavor"])
def test_nobody_is_evicted_while_the_reservation_has_free_room_in_another_flavor(reserved):
    grid = two_kinds(team("a", reserved), team("b", flavors=["a100"]), team("c", gpus(t4=1)))
    grid.submit("b", 2).run(until=50).submit("a", 2).run(until=1000)
    assert (grid.flavors_of("a"), grid.starts("a"), grid.served) == ({"t4": 2}, [50 + POD_START] * 2, [])


def test_a_notice_is_withdrawn_when_reserved_room_comes_free_in_another_flavor():
    grid = two_kinds(team("a", gpus(a100=2, t4=2)), team("b", flavors=["a100"]), team("c", flavors=["t4"]))
    grid.submit("b", 2).submit("c", seconds=[100, LONG, LONG, LONG]).run(until=50)
    grid.submit("a").run(until=1000)
    assert (grid.flavors_of("a"), len(grid.withdrawn), grid.evictions) == ({"t4": 1}, 1, [])
    assert grid.starts("a")[0] < 50 + GRACE


def test_a_claim_that_no_eviction_can_serve_in_one_flavor_is_served_in_another():
    """Reserved workers have the cores of the a100 node, and can run nowhere else."""
    size = gpus(2) | {"cpu": 2}
    grid = two_kinds(
        tenant("a", pool(size=gpus(1) | {"cpu": 1}), reserved=gpus(a100=1, t4=1)),
        tenant("b", pool(size=gpus(1), flavors=["t4"])),
        tenant("c", pool(flavors=["a100"]), reserved=2),
        nodes=[node("big", size, flavor="a100"), node("small", size, flavor="t4")],
    )
    grid.submit("b", 2).submit("c", 2).run(until=50).submit("a").run(until=1000)
    assert (grid.flavors_of("a"), grid.starts("a")) == ({"t4": 1}, [50 + GRACE + POD_START])
    assert (len(grid.served), len(grid.evictions)) == (1, 1)


def test_two_pools_that_each_can_use_both_flavors_do_not_evict_each_other_in_turns():
    grid = two_kinds(team("a", gpus(a100=2), flavors=["t4", "a100"]), team("b", gpus(t4=4)))
    grid.submit("a", 20).run(until=50).submit("b", 20).run(until=20_000)
    assert (grid.flavors_of("a"), grid.flavors_of("b")) == ({"a100": 2}, {"t4": 4})
    assert [eviction.tenant for eviction in grid.evictions] == ["a"] * 4


# The Pool as a whole


def test_max_replicas_counts_the_workers_of_every_flavor():
    grid = two_kinds(team("a", gpus(a100=2), max_replicas=3)).watch().submit("a", 9).run(until=50)
    assert grid.flavors_of("a") == {"a100": 2, "t4": 1}
    assert [(each.previous, each.replicas) for each in grid.events(ReplicaChange)] == [(0, 3)]
    status = grid.summary("a")
    assert (status.workers, status.busy, status.reason) == (3, 3, "MaxReplicas")
    assert [status.held[name] for name in gpus(1, a100=1, t4=1)] == [3000, 2000, 1000]
    assert [status.capacity[name] for name in gpus(1, a100=1, t4=1)] == [6000, 2000, 4000]


def test_a_lowered_maximum_takes_the_borrowed_flavor_first():
    grid = two_kinds(team("a", gpus(t4=2))).submit("a", 40, seconds=100).run(until=50)
    grid.change_policy(team("a", gpus(t4=2), max_replicas=2)).run(until=300)
    assert (grid.flavors_of("a"), grid.evictions) == ({"t4": 2}, [])


def test_min_replicas_counts_the_workers_of_every_flavor():
    grid = two_kinds(team("a", gpus(t4=1), min_replicas=3)).run(until=1000)
    assert (grid.flavors_of("a"), grid.pods_started()) == ({"t4": 1, "a100": 2}, 3)


def test_idle_workers_of_a_borrowed_flavor_go_first_even_if_the_reserved_ones_were_idle_sooner():
    grid = two_kinds(team("a", gpus(a100=2), min_replicas=1))
    grid.submit("a", 2, seconds=100).run(until=20).submit("a", 2, seconds=100)
    assert grid.run(until=125 + IDLE_AFTER + 10).flavors_of("a") == {"a100": 1}


def test_a_pool_that_shrinks_keeps_the_reserved_workers_of_a_flavor_that_it_also_borrows():
    grid = two_kinds(team("a", gpus(t4=2))).submit("a", 6, seconds=100).run(until=110)
    grid.change_policy(team("a", gpus(t4=2), min_replicas=2)).run(until=1000)
    assert (grid.flavors_of("a"), grid.pods_started()) == ({"t4": 2}, 6)


def test_a_rollout_replaces_a_quarter_of_the_whole_pool_at_a_time():
    grid = two_kinds(team("a", gpus(a100=2))).submit("a", 4, seconds=100).run(until=50)
    grid.change_deployment("a", revision="new", rolling=True).run(until=60)
    assert len(grid.events(WorkerChanged, reason="Draining")) == 1


# A worker whose flavor changes


def flavors_told(grid):
    return [event.flavor for event in grid.events(WorkerChanged, state="ready")]


def test_a_worker_counts_in_the_new_flavor_of_a_relabelled_node():
    grid = two_kinds(team("a", gpus(a100=1))).watch().submit("a").run(until=50)
    grid.change_node("big", labels={FLAVOR: "t4"}).run(until=1000)
    assert flavors_told(grid) == ["a100", "t4"]
    assert [grid.summary("a").held[name] for name in gpus(a100=1, t4=1)] == [0, 1000]
    assert (grid.pods_started(), grid.evictions) == (1, [])


def test_a_worker_counts_in_the_flavor_that_selects_its_node_after_an_edit():
    grid = two_kinds(team("a", gpus(a100=1))).watch().submit("a").run(until=50)
    swapped = [{"name": new, "nodeSelector": {FLAVOR: old}} for old, new in [("t4", "a100"), ("a100", "t4")]]
    grid.change_policy(team("a", gpus(a100=1)), flavors=swapped).run(until=1000)
    assert flavors_told(grid) == ["a100", "t4"]
    assert grid.summary("a").held[f"{GPU}@t4"] == 1000
    assert (grid.pods_started(), grid.evictions) == (1, [])


@pytest.mark.parametrize("reserved", [gpus(a100=2), gpus(2)], ids=["quotas by flavor", "plain quotas"])
def test_workers_leave_a_flavor_that_is_no_longer_listed_as_they_finish(reserved):
    grid = two_kinds(team("a", reserved, flavors=["a100"], max_replicas=2))
    grid.submit("a", seconds=[300, LONG, LONG]).run(until=50)
    grid.change_policy(team("a", reserved, flavors=["t4"], max_replicas=2))
    assert grid.run(until=290).flavors_of("a") == {"a100": 2}
    grid.applications.cancel("a", 1)
    grid.run(until=310).submit("a").run(until=1000)
    assert (grid.flavors_of("a"), grid.evictions) == ({"a100": 1, "t4": 1}, [])
    assert grid.events(ReplicaChange, reason="FlavorNotListed")


# Elastic grids


def elastic(*tenants, nodes):
    return two_kinds(*tenants, nodes=nodes, elastic=True, capacity=gpus(6, a100=2, t4=4))


def test_in_an_elastic_grid_a_pod_runs_on_the_flavor_of_its_seat():
    grid = elastic(team("a", gpus(t4=3)), nodes=[gpu_node("big", "a100", 8), gpu_node("small", "t4", 8)])
    assert grid.submit("a", 3).run(until=50).flavors_of("a") == {"t4": 3}
    assert grid.submit("a", 9).run(until=100).flavors_of("a") == {"t4": 4, "a100": 2}


def test_in_an_elastic_grid_a_claim_is_restored_into_its_flavor():
    nodes = [gpu_node("big", "a100", 8), gpu_node("small", "t4", 8)]
    grid = elastic(team("a", gpus(t4=1)), team("b"), nodes=nodes)
    grid.submit("b", 6).run(until=50).submit("a").run(until=100).restart_scaler().run(until=1000)
    assert (grid.flavors_of("a"), grid.starts("a")) == ({"t4": 1}, [50 + GRACE + POD_START])


def test_a_flavor_that_is_out_of_stock_gives_way_to_the_next_and_is_asked_for_again_later():
    grid = elastic(team("a", gpus(a100=2)), nodes=[gpu_node("small", "t4", 8)])
    grid.submit("a").run(until=NODE_WITHIN_S + 50).restart_scaler()
    assert grid.starts("a") == [NODE_WITHIN_S + POD_START]
    assert grid.submit("a").run(until=NODE_WITHIN_S + 100).flavors_of("a") == {"t4": 2}
    grid.cluster.put_node(gpu_node("big", "a100", 8))
    grid.run(until=NODE_WITHIN_S + OUT_OF_STOCK_FOR_S + 10).submit("a").run(until=2000)
    assert grid.flavors_of("a") == {"t4": 2, "a100": 1}


def test_a_pool_keeps_asking_for_its_only_flavor():
    grid = elastic(team("a", gpus(a100=2), flavors=["a100"]), nodes=[gpu_node("small", "t4", 8)])
    grid.submit("a").run(until=2000).cluster.put_node(gpu_node("big", "a100", 8))
    assert (grid.run(until=2010).flavors_of("a"), grid.pods_started()) == ({"a100": 1}, 1)


def test_the_flavors_of_nodes_that_have_come_and_gone_are_forgotten():
    grid = elastic(team("a", gpus(t4=1)), nodes=[gpu_node("small", "t4", 8)]).submit("a")
    for number in range(1, 21):
        grid.cluster.put_node(gpu_node(f"spot-{number}", "t4", 1))
        grid.run(until=10 * number).cluster.remove_node(f"spot-{number}", 10 * number)
    assert len(grid.run(until=300).engine.controllers["scaler"].planners[0].grid.flavors._of_node) <= 4
