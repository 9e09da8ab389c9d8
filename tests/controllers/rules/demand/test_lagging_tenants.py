"""A deadline waits only for the tenants that it concerns, and lagging gains a victim nothing."""

import pytest

from sublet.api.events import Eviction, Notice, ReplicaChange, TaskEnded
from sublet.controllers.framework.controller import LAG_PATIENCE_S, LagCause
from tests.lagging import Lag
from tests.scenario import GRACE, IDLE_AFTER, LONG, POD_START, Scenario, tenant
from tests.status_scenario import StoredPolicyScenario


def lent(seconds, **spec):
    """A has borrowed B's one core, for a task of this length."""
    grid = Scenario(tenant("a", **spec), tenant("b", reserved=1), capacity=1)
    return grid.submit("a", seconds=seconds).run(until=30)


def test_only_the_lagging_tenant_keeps_its_idle_worker_and_only_until_it_catches_up():
    grid = Scenario(tenant("a"), tenant("b"), capacity=2).submit("a", seconds=10).submit("b", seconds=10)
    due = POD_START + 10 + IDLE_AFTER
    lag = Lag(grid.run(until=due - 1), "a")
    assert grid.run(until=due + 2).workers == {"a": 1, "b": 0}
    lag.end()
    assert grid.run(until=due + 2).workers == {"a": 0, "b": 0}


def test_a_task_does_not_expire_while_its_finish_is_unread():
    grid = Scenario(tenant("a", task_expiry=100), tenant("b", task_expiry=100), capacity=2)
    lag = Lag(grid.submit("a", seconds=50).submit("b").run(until=30), "a")
    grid.run(until=200)
    lag.end()
    assert {each.tenant for each in grid.run(until=300).events(TaskEnded, outcome="expired")} == {"b"}


def test_a_worker_whose_start_is_unread_is_not_scaled_down():
    grid = lent(10)
    lag = Lag(grid, "a")
    grid.submit("a", seconds=500).run(until=400)
    lag.end()
    grid.run(until=1000)
    assert grid.starts("a") == [POD_START, 30]
    assert not grid.evictions


@pytest.mark.parametrize("lags_for_s", [0, 20])
def test_a_victim_that_lags_gets_notice_and_is_evicted_on_time(lags_for_s):
    grid = lent(10)
    Lag(grid, "a")
    claimed_at = 30 + lags_for_s
    grid.submit("a").run(until=claimed_at).submit("b").run(until=1000)
    noticed_at = claimed_at + (0 if lags_for_s else LAG_PATIENCE_S)
    assert grid.times(Notice) == [noticed_at]
    assert grid.times(Eviction) == [noticed_at + GRACE]
    assert len(grid.events(ReplicaChange, reason="Kept")) == (0 if lags_for_s else 1)
    assert grid.workers == {"a": 0, "b": 1}


def test_a_lag_of_a_moment_costs_no_notice_however_old_the_tenants_last_watermark():
    grid = lent(10)
    lag = Lag(grid, "a", since=28)
    assert grid.submit("b").run(until=30.1).workers == {"a": 1, "b": 0}
    lag.end()
    assert grid.run(until=30.1).workers == {"a": 0, "b": 1}
    assert not grid.served


def test_a_noticed_worker_goes_as_soon_as_it_turns_out_to_be_idle():
    grid = lent(10)
    lag = Lag(grid, "a")
    assert grid.submit("b").run(until=40).served
    lag.end()
    assert grid.run(until=40).workers == {"a": 0, "b": 1}
    assert not grid.evictions


def test_a_victim_that_begins_to_lag_as_it_finishes_is_still_evicted_at_its_deadline():
    grid = lent(30 + GRACE - POD_START - 0.25).submit("b")
    grid.once(ReplicaChange, lambda _: Lag(grid, "a"), tenant="a", replicas=0)
    actuator = grid.engine.controllers["actuator"]
    step = actuator.step
    # The lag reaches the actuator in the very instant in which the scaler chooses the worker.
    actuator.step = lambda inputs, now: step(inputs, now._replace(lagging={"a": 30 + GRACE - 1}))
    assert grid.run(until=1000).times(Eviction) == [30 + GRACE]


def test_nobody_is_evicted_for_a_lagging_claimant_that_has_cancelled():
    grid = lent(LONG).submit("b").run(until=40)
    lag = Lag(grid, "b")
    grid.applications.cancel("b", 1)
    grid.run(until=30 + GRACE + 50)
    lag.end()
    assert len(grid.run(until=1000).withdrawn) == 1
    assert not grid.evictions


@pytest.mark.parametrize(("catches_up_at", "evicted_at"), [(250, 250), (900, 30 + 2 * GRACE)])
def test_an_eviction_waits_for_its_claimant_for_one_more_grace_at_most(catches_up_at, evicted_at):
    grid = lent(LONG).submit("b").run(until=40)
    lag = Lag(grid, "b")
    grid.run(until=catches_up_at)
    lag.end()
    assert grid.run(until=1000).times(Eviction) == [evicted_at]


def test_a_bystander_that_lags_delays_no_eviction():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), tenant("c"), capacity=1).submit("a").run(until=30)
    Lag(grid, "c")
    assert grid.submit("b").run(until=1000).times(Eviction) == [30 + GRACE]


def test_a_finish_that_is_read_after_its_worker_has_gone_still_ends_the_task():
    grid = lent(60)
    lag = Lag(grid, "a")
    grid.submit("b", seconds=10).run(until=400)
    lag.end()
    assert grid.run(until=1000).workers == {"a": 0, "b": 0}


def test_a_hold_on_borrowed_nodes_ends_on_time_although_its_tenant_lags():
    grid = Scenario(tenant("a", lease=LONG // 100), tenant("b", reserved=1), capacity=1)
    grid.place("a", exclusive=True, bare=True).run(until=30)
    Lag(grid, "a")
    assert grid.submit("b").run(until=900).times(TaskEnded, reason="Reclaimed") == [30 + GRACE]


def test_a_transaction_on_the_shared_topics_does_not_concern_tenants_with_their_own():
    grid = Scenario(tenant("a", own_topic=True), tenant("b", reserved=1, own_topic=True), capacity=2)
    for controller in grid.engine.controllers.values():
        controller.step = lambda inputs, now, step=controller.step: step(inputs, now._replace(hidden_since=0))
    grid.submit("a", seconds=[10, LONG]).run(until=200)
    assert grid.workers == {"a": 1, "b": 0}
    assert grid.submit("a").run(until=300).submit("b").run(until=1000).times(Eviction) == [300 + GRACE]


@pytest.mark.parametrize(
    ("cause", "at_first", "reason", "words"),
    [
        (None, "True", "Backlog", "faster than Sublet"),
        (LagCause("OpenTransaction"), "True", "OpenTransaction", "open Kafka transaction"),
        (LagCause("TopicFault", "It may not be read."), "False", "TopicFault", "It may not be read."),
    ],
)
def test_a_tenant_that_lags_for_long_is_told_why(cause, at_first, reason, words):
    grid = StoredPolicyScenario(tenant("a"), tenant("b"), capacity=2).submit("a").run(until=30)
    lag = Lag(grid, "a", since=0, cause=cause)
    assert grid.run(until=35).condition_state("Tenant", "a", "EventsCurrent")[0] == at_first
    grid.run(until=45).submit("b").run(until=50)
    assert grid.condition_state("Tenant", "a", "EventsCurrent") == ("False", reason)
    assert grid.condition_state("Pool", "a", "DemandKnown") == ("False", reason)
    assert words in grid.condition("Tenant", "a", "EventsCurrent")["message"]
    assert grid.condition_state("Tenant", "b", "EventsCurrent") == ("True", "Current")
    lag.end()
    assert grid.run(until=55).condition_state("Tenant", "a", "EventsCurrent") == ("True", "Current")
