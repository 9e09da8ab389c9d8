"""A worker has its place whatever resource is in the way: borrowers go, and reserved workers move."""

from random import Random

import pytest

from sublet.api.events import Notice, ReplicaChange
from tests.scenario import GRACE, KILL_AFTER, LONG, POD_START, Scenario, department, hosts, node, pool, tenant

GIB, GPU = 2**30, "nvidia.com/gpu"
PROMISE = GRACE + KILL_AFTER + POD_START
SOON = 3 * POD_START


def short_of(resource, claimant, reserved):
    """Tenant b uses up a resource that nobody reserves, and has more tasks waiting."""
    size, allocatable = {"memory": ({"memory": 8 * GIB}, {"memory": 64 * GIB}), "pods": ({}, {"pods": 8})}[
        resource
    ]
    grid = Scenario(
        tenant(claimant, pool(size={"cpu": 1, **size}), reserved=8),
        tenant("b", pool(size={"cpu": 1, **size}), reserved=reserved),
        capacity=16,
        nodes=[node("only", {"cpu": 16, **allocatable})],
    )
    grid.submit("b", 24, seconds=1000).run(until=100)
    return grid.submit(claimant, 4).run(until=2500)


@pytest.mark.parametrize("claimant", ["a", "z"])
@pytest.mark.parametrize("resource", ["memory", "pods"])
def test_borrowers_go_for_a_resource_that_nobody_reserves(resource, claimant):
    grid = short_of(resource, claimant, reserved=2)
    assert grid.workers == {claimant: 4, "b": 4}
    assert max(grid.starts(claimant)) <= 100 + PROMISE
    assert len(grid.evictions) == 4


@pytest.mark.parametrize("claimant", ["a", "z"])
@pytest.mark.parametrize("resource", ["memory", "pods"])
def test_reserved_workers_that_use_up_such_a_resource_make_way_as_they_finish(resource, claimant):
    grid = short_of(resource, claimant, reserved=8)
    assert grid.workers == {claimant: 4, "b": 4}
    assert max(grid.starts(claimant)) <= POD_START + 1000 + SOON
    assert not grid.served


def scattered(*others, b=None, seconds=1000):
    """Tenant b has two workers on each of two nodes of four cores, and a reserves one whole node."""
    nodes = hosts(2, size=2)
    grid = Scenario(
        tenant("a", pool(size=4), reserved=4),
        tenant("b", b or pool(max_replicas=4), reserved=4),
        *others,
        capacity=8,
        nodes=nodes,
    )
    if b is None:
        grid.submit("b", 40, seconds=seconds)
    grid.run(until=50)
    for each in hosts(2, size=4):
        grid.change_node(each.name, allocatable=each.allocatable)
    assert grid.run(until=100).nodes_of("b") == {"n1": 2, "n2": 2}
    return grid


def test_scattered_reserved_workers_move_as_they_finish_and_then_stay():
    grid = scattered().submit("a").run(until=5000)
    assert grid.starts("a")[0] <= POD_START + 1000 + SOON
    assert list(grid.nodes_of("b").values()) == [4]
    assert (grid.pods_started(), grid.served) == (4 + 2 + 1, [])


def test_an_idle_minimum_moves_at_once():
    grid = scattered(b=pool(min_replicas=4)).submit("a").run(until=100 + SOON)
    assert grid.workers == {"a": 1, "b": 4}
    assert grid.run(until=5000).pods_started() == 4 + 2 + 1


def test_a_move_survives_a_restart():
    grid = scattered().submit("a").run(until=500).restart_scaler().run(until=5000)
    assert grid.starts("a")[0] <= POD_START + 1000 + SOON
    assert grid.pods_started() == 4 + 2 + 1


@pytest.mark.parametrize("interruption", ["restart", "change of policy"])
def test_a_worker_that_reclaims_its_new_place_waits_one_grace_whatever_interrupts_the_move(interruption):
    owners = tenant("a", pool(size=4), reserved=4), tenant("b", pool(max_replicas=4), reserved=4)
    grid = Scenario(*owners, tenant("c", pool(size=2)), capacity=8, nodes=hosts(2, size=2))
    grid.submit("b", seconds=[1000, 1500, 1000, 1500]).submit("b", 30).run(until=50)
    for each in hosts(2, size=4):
        grid.change_node(each.name, allocatable=each.allocatable)
    grid.run(until=60).submit("c", 4).run(until=100).submit("a")
    for time in (1030, 1080, 1130):
        grid.run(until=time)
        if interruption == "restart":
            grid.restart_scaler()
        else:
            grid.change_policy(*owners, tenant("c", pool(size=2), weight=time))
    assert grid.run(until=1000 + SOON + PROMISE).workers == {"a": 0, "b": 4, "c": 1}
    assert (len(grid.served), grid.withdrawn) == (1, [])
    assert grid.run(until=1500 + SOON + PROMISE).workers == {"a": 1, "b": 4, "c": 0}


def test_room_is_lent_while_workers_move_and_no_borrower_goes_before_they_have():
    grid = scattered(tenant("c")).submit("a").run(until=110).submit("c", 10).run(until=1000)
    assert (grid.workers, grid.served) == ({"a": 0, "b": 4, "c": 4}, [])
    grid.run(until=POD_START + 1000 + PROMISE + SOON)
    assert grid.workers == {"a": 1, "b": 4, "c": 0}
    assert len(grid.run(until=5000).evictions) == 4
    assert {eviction.tenant for eviction in grid.evictions} == {"c"}


def test_nobody_moves_who_has_no_place_to_go():
    grid = Scenario(
        tenant("a", pool(size=2), reserved=2),
        tenant("b", pool(size=3, min_replicas=2), reserved=6),
        capacity=8,
        nodes=hosts(2, size=4),
    )
    grid.run(until=100).submit("a").run(until=5000)
    assert (grid.workers, grid.pods_started()) == ({"a": 0, "b": 2}, 2)


def test_nobody_moves_whose_new_place_would_cost_the_claimant_a_worker_of_the_same_pool():
    grid = Scenario(
        department("lab", reserved=8),
        tenant("a", pool(size=3), parent="lab"),
        tenant("b", pool(size=2, max_replicas=1), reserved=2, parent="lab"),
        nodes=[*hosts(2, size=3), node("small1", 1), node("small2", 1)],
    )
    grid.once(Notice, lambda notice: pytest.fail(f"{notice.worker} gets notice."))
    grid.submit("b", 20, seconds=500).submit("a").run(until=100).submit("a").run(until=5000)
    assert (grid.workers, grid.pods_started()) == ({"a": 1, "b": 1}, 2)


def test_the_workers_of_a_paused_pool_do_not_move():
    grid = scattered()
    grid.change_policy(tenant("a", pool(size=4), reserved=4), tenant("b", pool(paused=True), reserved=4))
    assert grid.submit("a").run(until=5000).pods_started() == 4


@pytest.mark.parametrize("reserved", [{"cpu": 8, GPU: 2}, {}], ids=["claimant", "borrower"])
def test_plain_reserved_workers_leave_the_only_gpu_node(reserved):
    grid = Scenario(
        tenant("a", pool(size={"cpu": 4, GPU: 1}), reserved=reserved),
        tenant("b", pool(max_replicas=8), reserved=8),
        capacity={"cpu": 16, GPU: 2},
        nodes=[node("gpu", {"cpu": 8, GPU: 2})],
    )
    grid.submit("b", 80, seconds=1000).run(until=50).cluster.put_node(node("plain", 8))
    grid.run(until=100).submit("a", 2).run(until=5000)
    assert (grid.nodes_of("a"), grid.nodes_of("b")) == ({"gpu": 2}, {"plain": 8})
    assert max(grid.starts("a")) <= POD_START + 1000 + SOON
    assert (grid.pods_started(), grid.served) == (8 + 8 + 2, [])


def test_a_move_for_a_borrower_waits_for_its_places_and_evicts_nobody():
    grid = Scenario(
        tenant("a", pool(size={"cpu": 2, GPU: 1})),
        tenant("b", pool(max_replicas=2), reserved=2),
        tenant("c"),
        capacity={"cpu": 6, GPU: 1},
        nodes=[node("gpu", {"cpu": 2, GPU: 1})],
    )
    grid.submit("b", 40, seconds=1000).run(until=50).cluster.put_node(node("plain", 4))
    grid.submit("c", 100, seconds=700).run(until=100).submit("a").run(until=POD_START + 1000 + SOON)
    assert (grid.nodes_of("a"), grid.nodes_of("b")) == ({"gpu": 1}, {"plain": 2})
    assert (grid.run(until=5000).workers, grid.served) == ({"a": 1, "b": 2, "c": 2}, [])


def test_workers_that_finish_first_move_first():
    grid = Scenario(
        tenant("a", pool(size={"cpu": 2, GPU: 1}), reserved={"cpu": 2, GPU: 1}),
        tenant("b", pool(max_replicas=4), reserved=4),
        capacity={"cpu": 12, GPU: 1},
        nodes=[node("gpu", {"cpu": 4, GPU: 1})],
    )
    grid.submit("b", seconds=[300, 300]).run(until=20).submit("b", seconds=[LONG, LONG] + [300] * 20)
    grid.run(until=50).cluster.put_node(node("plain", 8))
    assert grid.run(until=100).submit("a").run(until=2 * 300 + 2 * SOON).workers["a"] == 1


def test_idle_minimum_workers_leave_the_only_node_that_fits_a_borrower():
    grid = Scenario(
        tenant("a", pool(min_replicas=2), reserved=2),
        tenant("e", pool(size=4)),
        capacity=8,
        nodes=[node("big", 5)],
    )
    grid.run(until=50).cluster.put_node(node("small", 3))
    grid.run(until=100).submit("e").run(until=100 + SOON)
    assert (grid.nodes_of("a"), grid.nodes_of("e")) == ({"big": 1, "small": 1}, {"big": 1})
    assert max(grid.run(until=5000).times(ReplicaChange)) <= 100 + SOON


def test_a_claimant_that_waits_for_a_move_says_so():
    grid = scattered().submit("a").run(until=900)
    assert list(grid.engine.warnings)[-1].reason == "WorkersMoving"
    assert (
        "reserved workers on node n1 to finish their tasks and move" in list(grid.engine.warnings)[-1].message
    )


def test_pools_that_no_move_can_help_set_no_timer():
    grid = Scenario(
        tenant("a", pool(size=2), reserved=2),
        tenant("b", pool(size=3, min_replicas=4), reserved=12),
        tenant("c", pool(size=2), reserved=2),
        capacity=16,
        nodes=hosts(4, size=4),
    )
    grid.run(until=100).submit("a").run(until=102).submit("c").run(until=1000)
    assert grid.workers == {"a": 0, "b": 4, "c": 0}
    assert grid.engine.controllers["scaler"].next_deadline() is None


def steady_world(seed):
    """Unequal workers on unequal nodes. Tenants arrive one by one, and then want the same for ever."""
    random = Random(seed)
    sizes = [random.randint(3, 8) for _ in range(random.randint(2, 4))]
    nodes = [node(f"n{n}", size, labels={"rack": random.choice("xy")}) for n, size in enumerate(sizes)]
    tenants, pools, unreserved = [], [], sum(sizes)
    for name in "abcd":
        own = [
            pool(
                f"{name}{n}",
                size=random.choice([1, 1, 2, 3, 4]),
                min_replicas=random.choice([0, 0, 1, 2]),
                node_selector=random.choice([{}, {}, {"rack": "x"}]),
            )
            for n in range(random.randint(1, 2))
        ]
        unreserved -= (reserved := random.randint(0, min(unreserved, sum(sizes) // 2)))
        tenants.append(tenant(name, *own, reserved=reserved))
        pools += [each for each, _ in own]
    grid = Scenario(*tenants, capacity=sum(sizes), nodes=nodes)
    for number, name in enumerate(random.sample(pools, len(pools))):
        seconds = [random.choice([50, 300]) for _ in range(random.randint(0, 4))]
        grid.run(until=40 * number).submit(name, seconds=seconds + [LONG] * random.randint(0, 3))
    return grid


@pytest.mark.parametrize("seed", range(6))
def test_a_steady_demand_ends_in_a_steady_state(seed):
    grid = steady_world(seed).run(until=3000)
    before = grid.pods_started(), len(grid.evictions)
    grid.run(until=9000)
    assert (grid.pods_started(), len(grid.evictions)) == before


def test_a_minimum_that_moves_for_a_borrower_never_counts_on_the_node_that_it_leaves():
    grid = Scenario(
        tenant("a", pool(size=3)),
        tenant("c", weight=0.01),
        tenant("d", pool(min_replicas=2), reserved=2),
        capacity=5,
        nodes=[node("big", 4)],
    )
    grid.submit("c", seconds=[1000, 1000]).run(until=50).cluster.put_node(node("small", 1))
    grid.run(until=100).submit("a")
    assert {grid.run(until=time).workers["d"] for time in range(130, 1100, 30)} == {2}
    assert (grid.nodes_of("a"), grid.nodes_of("d"), grid.served) == ({"big": 1}, {"big": 1, "small": 1}, [])


def test_a_claim_that_fits_only_on_a_nominated_node_has_its_room_in_time():
    def tenants():
        yield tenant("a", pool(size={"cpu": 4, GPU: 1}), reserved={"cpu": 4, GPU: 1})
        yield tenant("b", pool(max_replicas=2), reserved=2)
        yield tenant("c", pool(size={"cpu": 1, GPU: 1}), reserved={"cpu": 1, GPU: 1})
        yield tenant("d", pool(size={"cpu": 2, GPU: 1}))

    grid = Scenario(*tenants(), capacity={"cpu": 12, GPU: 2}, nodes=[node("gpu", {"cpu": 4, GPU: 2})])
    grid.submit("b", 2).submit("d").run(until=50).cluster.put_node(node("plain", 8))
    grid.run(until=100).submit("a").run(until=200)
    assert "WorkersMoving" in grid.warnings
    assert grid.submit("c").run(until=200 + PROMISE).workers == {"a": 0, "b": 2, "c": 1, "d": 0}
