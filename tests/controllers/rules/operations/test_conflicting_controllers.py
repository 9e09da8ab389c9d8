"""Another controller that sets a pool's replicas, or takes its gate out."""

from sublet.controllers.workloads.deployments.conflicts import FORGET_AFTER_S, HOLD_OFF_S
from tests.scenario import Scenario, tenant
from tests.status_scenario import StoredPolicyScenario


def with_four_busy():
    return Scenario(tenant("a", reserved=10), capacity=10).submit("a", 4).run(until=100)


def deployment(grid):
    return grid.cluster.deployments["default/a"]


def reset_at(grid, times, **fields):
    """Return how the Deployment stood a second after each."""
    return [
        deployment(grid.run(until=time).change_deployment("a", **fields).run(until=time + 1))
        for time in times
    ]


def test_one_manual_scale_is_put_right_without_fuss():
    grid = with_four_busy()
    assert [each.replicas for each in reset_at(grid, [100], replicas=9)] == [4]
    assert grid.pods_started() == 4
    assert not grid.warnings


def test_a_rival_is_put_right_twice_and_then_reported():
    grid = with_four_busy()
    assert [each.replicas for each in reset_at(grid, [100, 115, 130], replicas=9)] == [4, 4, 9]
    assert grid.warnings == {"ReplicasReset"}
    assert deployment(grid.run(until=130 + HOLD_OFF_S - 1)).replicas == 9
    assert deployment(grid.run(until=130 + HOLD_OFF_S)).replicas == 4


def test_a_rival_that_lowers_replicas_does_not_have_workers_started_for_it_to_kill():
    grid = with_four_busy()
    reset_at(grid, range(100, 600, 15), replicas=1)
    assert grid.pods_started() == 4 + 3 + 3


def test_a_pool_still_grows_into_a_rivals_replicas():
    grid = with_four_busy()
    reset_at(grid, [100, 115, 130], replicas=9)
    assert grid.submit("a", 2).run(until=200).workers == {"a": 6}


def test_a_rival_that_is_quicker_than_the_watch_is_reported():
    grid, asked = with_four_busy(), []
    scale = grid.cluster._scale

    def undone_at_once(call, before):
        asked.append(call)
        answer = scale(call, before)
        grid.cluster.put_deployment(before, grid.engine.time)
        return answer

    grid.cluster._scale = undone_at_once
    grid.submit("a", 2).run(until=100 + HOLD_OFF_S)
    assert len(asked) == 3
    assert grid.warnings == {"ReplicasReset"}


def test_a_gate_that_keeps_being_taken_out_is_reported():
    grid = with_four_busy()
    assert [each.gated for each in reset_at(grid, [100, 280, 460], gated=False)] == [True, True, False]
    assert grid.warnings == {"ReplicasReset"}


def test_changes_that_are_far_apart_are_no_rivalry():
    grid = with_four_busy()
    times = range(100, 5 * FORGET_AFTER_S, FORGET_AFTER_S + 1)
    assert {each.replicas for each in reset_at(grid, times, replicas=9)} == {4}
    assert not grid.warnings


def test_the_pools_condition_tells_of_a_rival_until_it_has_been_quiet():
    def sole_owner():
        return grid.condition("Pool", "a", "SoleOwner")["status"]

    grid = StoredPolicyScenario(tenant("a", reserved=10), capacity=10).submit("a", 4).run(until=100)
    assert sole_owner() == "True"
    reset_at(grid, [110, 120, 130], replicas=9)
    assert sole_owner() == "False"
    grid.run(until=130 + FORGET_AFTER_S)
    assert sole_owner() == "True"
