"""A pod whose loss cannot be made good runs only inside the reservation, and is the last victim."""

from sublet.controllers.framework.constraints import Constraints
from tests.own_pods import PodScenario, own_pods
from tests.scenario import GPU, flavors, gpus, node, pool, tenant


def two_tenants(*more_pools):
    return PodScenario(
        tenant("a", own_pods(), *more_pools, reserved=4), tenant("b", reserved=4), capacity=8
    ).watch()


def test_it_does_not_borrow_although_cores_are_idle():
    grid = two_tenants().create("a", 2, seconds=100, preemptible=False)
    grid.create("a", 2, size=2, preemptible=False).run(until=60)
    assert (grid.gated("a"), grid.why_waiting("a-4").reason) == (["a-4"], "NotPreemptible")
    assert grid.run(until=200).running("a") == ["a-3", "a-4"]


def test_it_comes_before_the_tenants_other_pods_in_the_reservation():
    grid = two_tenants().create("a", 4).run(until=60).create("a", 4, preemptible=False).run(until=120)
    assert len(grid.running("a")) == 8
    grid.submit("b", 4).run(until=1000)
    assert grid.evicted_tasks == ["a-1", "a-2", "a-3", "a-4"]


def test_it_leaves_the_reserved_minimum_of_another_pool_alone():
    grid = two_tenants(pool("web", min_replicas=3)).create("a", 3, preemptible=False).run(until=60)
    assert (grid.running("a"), grid.workers["web"]) == (["a-1"], 3)


def test_outside_the_reservation_it_is_the_last_victim_of_any_tenant():
    grid = PodScenario(tenant("a", own_pods(), reserved=1), tenant("b", reserved=3), tenant("c"), capacity=4)
    grid.submit("c", 1).run(until=5000).create("a", 3, gated=False, preemptible=False).run(until=5100)
    assert grid.submit("b").run(until=6000).evicted_tasks == ["c:1"]
    grid.submit("b", 3).run(until=7000)
    assert [each.tenant for each in grid.served] == ["c", "a", "a"]
    assert (len(grid.running("a")), grid.workers["b"]) == (1, 3)


def test_inside_the_reservation_it_is_no_victim_even_on_the_only_node_that_suits_a_claimant():
    nodes = [node("ssd", 1, labels={"disk": "ssd"}), node("plain", 2)]
    grid = PodScenario(
        tenant("a", own_pods(), reserved=1),
        tenant("b", pool(node_selector={"disk": "ssd"}), reserved=1),
        nodes=nodes,
    )
    grid.create("a", preemptible=False, constraints=Constraints({"disk": "ssd"})).create("a", 2).run(until=60)
    assert grid.submit("b").run(until=2000).served == []


def test_it_needs_no_reservation_if_it_requests_nothing_that_anyone_reserves():
    grid = two_tenants().create("a", size={}, preemptible=False).run(until=60)
    assert grid.running("a") == ["a-1"]


def gpu_of_another():
    tenants = tenant("a", own_pods(), reserved=2), tenant("b", pool(size=gpus(1)), reserved=gpus(1))
    return PodScenario(*tenants, capacity={"cpu": 2} | gpus(1)).watch()


def test_it_does_not_borrow_a_resource_that_only_another_tenant_reserves():
    grid = gpu_of_another().create("a", size={"cpu": 1} | gpus(1), preemptible=False).run(until=60)
    assert (grid.gated("a"), grid.why_waiting("a-1").reason) == (["a-1"], "NotPreemptible")


def test_if_it_has_such_a_resource_all_the_same_its_owner_gets_it_back():
    grid = gpu_of_another().create("a", size={"cpu": 1} | gpus(1), preemptible=False, gated=False)
    assert grid.run(until=60).submit("b").run(until=1000).workers["b"] == 1


def test_it_runs_only_in_a_flavor_that_is_reserved():
    grid = PodScenario(
        tenant("a", own_pods(), reserved=gpus(t4=1)),
        nodes=[node(kind, {GPU: 2}, flavor=kind) for kind in ("a100", "t4")],
        flavors=flavors("a100", "t4"),
    )
    grid.create("a", 2, size=gpus(1), preemptible=False).run(until=8000)
    assert (grid.cluster.pods["default/a-1"].node, grid.gated("a")) == ("t4", ["a-2"])


def test_it_is_never_deleted_because_it_cannot_be_scheduled():
    grid = two_tenants()
    grid.cluster.scheduling_failure = lambda pod: "a cause that Sublet cannot see"
    grid.create("a", preemptible=False).run(until=5000)
    assert grid.cluster.pods["default/a-1"].unschedulable
