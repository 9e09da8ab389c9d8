"""A round and a full inventory are spread over several steps."""

from sublet.controllers.framework import slices
from sublet.controllers.framework.controller import AT_ONCE
from sublet.controllers.framework.messages.balancer import PodInventory
from tests.controllers.balancer.harness import BalancerHarness


def with_hot_nodes(number):
    harness = BalancerHarness([f"{kind}{n}" for kind in ("hot", "cool") for n in range(number)])
    for n in range(number):
        harness.put(f"large{n}", f"hot{n}", 60)
        harness.put(f"small{n}", f"hot{n}", 30)
    return harness


def test_a_round_in_slices_makes_the_same_moves(monkeypatch):
    (whole := with_hot_nodes(4)).read(0)
    monkeypatch.setattr(slices, "PODS_PER_SLICE", 3)
    harness, steps = with_hot_nodes(4), 0
    assert harness.read(0) == []
    while harness.balancer.next_deadline() == AT_ONCE:
        harness.step()
        steps += 1
    assert steps >= 4
    assert (len(whole.evictions), harness.evictions) == (4, whole.evictions)


def test_a_pod_that_is_in_a_later_part_of_an_inventory_does_not_count_as_gone():
    harness = with_hot_nodes(1)
    harness.read(0)
    harness.step(PodInventory(True, {}))
    assert list(harness.reported.moves) == ["default/large0"]
