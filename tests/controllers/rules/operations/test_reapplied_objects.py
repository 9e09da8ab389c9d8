"""A Grid, Tenant or Pool that is deleted and applied again a moment later."""

import pytest

from loadtest.stack.rigs.stores import SavedRows
from sublet.api.events import ReplicaChange, TaskFinished, TaskStarted, TaskSubmitted, WorkerChanged
from sublet.controllers.framework.messages.requests import ClaimTask, RenewLease
from sublet.controllers.observer.policy.deletion_delay import DELETION_DELAY_S, DeletionDelay
from tests.scenario import GRACE, Scenario, hosts, policy, pool, tenant
from tests.status_scenario import StoredPolicyScenario

each_kind = pytest.mark.parametrize(("kind", "name"), [("Tenant", "a"), ("Pool", "a"), ("Grid", "main")])


def delete(grid, kind, name):
    """Returns what applies it again."""
    spec = next(each.spec for each in grid.objects.values() if (each.kind, each.name) == (kind, name))
    grid.store(kind, name, None)
    return lambda: grid.store(kind, name, spec, uid="new")


@each_kind
def test_a_task_in_sublets_queue_keeps_its_lease_and_the_others_their_places(kind, name):
    grid = StoredPolicyScenario(tenant("a", queue="sublet", lease=60), capacity=1)
    grid.tell(*(TaskSubmitted(task=task, tenant="a") for task in "xy")).run(until=10)
    [worker] = (pod.name for pod in grid.pods("a"))
    grid.engine.request("a", ClaimTask(worker, "claim", 0))
    apply_again = delete(grid.run(until=20), kind, name)
    grid.run(until=22).engine.request("a", RenewLease(worker, "x", 1))
    grid.run(until=23)
    apply_again().run(until=81)  # The lease stands only if that renewal counted.
    assert (len(grid.events(TaskStarted)), grid.events(TaskFinished)) == (1, [])
    assert (grid.status("Pool", "a")["busy"], grid.status("Pool", "a")["waiting"]) == (1, 1)


@each_kind
def test_workers_notices_and_holds_see_no_gap(kind, name):
    grid = StoredPolicyScenario(tenant("a", reserved=2), tenant("b", reserved=2), nodes=hosts(2, size=2))
    grid.place("a", exclusive=True).run(until=20).submit("a", 2).run(until=50).submit("b", 2).run(until=100)
    seen, apply_again = len(grid.log), delete(grid, kind, name)
    grid.run(until=103)
    apply_again().run(until=50 + GRACE - 1)
    assert grid.served
    assert (grid.log[seen:], grid.locked) == ([], ["n1"])


def test_a_deletion_takes_effect_a_little_later():
    grid = StoredPolicyScenario(tenant("a"), capacity=2).submit("a", 2).run(until=100)
    delete(grid, "Tenant", "a")
    assert grid.run(until=200).times(WorkerChanged, state="gone") == [100 + DELETION_DELAY_S] * 2


def test_a_pool_that_is_replaced_goes_at_once():
    grid = Scenario(tenant("a", pool("old")), tenant("b", pool("new")), capacity=2)
    grid.change_policy(tenant("a", pool("old", max_replicas=0))).run(until=10)
    grid.tell(TaskSubmitted(task="t", tenant="a")).run(until=20)
    assert grid.change_policy(tenant("a", pool("new"))).run(until=21).times(ReplicaChange, pool="new") == [20]


def test_what_is_deleted_does_not_stand_in_the_way_of_what_is_written():
    delay = DeletionDelay(SavedRows().reopen())
    delay.apply(policy(tenant("a", reserved=4), capacity=4), {}, 0, 0)
    renamed = policy(tenant("b", reserved=4), capacity=4)
    assert delay.apply(renamed, {}, 1, 1)[0] == renamed


def test_a_deleted_object_stays_in_force_over_a_restart():
    saved, whole, without = SavedRows(), policy(tenant("a")), policy()
    delay = DeletionDelay(saved.reopen())
    delay.apply(whole, {}, 0, 0)
    delay.apply(without, {}, 10, 10)
    saved.save()
    delay = DeletionDelay(saved.reopen())
    assert delay.apply(without, {}, 12, 12)[0] == whole
    assert delay.apply(without, {}, 10 + DELETION_DELAY_S, 10 + DELETION_DELAY_S)[0] == without
