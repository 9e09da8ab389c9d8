"""Shares and reservations count amounts. These are the cases in which it matters on which nodes they lie."""

from tests.scenario import (
    GRACE,
    KILL_AFTER,
    POD_START,
    Scenario,
    department,
    flavors,
    gpus,
    node,
    pool,
    tenant,
)


def on_fast_nodes(name, size=4, **spec):
    return tenant(name, pool(size=size, flavors=["fast"]), **spec)


def fast_and_slow(*tenants):
    nodes = [node("n1", 4, flavor="fast"), node("n2", 8, flavor="slow")]
    return Scenario(*tenants, nodes=nodes, flavors=flavors("fast", "slow"))


def test_borrowers_that_fit_only_on_one_node_take_turns_there():
    grid = fast_and_slow(on_fast_nodes("a", reserved=0), on_fast_nodes("b", reserved=0), tenant("c"))
    grid.submit("a", 30, seconds=400).run(until=100).submit("b", 30, seconds=400).run(until=2 * 3600)
    assert grid.starts("b")[0] < 900
    assert min(len(grid.starts(name)) for name in "ab") >= 7
    assert not grid.served


def test_a_reserved_worker_takes_no_turns_with_a_borrower():
    grid = fast_and_slow(on_fast_nodes("a", reserved=4), on_fast_nodes("b", reserved=0), tenant("c"))
    grid.submit("a", 30, seconds=400).run(until=100).submit("b", 30, seconds=400).run(until=3600)
    assert grid.workers == {"a": 1, "b": 0, "c": 0}
    assert grid.pods_started() == 1


def test_a_lend_limit_keeps_nobody_from_a_reservation_while_some_nodes_suit_no_pool():
    grid = fast_and_slow(on_fast_nodes("a", 1, reserved=8, lend_limit=0), on_fast_nodes("b", 1, reserved=3))
    assert grid.submit("b", 3).run(until=60).workers == {"a": 0, "b": 3}


def test_a_teams_reserved_cores_come_before_its_departments_gpus_on_a_node_too_small_for_both():
    """The team reserves no GPU, which must not count against it, since it asks for none."""
    grid = Scenario(
        department("lab", reserved={"cpu": 8} | gpus(2)),
        on_fast_nodes("plain", 1, parent="lab", reserved=4),
        on_fast_nodes("gpu", {"cpu": 1} | gpus(1), parent="lab"),
        nodes=[node("n1", {"cpu": 4} | gpus(2), flavor="fast"), node("n2", 8, flavor="slow")],
        flavors=flavors("fast", "slow"),
    )
    grid.submit("gpu", 2).run(until=100).submit("plain", 4)
    assert grid.run(until=100 + GRACE + KILL_AFTER + 2 * POD_START).workers == {"plain": 4, "gpu": 0}
