"""Placeholders beside tenants: they use no share, yield at once and block no hold."""

import pytest

from sublet.api.events import HoldChanged
from tests.controllers.warmer.harness import BOOT, HeadroomCluster, user_node
from tests.scenario import POD_START, pool, tenant

EITHER_GRID = pytest.mark.parametrize("elastic", [True, False])


@EITHER_GRID
def test_with_one_node_of_headroom_two_small_tasks_both_start_on_the_warm_node(elastic):
    grid = HeadroomCluster(tenant("a"), least=0, capacity=20, elastic=elastic).headroom(requests={"cpu": 4})
    grid.run(until=1000).submit("a", 2).run(until=1000 + BOOT)
    assert (grid.starts("a"), grid.nodes_of("a")) == ([1000 + POD_START] * 2, {"user-1": 2})
    assert grid.placeholders == ["user-2"]


def test_a_placeholder_takes_nothing_from_the_capacity_or_from_a_tenant():
    grid = HeadroomCluster(tenant("a", reserved=4), nodes=[user_node("n1")]).headroom().run(until=10)
    status = grid.status("Grid", "main")
    assert (grid.placeholders, status["capacity"]["cpu"], status["held"]["cpu"]) == (["n1"], 4, 0)


@pytest.mark.parametrize("tolerations", [[], [{"operator": "Exists"}]])
def test_a_hold_does_not_wait_for_a_placeholder_which_moves_on(tolerations):
    grid = HeadroomCluster(tenant("a"), least=1).headroom(tolerations=tolerations).run(until=10)
    grid.place("a", exclusive=True).run(until=20)
    assert (len(grid.events(HoldChanged, state="granted")), grid.placeholders) == (1, ["waiting"])
    assert (grid.run(until=1000).placeholders, grid.locked) == (["user-2"], ["user-1"])


@EITHER_GRID
def test_a_worker_that_is_rejected_is_replaced_on_another_node(elastic):
    grid = HeadroomCluster(tenant("a"), least=1, capacity=20, elastic=elastic).submit("a", 2).run(until=2)
    grid.cluster.reject(f"default/{grid.pods('a')[0].name}", 2)
    grid.run(until=2 + BOOT + POD_START)
    assert (grid.nodes_of("a"), len(grid.starts("a")), grid.evictions) == ({"user-1": 1, "user-2": 1}, 2, [])


def test_small_workers_that_use_up_the_pod_slots_are_warned_of():
    grid = (
        HeadroomCluster(tenant("a", pool(size=0.1)), nodes=[user_node("n1", pods=10)])
        .submit("a", 20)
        .run(until=10)
    )
    assert (grid.workers, len(grid.warned("PodLimitBinds"))) == ({"a": 10}, 1)
