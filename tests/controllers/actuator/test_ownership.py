"""How a Deployment is gated, what happens to it in an outage, and when it is handed back."""

import pytest

from loadtest.stack.rigs.stores import rows_of
from sublet.api.events import WorkerChanged
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.cluster import CallResult, ReleaseDeployment
from sublet.controllers.framework.controller import Now, Resync, Shard, WebhookState
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.observer.policy.deletion_delay import DELETION_DELAY_S
from sublet.controllers.workloads.deployments.ownership import HAND_BACK_AFTER_S
from tests.scenario import IDLE_AFTER, Scenario, pool, tenant
from tests.status_scenario import StoredPolicyScenario

A, B = tenant("a", reserved=4), tenant("b", reserved=4)


def deployment(grid, name="a"):
    return grid.cluster.deployments[f"default/{name}"]


def webhook_is(grid, state):
    grid.engine.inboxes["actuator"].append(WebhookState(state))
    return grid.run(until=grid.engine.time + 1)


def counts(grid):
    return {each.name: count for each, count in grid.engine.controllers["actuator"].unrecorded()}


def restart_actuator(grid, store):
    grid.engine.controllers["actuator"] = Actuator(store, Shard())
    for inbox in grid.engine.inboxes.values():
        inbox.append(Resync())


@pytest.fixture
def grid():
    return Scenario(A, B, capacity=8).submit("a", 3).run(until=20)


def test_the_gate_moves_to_the_webhook_and_falls_back_to_the_template_with_no_worker_disturbed(grid):
    pods, states = grid.pods("a"), ("unsure", "up", "unsure", "down", "up")

    gates = [deployment(webhook_is(grid, state)).gated_by for state in states]

    assert gates == ["template", "webhook", "webhook", "both", "webhook"]
    assert grid.pods("a") == pods
    assert "ReplicasReset" not in grid.warnings


@pytest.mark.parametrize("then", ["up", "down"])
def test_a_pool_holds_still_while_its_new_pods_might_have_no_gate(grid, then):
    webhook_is(webhook_is(grid, "up"), "unsure").submit("a", 1).run(until=40)
    assert deployment(grid).replicas == 3

    webhook_is(grid, then).run(until=60)

    assert grid.workers["a"] == 4


def test_no_worker_is_removed_while_its_replacement_might_have_no_gate():
    grid = webhook_is(Scenario(A, capacity=8).submit("a", 2, seconds=30).run(until=20), "up")

    assert webhook_is(grid, "unsure").run(until=200).workers == {"a": 2}
    assert webhook_is(grid, "up").run(until=300).workers == {"a": 0}


def test_a_pool_goes_on_when_the_webhook_is_lost_in_a_rollout(grid):
    webhook_is(grid, "up").change_deployment("a", rolling=True, revision="next")
    assert webhook_is(grid, "down").submit("a", 2).run(until=60).workers["a"] == 5


def test_a_pause_that_sublet_has_left_behind_is_ended(grid):
    webhook_is(grid, "up").change_deployment("a", paused_for_gate=True)
    assert not deployment(grid.run(until=30)).paused_for_gate


def test_the_status_says_when_the_webhook_is_away():
    grid = webhook_is(StoredPolicyScenario(A, capacity=8).run(until=5), "up")
    assert grid.condition_state("Pool", "a", "Available") == ("True", "Deciding")

    webhook_is(grid, "down").run(until=10)

    assert grid.condition_state("Pool", "a", "Available") == ("False", "WebhookUnreachable")
    assert grid.engine.controllers["actuator"].pools_without_webhook() == 1


def test_an_unsafe_strategy_is_put_right_as_often_as_it_comes_back(grid):
    for time in range(30, 100, 10):
        assert deployment(grid.change_deployment("a", rolls_safely=False).run(until=time)).rolls_safely


def test_a_released_deployment_keeps_its_strategy(grid):
    grid.change_deployment("a", released=True, rolls_safely=False).run(until=30)
    assert not deployment(grid).rolls_safely


def test_the_count_follows_the_workers_and_leaves_out_the_pods_that_wait_for_a_reclaim():
    grid = Scenario(A, B, capacity=8).submit("a", 8).run(until=20).submit("b", 2).run(until=30)
    assert (deployment(grid, "b").replicas, counts(grid)) == (2, {"a": 8, "b": 0})

    assert counts(grid.run(until=300)) == {"a": 6, "b": 2}


def test_the_count_stands_while_a_rollout_retires_a_worker():
    grid = StoredPolicyScenario(tenant("a", pool(min_replicas=2), reserved=2), capacity=2).run(until=20)
    grid.cluster.linger = lambda pod: 20

    grid.change_deployment("a", rolling=True, revision="next").run(until=30)

    assert [pod.killed_at is None for pod in grid.pods("a")].count(True) == 1
    assert counts(grid) == {"a": 2}


def test_a_count_that_is_on_the_deployment_is_not_written_again(grid):
    assert counts(grid.change_deployment("a", recorded_workers=3).run(until=21)) == {"b": 0}


def test_a_worker_that_is_lost_while_the_scaler_is_away_keeps_its_place(grid):
    engine, lost = grid.engine, grid.pods("a")[0]
    grid.cluster.kill(f"default/{lost.name}", 21)
    reports = engine.controllers["observer"].step([grid.cluster.changes()], Now(21, 21))

    # The watermark stands where the scaler has left it, and is not stale yet.
    calls = engine.controllers["actuator"].step(reports, Now(21, 20))

    assert (calls, counts(grid)["a"]) == ([], 3)


def test_a_worker_that_has_started_with_no_seat_counts_and_goes_when_it_is_idle():
    grid = Scenario(A, capacity=8).submit("a", 2, seconds=30).run(until=40)
    grid.cluster.kill(f"default/{grid.pods('a')[0].name}", 40)
    [waiting] = [key for key, pod in grid.cluster.pods.items() if pod.gated]

    grid.cluster.lift_gate(waiting, 40)

    assert grid.run(until=50).events(WorkerChanged, worker=waiting.removeprefix("default/"), state="ready")
    assert grid.run(until=60 + 2 * IDLE_AFTER).workers == {"a": 0}


def test_a_deployment_is_handed_back_once_its_pool_has_been_gone_for_a_while(grid):
    pods = grid.pods("a")

    assert deployment(grid.change_policy(B).run(until=19 + DELETION_DELAY_S + HAND_BACK_AFTER_S)).gated
    grid.change_deployment("a", replicas=4).run(until=20 + DELETION_DELAY_S + HAND_BACK_AFTER_S)

    assert (deployment(grid).gated, deployment(grid, "b").gated) == (False, True)
    assert grid.pods("a")[:3] == pods
    assert len(grid.pods("a")) == 4


def test_a_pool_that_comes_back_at_once_keeps_its_deployment(grid):
    grid.change_policy(B).run(until=23 + DELETION_DELAY_S).change_policy(A, B)
    for time in range(24 + DELETION_DELAY_S, 100):
        assert deployment(grid.run(until=time)).gated


def test_a_pool_that_comes_back_later_takes_its_deployment_over_again(grid):
    assert not deployment(grid.change_policy(B).run(until=100)).gated
    assert deployment(grid.change_policy(A, B).run(until=110)).gated


def test_a_pool_that_was_deleted_while_the_actuator_was_away_is_handed_back(grid):
    restart_actuator(grid, store := TrackedStore({}))
    grid.run(until=30).change_policy(B)

    restart_actuator(grid, TrackedStore(rows_of(store)))

    assert not deployment(grid.run(until=31 + DELETION_DELAY_S + HAND_BACK_AFTER_S)).gated


def test_a_hand_back_that_fails_is_tried_again(grid):
    apply = grid.cluster.apply
    grid.cluster.apply = lambda c, now: (
        CallResult(c, "failed") if isinstance(c, ReleaseDeployment) else apply(c, now)
    )
    assert deployment(grid.change_policy(B).run(until=100)).gated

    grid.cluster.apply = apply

    assert not deployment(grid.run(until=101 + HAND_BACK_AFTER_S)).gated
