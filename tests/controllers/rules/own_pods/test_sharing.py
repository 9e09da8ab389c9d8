"""A tenant's own pods borrow, wait, get notice and are evicted by the rules that hold for any worker."""

from sublet.api.events import Eviction, ReplicaChange, TaskEnded
from sublet.controllers.framework.cluster import Failure
from tests.own_pods import PodScenario, own_pods
from tests.scenario import GPU, GRACE, POD_START, department, flavors, gpus, hosts, node, pool, tenant


def two_tenants(**grid):
    return PodScenario(tenant("a", own_pods(), reserved=4), tenant("b", reserved=4), capacity=8, **grid)


def test_pods_borrow_idle_cores_and_the_rest_wait():
    grid = two_tenants().create("a", 10).run(until=60)
    assert (len(grid.running("a")), grid.gated("a")) == (8, ["a-10", "a-9"])
    assert set(grid.started.values()) == {POD_START}


def test_borrowed_pods_get_notice_and_are_evicted_after_the_grace():
    grid = two_tenants().create("a", 8).run(until=100).submit("b", 3).run(until=1000)
    assert [(each.pool, each.claimant) for each in grid.served] == [("a", "b")] * 3
    assert grid.times(Eviction) == [100 + GRACE, *[100 + GRACE + POD_START] * 2]
    assert all(each.tasks == [each.worker] for each in grid.evictions)
    assert (len(grid.running("a")), len(grid.gated("a")), grid.workers["b"]) == (5, 3, 3)


def test_a_pod_that_finishes_within_the_grace_saves_a_victim():
    grid = two_tenants().create("a", 1, seconds=150).create("a", 7).run(until=100)
    grid.submit("b", 1).run(until=1000)
    assert (grid.evictions, grid.starts("b")) == ([], [150 + 2 * POD_START])


def test_pods_take_their_reserved_cores_back_from_workers():
    grid = two_tenants().submit("b", 8).run(until=100).create("a", 2, size=2).run(until=1000)
    assert len(grid.evictions) == 4
    assert {(each.claimant_pool, each.claimant_pod[:2]) for each in grid.evictions} == {("a", "a-")}
    # The first pod is a trial, so the second waits for one more pod's start.
    assert list(grid.started.values()) == [100 + GRACE + POD_START, 100 + GRACE + 2 * POD_START]


def test_a_notice_is_withdrawn_when_the_pod_that_it_was_for_is_deleted():
    grid = two_tenants().submit("b", 8).run(until=100).create("a").run(until=150)
    grid.delete("a-1").run(until=1000)
    assert (len(grid.withdrawn), grid.evictions, grid.workers["b"]) == (1, [], 8)


def test_pods_that_ran_before_count_and_none_is_restarted():
    grid = PodScenario(tenant("a", own_pods(), reserved=4), tenant("b", reserved=4), capacity=8)
    grid.create("a", 6, gated=False).run(until=100).create("a", 4).run(until=200)
    assert (len(grid.running("a")), len(grid.gated("a"))) == (8, 2)
    grid.restart_scaler().run(until=5000)
    assert len(grid.started) == 8
    assert grid.served == []


def test_a_pod_that_passed_no_gate_and_cannot_be_scheduled_holds_nothing():
    grid = two_tenants().create("a", size=100, gated=False).submit("b", 8).run(until=1000)
    assert (grid.workers["b"], grid.served, "default/a-1" in grid.cluster.pods) == (8, [], True)


def test_two_borrowers_end_with_equal_parts_whatever_their_kind():
    grid = PodScenario(tenant("a", own_pods()), tenant("b"), capacity=12)
    for _ in range(400):
        grid.create("a", size=1, seconds=600).create("a", size=2, seconds=700)
    grid.run(until=100).submit("b", 2000, seconds=650).run(until=20_000)
    assert grid.evictions == []
    assert 4 <= grid.cores("a") <= 7
    assert 5 <= grid.workers["b"] <= 7


def test_a_pool_of_a_higher_priority_comes_before_the_tenants_pods():
    grid = PodScenario(tenant("a", own_pods(), pool("web", priority=1), reserved=4), capacity=4)
    grid.create("a", 4).create("a", 2, size=0.5).submit("web", 3).run(until=60)
    assert (grid.workers["web"], grid.running("a")) == (3, ["a-1"])


def test_a_departments_reservation_is_taken_back_for_its_teams_pods():
    grid = PodScenario(
        department("d", reserved=4), tenant("a", own_pods(), parent="d"), tenant("b", reserved=4), capacity=8
    )
    grid.submit("b", 8).run(until=100).create("a", 6).run(until=1000)
    assert [each.department for each in grid.evictions] == ["d"] * 4
    assert len(grid.running("a")) == 4


def test_a_pod_uses_the_flavor_that_its_tenant_reserves():
    size = {"cpu": 1} | gpus(1)
    grid = PodScenario(
        tenant("a", own_pods(), reserved=gpus(t4=1)),
        nodes=[node(kind, {"cpu": 4, GPU: 1}, flavor=kind) for kind in ("a100", "t4")],
        flavors=flavors("a100", "t4"),
    )
    grid.create("a", size=size).run(until=60).create("a", size=size, name="later").run(until=120)
    assert [grid.cluster.pods[f"default/{name}"].node for name in ("a-1", "later")] == ["t4", "a100"]


def test_an_elastic_grid_admits_pods_up_to_its_capacity():
    grid = PodScenario(tenant("a", own_pods()), nodes=hosts(1, size=2), capacity=5, elastic=True)
    grid.create("a", 3).create("a", 2, size=2).run(until=2000)
    assert (len(grid.running("a")), grid.gated("a")) == (2, ["a-5"])


def test_a_bad_image_costs_one_victim_and_holds_up_no_other_job():
    grid = two_tenants().submit("b", 8).run(until=100)
    failure = Failure("ImagePullBackOff", "no such image")
    grid.cluster.start_failure = lambda pod: failure if pod.profile.images == ("typo",) else None
    grid.create("a", 3, images=("typo",)).run(until=2000)
    assert (len(grid.evictions), len(grid.served) - len(grid.withdrawn)) == (1, 1)
    assert grid.running("a") == ["a-1"]
    grid.create("a", name="sound", images=("sound",)).run(until=3000)
    assert grid.started == {"sound": 2000 + GRACE + POD_START}


def test_replica_changes_count_all_of_a_pools_pods():
    grid = two_tenants().create("a", 2, seconds=50).create("a", size=2, seconds=100).run(until=200)
    changes = grid.events(ReplicaChange, tenant="a")
    assert [(each.pool, each.previous, each.replicas) for each in changes] == [
        ("a", 0, 3),
        ("a", 3, 1),
        ("a", 1, 0),
    ]


def test_no_task_is_routed_to_a_pool_with_a_selector():
    grid = two_tenants().submit("a").run(until=100)
    assert [each.outcome for each in grid.events(TaskEnded)] == ["refused"]
