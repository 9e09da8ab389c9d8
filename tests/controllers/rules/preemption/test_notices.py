"""What becomes of a notice between its serving and its deadline."""

from sublet.api.events import Eviction, Notice, ReplicaChange, TaskFinished
from sublet.controllers.framework.cluster import Evict, Failure
from tests.controllers.rules.lent_grid import only_for
from tests.scenario import GAP, GRACE, HEED, LONG, POD_START, Scenario, tenant


def borrowed(*tasks, reserving=("b",)):
    """At 100 s, A runs these tasks on borrowed cores. The first is the first victim, and so on."""
    owners = [tenant(name, reserved=len(tasks) // len(reserving)) for name in reserving]
    grid = Scenario(tenant("a"), *owners, capacity=len(tasks))
    for priority, ends_at in enumerate(tasks):
        grid.submit("a", seconds=ends_at - POD_START, priority=priority)
    return grid.run(until=100)


def test_a_notice_goes_out_at_once_and_names_the_claimant_and_the_deadline():
    grid = borrowed(LONG).submit("b").run(until=1000)
    [notice], [eviction] = grid.served, grid.evictions
    assert grid.times(Notice) == [100]
    assert (notice.worker, notice.tenant, notice.claimant) == (grid.worker_of("a:1"), "a", "b")
    assert grid.times(Eviction) == [notice.deadline.timestamp()] == [100 + GRACE]
    assert (eviction.worker, eviction.claimant, eviction.reason) == (notice.worker, "b", "Reclaim")
    assert (eviction.node, eviction.tasks) == ("only", ["a:1"])


def test_a_noticed_worker_that_falls_idle_hands_over_at_once_despite_its_backlog():
    grid = borrowed(150).submit("a", 5).submit("b").run(until=1000)
    assert grid.starts("b") == [150 + GAP + POD_START]
    assert not grid.evictions


def test_a_task_that_ends_on_the_deadline_is_not_evicted():
    grid = borrowed(100 + GRACE).submit("b").run(until=1000)
    assert grid.starts("b") == [100 + GRACE + POD_START]
    assert not grid.evictions


def test_a_noticed_worker_goes_to_its_own_claimant():
    grid = borrowed(LONG, 200, reserving="bc").submit("b").run(until=150).submit("c").run(until=1000)
    assert grid.starts("c") == [200 + POD_START]
    assert grid.starts("b") == [100 + GRACE + POD_START]


def test_any_borrowed_worker_that_falls_idle_spares_the_notice_with_the_latest_deadline():
    grid = borrowed(LONG, LONG, 200).submit("a", 5).submit("b").run(until=150).submit("b").run(until=1000)
    assert [notice.deadline.timestamp() for notice in grid.withdrawn] == [150 + GRACE]
    assert grid.starts("b") == [200 + HEED + POD_START, 100 + GRACE + POD_START]
    assert grid.evicted_tasks == ["a:1"]


def test_falling_demand_withdraws_the_latest_deadline_first():
    grid = borrowed(LONG, LONG).submit("b").run(until=150).submit("b").run(until=200)
    grid.applications.cancel("b", 1)
    grid.run(until=1000)
    assert [notice.deadline.timestamp() for notice in grid.withdrawn] == [150 + GRACE]
    assert grid.times(Eviction) == [100 + GRACE]


def test_a_worker_whose_notice_is_withdrawn_takes_tasks_again():
    grid = borrowed(500).submit("a").submit("b").run(until=150)
    grid.applications.cancel("b", 1)
    assert grid.run(until=1000).starts("a") == [POD_START, 500]
    assert grid.pods_started() == 1


def test_a_new_claim_after_a_withdrawal_has_a_whole_new_grace():
    grid = borrowed(LONG).submit("b").run(until=150)
    grid.applications.cancel("b", 1)
    grid.run(until=200).submit("b").run(until=1000)
    assert grid.times(Eviction) == [200 + GRACE]


def test_a_notice_is_withdrawn_when_its_worker_is_no_longer_borrowed():
    grid = borrowed(LONG).submit("b").run(until=150)
    grid.change_policy(tenant("a", reserved=1), tenant("b")).run(until=1000)
    assert len(grid.withdrawn) == 1
    assert not grid.evictions


def test_a_notice_stands_when_the_shares_change():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), tenant("c"), capacity=4)
    grid.submit("a", 3).submit("c").run(until=100).submit("b").run(until=150)
    grid.change_policy(tenant("a", weight=100), tenant("b", reserved=1), tenant("c")).run(until=1000)
    assert grid.times(Eviction, tenant="a") == [100 + GRACE]
    assert (len(grid.served), len(grid.withdrawn)) == (1, 0)


def test_an_idle_worker_that_takes_a_task_at_the_last_moment_restarts_nobodys_grace():
    grid = borrowed(LONG, 200).submit("b").run(until=150)
    grid.once(ReplicaChange, lambda change: grid.applications.give(*change.remove), pool="a")
    grid.run(until=1000)
    assert grid.starts("b") == [100 + GRACE + POD_START]
    assert [each.task for each in grid.events(TaskFinished, outcome="evicted")] == ["a:1"]
    assert (len(grid.served), len(grid.withdrawn)) == (1, 0)


def test_a_noticed_worker_that_takes_a_task_at_the_last_moment_keeps_its_deadline():
    grid = borrowed(200).submit("b").run(until=150)
    grid.once(ReplicaChange, lambda change: grid.applications.give(*change.remove), pool="a")
    grid.run(until=1000)
    assert grid.times(Eviction) == [100 + GRACE]
    assert grid.evicted_tasks == ["a:2"]


def test_someone_else_may_end_a_noticed_worker_just_as_the_scaler_starts_over():
    tenants = tenant("a"), tenant("b", reserved=1)
    grid = Scenario(*tenants, capacity=1).submit("a").run(until=100).submit("b").run(until=110)
    [pod] = grid.pods("a")
    grid.cluster.linger = lambda pod: 5
    grid.cluster.apply(Evict(pod.namespace, pod.name, pod.uid, 5), 110)
    grid.change_policy(*tenants).run(until=200)

    assert grid.events(ReplicaChange, tenant="a")[-1].reason == "WorkerLost"
    assert grid.workers == {"a": 0, "b": 1}


def test_a_notice_that_passes_to_another_claimant_at_the_last_moment_is_served_again():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), tenant("c", reserved=2), capacity=4)
    grid.cluster.start_failure = only_for("b", Failure("ImagePullBackOff", "Back-off pulling image"))
    grid.submit("a", 4).run(until=100).submit("b", 2).submit("c", 2).run(until=1000)
    claimants = {notice.worker: notice.claimant for notice in grid.served}
    assert [each.claimant for each in grid.evictions] == [claimants[each.worker] for each in grid.evictions]
    assert len(grid.served) > len(claimants)


def test_an_evicted_worker_stays_evicted_when_the_api_servers_clock_is_ahead(monkeypatch):
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=1)
    terminate = grid.cluster._terminate
    monkeypatch.setattr(grid.cluster, "_terminate", lambda key, grace_s: terminate(key, grace_s + 3))
    grid.cluster.linger = lambda pod: 20
    grid.applications.unsaid.add(TaskFinished)
    grid.submit("a").run(until=100).submit("b").run(until=1000)
    assert (len(grid.served), len(grid.evictions)) == (1, 1)
    assert not grid.events(ReplicaChange, reason="Kept")
