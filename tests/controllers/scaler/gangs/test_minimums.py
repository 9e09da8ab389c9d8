"""A reserved minimum moves for another tenant's gang or hold only if it has a place to go."""

import pytest

from sublet.api.events import HoldChanged
from tests.scenario import GRACE, POD_START, Scenario, hosts, node, pool, tenant

DAY = 86_400


def test_a_gang_leaves_a_minimum_alone_that_could_only_move_to_another_of_its_nodes():
    keeper = tenant("b", pool(size=4, min_replicas=2), reserved=8)
    grid = Scenario(tenant("a", reserved=1), keeper, nodes=hosts(4, size=4), capacity=12).run(until=60)
    grid.place("a", count=3, topology="DifferentHosts").run(until=DAY / 2)
    assert (grid.workers, grid.pods_started()) == ({"a": 0, "b": 2}, 2)

    grid.cluster.put_node(node("n5", 4))
    assert len(grid.run(until=DAY / 2 + 10).placed("a:1")) == 1


def test_a_minimum_moves_into_what_the_gang_leaves_of_another_node():
    keeper = tenant("b", pool(min_replicas=4), reserved=4)
    grid = Scenario(tenant("a"), keeper, nodes=hosts(2, size=4)).run(until=60)
    assert len(grid.nodes_of("b")) == 1
    grid.place("a", count=2, topology="DifferentHosts").run(until=DAY / 2)
    assert (grid.placed("a:1"), grid.workers, grid.pods_started()) == ([["n1", "n2"]], {"a": 2, "b": 4}, 7)


@pytest.mark.parametrize("placement", [{"exclusive": True}, {"count": 2, "topology": "SingleHost"}])
def test_a_minimum_stays_if_the_only_other_place_is_another_minimums(placement):
    keepers = [tenant(name, pool(size=3, min_replicas=1), reserved=3) for name in "bc"]
    grid = Scenario(tenant("a"), *keepers, nodes=[*hosts(2, size=4), node("small", 2)]).run(until=60)
    grid.place("a", select="node.name == 'n1'", **placement).run(until=DAY / 2)
    assert (grid.workers, grid.pods_started()) == ({"a": 0, "b": 1, "c": 1}, 2)
    assert grid.events(HoldChanged) == []


def test_a_minimum_that_makes_way_for_its_own_hold_does_not_lose_its_node_to_an_earlier_one():
    keeper = tenant("b", pool(min_replicas=1, node_selector={"rack": "1"}), reserved=1)
    grid = Scenario(tenant("a"), keeper, nodes=hosts(2, size=4)).change_node("n1", labels={"rack": "1"})
    grid.run(until=60).place("a", exclusive=True, select="node.name == 'n1'")
    grid.run(until=70).place("b", seconds=50, exclusive=True).run(until=DAY / 2)
    assert (grid.holds("a:1"), grid.placed("b:1")) == ([], [["n1"]])
    assert (grid.workers, grid.pods_started()) == ({"a": 0, "b": 1}, 3)


def test_a_reserved_gang_has_a_minimum_moved_and_a_gang_evicted_within_its_grace():
    keeper = tenant("b", pool(min_replicas=1), reserved=1)
    grid = Scenario(tenant("a", reserved=4), keeper, tenant("z"), nodes=hosts(1, size=4)).run(until=10)
    grid.place("z", count=3).run(until=50).cluster.put_node(node("small", 1))
    grid.place("a", count=4, topology="SingleHost").run(until=DAY / 2)
    assert grid.starts("a") == [50 + GRACE + POD_START]
    assert (grid.nodes_of("b"), len(grid.evictions), grid.pods_started()) == ({"small": 1}, 3, 9)
