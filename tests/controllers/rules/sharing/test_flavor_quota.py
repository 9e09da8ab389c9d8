"""Reservations of several resources and flavors. Borrowing one never costs a tenant another."""

import pytest

from tests.scenario import Scenario, department, flavors, gpus, node, pool, tenant

GPU_WORKER = {"cpu": 1} | gpus(1)


def on_two_flavors(*tenants, **a100):
    nodes = [
        node("a", {"cpu": 8} | gpus(2), flavor="a100", **a100),
        node("t", {"cpu": 8} | gpus(4), flavor="t4"),
    ]
    return Scenario(*tenants, nodes=nodes, flavors=flavors("a100", "t4"))


def team(name, only=(), **spec):
    return tenant(name, pool(size=GPU_WORKER, flavors=list(only)), **spec)


@pytest.mark.parametrize("priority", [10, 0, -10])
def test_borrowing_cores_does_not_cost_a_tenant_its_reserved_gpus(priority):
    pools = pool("plain"), pool("gpu", size=GPU_WORKER, priority=priority)
    a = tenant("a", *pools, reserved={"cpu": 4} | gpus(2))
    grid = Scenario(a, team("b", reserved={"cpu": 12} | gpus(2)), capacity={"cpu": 16} | gpus(4))
    grid.submit("plain", 6).submit("b", 4).run(until=100).submit("gpu", 2).run(until=1000)
    assert grid.workers == {"plain": 6, "gpu": 2, "b": 2}
    assert max(grid.starts("gpu")) <= 100 + 195


def test_a_pool_uses_its_reservation_in_a_later_flavor_before_it_borrows_the_first():
    grid = on_two_flavors(team("a", reserved=gpus(t4=2)), team("b", reserved=gpus(a100=2)))
    assert grid.submit("a", 2).run(until=60).flavors_of("a") == {"t4": 2}
    assert grid.submit("b", 2).run(until=120).flavors_of("b") == {"a100": 2}
    assert not grid.served


def test_a_pool_uses_its_departments_reservation_before_it_borrows():
    grid = on_two_flavors(department("research", reserved=gpus(t4=2)), team("a", parent="research"))
    assert grid.submit("a", 3).run(until=60).flavors_of("a") == {"t4": 2, "a100": 1}


@pytest.mark.parametrize(("order", "expected"), [((), {"a100": 2, "t4": 1}), (("t4", "a100"), {"t4": 3})])
def test_a_pool_borrows_in_the_order_of_its_flavors(order, expected):
    grid = on_two_flavors(team("a", order), team("b", reserved=gpus(a100=1)))
    assert grid.submit("a", 3).run(until=60).flavors_of("a") == expected


def test_a_department_keeps_its_guarantee_in_one_flavor_while_it_borrows_another():
    teams = team("a", ["a100"], parent="research"), team("b", ["t4"], parent="research")
    grid = on_two_flavors(department("research", reserved=gpus(a100=2, t4=1)), *teams, team("web", ["a100"]))
    grid.submit("b", 4).submit("web", 2).run(until=60).submit("a", 2).run(until=3600)
    assert grid.workers == {"a": 2, "b": 4, "web": 0}
    assert len(grid.evictions) == 2


def test_a_reservation_of_any_flavor_leaves_another_tenant_the_flavor_that_it_names():
    grid = on_two_flavors(team("a", reserved=gpus(4)), team("b", reserved=gpus(a100=2)))
    grid.submit("a", 4).run(until=60).submit("b", 2).run(until=1000)
    assert (grid.flavors_of("a"), grid.flavors_of("b")) == ({"t4": 4}, {"a100": 2})
    assert len(grid.evictions) <= 2


def test_a_reservation_over_cordoned_nodes_does_not_block_the_next_flavor():
    grid = on_two_flavors(team("a", reserved=gpus(a100=2)), cordoned=True)
    assert grid.submit("a", 2).run(until=60).flavors_of("a") == {"t4": 2}


def test_a_free_flavor_is_used_while_other_borrowers_hold_the_preferred_one():
    grid = on_two_flavors(team("a"), team("b", ["a100"]), team("idle", reserved=gpus(a100=2)))
    assert grid.submit("b", 2).run(until=60).submit("a", 2).run(until=120).flavors_of("a") == {"t4": 2}


def test_the_minimum_and_the_maximum_are_those_of_the_whole_pool():
    a = tenant("a", pool(size=GPU_WORKER, min_replicas=3, max_replicas=5), reserved=gpus(a100=1, t4=2))
    grid = on_two_flavors(a)
    assert grid.run(until=60).flavors_of("a") == {"a100": 1, "t4": 2}
    assert grid.submit("a", 20).run(until=120).workers == {"a": 5}


def test_a_claimant_keeps_the_seat_that_it_takes_in_another_flavor_in_place_of_a_claim():
    nodes = [node("a", {"cpu": 8} | gpus(2), flavor="a100"), node("t", {"cpu": 8} | gpus(1), flavor="t4")]
    claimant, lender = team("a", reserved={"cpu": 2}), team("idle", reserved=gpus(a100=1, t4=1))
    borrowers = team("b", ["a100"], reserved=gpus(a100=0)), team("c", ["t4"]), team("d", ["t4"], weight=10)
    grid = Scenario(claimant, lender, *borrowers, nodes=nodes, flavors=flavors("a100", "t4"))
    grid.submit("b", 2).submit("c", seconds=100).run(until=30).submit("d").run(until=60)
    assert grid.submit("a", 8).run(until=1000).flavors_of("a") == {"a100": 1, "t4": 1}
    assert len(grid.evictions) == 1


def test_a_departments_limit_on_a_flavor_comes_on_top_of_what_its_teams_reserve_of_it():
    """Its other team reserves GPUs of any flavor, so the department itself has only a total."""
    grid = on_two_flavors(
        department("lab", borrowLimit=gpus(t4=1)),
        team("named", ["t4"], parent="lab", reserved=gpus(t4=2)),
        team("plain", parent="lab", reserved=gpus(1)),
    )
    assert grid.submit("named", 4).run(until=100).workers == {"named": 3, "plain": 0}


def test_a_pool_claims_its_departments_other_flavor_rather_than_wait_for_a_sibling():
    grid = on_two_flavors(
        department("lab", reserved=gpus(a100=2, t4=1)),
        team("sibling", only=["a100"], parent="lab"),
        team("a", parent="lab"),
        team("outsider", only=["t4"]),
    )
    grid.submit("sibling", 2).submit("outsider", 4).run(until=100).submit("a").run(until=100 + 195)
    assert grid.workers == {"sibling": 2, "a": 1, "outsider": 3}
    assert len(grid.run(until=2000).served) == 1


def test_a_pool_claims_its_departments_other_flavor_when_its_share_has_no_place_in_the_first():
    """The sibling's finish would not help, since reserved workers have most of the node's cores."""
    grid = on_two_flavors(
        department("lab", reserved=gpus(a100=1, t4=1)),
        team("sibling", only=["a100"], parent="lab"),
        tenant("a", pool(size={"cpu": 4} | gpus(1)), parent="lab", weight=2),
        tenant("plain", pool(size=6, flavors=["a100"]), reserved=6),
        team("outsider", only=["t4"]),
    )
    grid.submit("plain").submit("sibling").submit("outsider", 4).run(until=100).submit("a")
    assert grid.run(until=100 + 195).workers == {"sibling": 1, "a": 1, "plain": 1, "outsider": 3}
    assert len(grid.run(until=2000).served) == 1


def test_asking_for_gpus_that_it_does_not_reserve_costs_a_tenant_none_of_its_reserved_cores():
    """The other tenant's GPU workers take cores in the same way, without reserving any."""
    a = tenant("a", pool("plain"), pool("gpu", size=GPU_WORKER), reserved=8)
    b = tenant("b", pool(size={"cpu": 2} | gpus(1)), reserved=gpus(4))
    grid = Scenario(a, b, capacity={"cpu": 10} | gpus(4))
    grid.submit("b", 4).run(until=100).submit("plain", 8).submit("gpu").run(until=100 + 200)
    assert grid.workers["plain"] + grid.workers["gpu"] == 8
    assert grid.run(until=2000).workers["b"] == 1
