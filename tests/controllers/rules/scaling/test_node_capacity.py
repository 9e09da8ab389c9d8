"""Room is counted on each node and in each resource, and only where a worker can really run."""

from dataclasses import replace

import pytest

from sublet.api.events import ReplicaChange
from sublet.controllers.framework.cluster import Admit, Pod
from sublet.controllers.framework.constraints import Constraints, Taint, Toleration
from sublet.controllers.framework.resources import thousandths
from tests.scenario import GRACE, POD_START, Scenario, node, pool, tenant

GPU = "nvidia.com/gpu"


def foreign_pod(on, cores):
    return Pod("elsewhere", f"on-{on}", f"uid-{on}", thousandths({"cpu": cores, "pods": 1}), node=on)


def test_scraps_on_several_nodes_are_no_room():
    grid = Scenario(tenant("a", pool(size=0.2)), nodes=[node(f"n{n}", 1) for n in range(5)])
    for name in grid.cluster.nodes:
        grid.cluster.put_pod(foreign_pod(name, 0.85))
    grid.submit("a").run(until=1000)
    assert not grid.events(ReplicaChange)
    assert grid.warnings == {"TooLarge"}


def test_the_capacity_binds_where_the_nodes_have_more():
    grid = Scenario(tenant("a"), capacity=3, nodes=[node("n", 8)])
    assert grid.submit("a", 20).run(until=10).workers == {"a": 3}


@pytest.mark.parametrize(
    "scarce", [{"memory": 2e9}, {"pods": 2}, {GPU: 2}], ids=lambda each: next(iter(each))
)
def test_the_scarcest_resource_binds(scarce):
    roomy = {"cpu": 8, "memory": 8e9, GPU: 8}
    grid = Scenario(
        tenant("a", pool(size={"cpu": 1, "memory": 1e9, GPU: 1})), nodes=[node("n", roomy | scarce)]
    )
    grid.submit("a", 20).run(until=1000)
    assert grid.workers == {"a": 2}
    assert grid.pods_started() == 2


def test_a_reserved_gpu_is_taken_back_from_a_worker_that_has_one():
    gpu_worker = pool(size={"cpu": 1, GPU: 1})
    grid = Scenario(
        tenant("a", gpu_worker, reserved={"cpu": 1, GPU: 1}),
        tenant("b", gpu_worker),
        tenant("c"),
        nodes=[node("n", {"cpu": 4, GPU: 1})],
    )
    grid.submit("b").run(until=50).submit("c", 3).run(until=100).submit("a").run(until=1000)
    assert grid.workers == {"a": 1, "b": 0, "c": 3}
    assert grid.evicted_tasks == ["b:1"]


def test_a_claimant_that_lacks_only_a_pod_slot_gets_one():
    grid = Scenario(tenant("a", reserved=2), tenant("b"), nodes=[node("n", {"cpu": 8, "pods": 2})])
    grid.submit("b", 2).run(until=100).submit("a").run(until=1000)
    assert grid.starts("a") == [100 + GRACE + POD_START]


def test_the_grid_and_the_pool_select_their_nodes():
    nodes = [
        node("outside", 4, labels={"disk": "ssd"}),
        node("slow", 4, labels={"grid": "main"}),
        node("fast", 4, labels={"grid": "main", "disk": "ssd"}),
    ]
    grid = Scenario(
        tenant("a", pool(node_selector={"disk": "ssd"})), nodes=nodes, node_selector={"grid": "main"}
    )
    assert grid.submit("a", 20).run(until=100).nodes_of("a") == {"fast": 4}


def test_a_taint_keeps_off_those_that_do_not_tolerate_it():
    grid = Scenario(tenant("a"), tenant("b"), nodes=[node("plain", 2), node("kept", 2, taints=(Taint("b"),))])
    grid.change_deployment("b", constraints=Constraints(tolerations=(Toleration("b"),)))
    assert grid.submit("a", 20).run(until=100).nodes_of("a") == {"plain": 2}
    assert grid.submit("b", 20).run(until=200).nodes_of("b") == {"kept": 2}


def test_a_pool_that_no_node_suits_says_so_and_keeps_room_from_nobody():
    grid = Scenario(tenant("a", pool(node_selector={"disk": "ssd"}), reserved=2), tenant("b"), capacity=4)
    assert grid.submit("a", 2).submit("b", 4).run(until=1000).workers == {"a": 0, "b": 4}
    assert grid.warnings == {"NoNode"}


def test_a_cordoned_node_keeps_its_workers_and_gets_no_more():
    grid = Scenario(tenant("a"), nodes=[node("n", 4)]).submit("a", 2).run(until=100)
    assert grid.change_node("n", cordoned=True).submit("a", 2).run(until=1000).pods_started() == 2
    assert grid.workers == {"a": 2}


def test_a_foreign_pod_holds_its_room_until_it_is_gone():
    grid = Scenario(tenant("a", reserved=4), nodes=[node("n", 4)])
    grid.cluster.put_pod(foreign_pod("n", 3))
    assert grid.submit("a", 4).run(until=1000).workers == {"a": 1}
    grid.cluster.kill("elsewhere/on-n", 1000)
    assert grid.run(until=1000).workers == {"a": 4}


def test_a_pool_grows_only_as_room_really_frees():
    grid = Scenario(tenant("a"), tenant("b"), capacity=2, nodes=[node("n", 8)])
    grid.cluster.linger = lambda pod: 20
    grid.submit("a", 2, seconds=10).run(until=30).submit("b", 2)
    assert grid.run(until=49).workers == {"a": 2, "b": 0}
    assert grid.run(until=50).workers == {"a": 0, "b": 2}


def test_reservations_shrink_in_proportion_when_a_node_is_lost():
    grid = Scenario(tenant("a", reserved=6), tenant("b", reserved=2), nodes=[node("n1", 4), node("n2", 4)])
    grid.submit("a", 20).submit("b", 20).run(until=100)
    grid.cluster.remove_node("n1", 100)
    assert grid.run(until=1000).workers == {"a": 3, "b": 1}


def test_workers_beyond_a_lowered_capacity_go_as_they_finish():
    tenants = tenant("a", reserved=2), tenant("b", reserved=2)
    grid = Scenario(*tenants, capacity=8).submit("a", 40, seconds=500).submit("b", 40, seconds=500)
    grid.run(until=100).change_policy(*tenants, capacity=4)
    assert grid.run(until=504).workers == {"a": 4, "b": 4}
    assert grid.run(until=506).workers == {"a": 2, "b": 2}
    assert not grid.served


def test_a_pod_that_the_scheduler_refuses_gives_way_to_one_on_another_node(monkeypatch):
    grid = Scenario(tenant("a"), nodes=[node("n1", 1), node("n2", 1)])
    apply, tried = grid.cluster.apply, []

    def refuse_the_first_node(call, now):
        """For a reason that Sublet cannot see, such as a port that is taken."""
        if not isinstance(call, Admit):
            return apply(call, now)
        tried.append(call.node)
        hopeless = replace(call, node_selector=(("no", "match"),))
        return replace(apply(hopeless if call.node == tried[0] else call, now), call=call)

    monkeypatch.setattr(grid.cluster, "apply", refuse_the_first_node)
    grid.submit("a").run(until=60)
    assert sorted(tried) == ["n1", "n2"]
    assert [pod.node for pod in grid.cluster.pods.values()] == [tried[1]]
    assert len(grid.starts("a")) == 1


def test_a_node_that_was_down_while_a_pod_waited_for_it_is_used_as_soon_as_it_is_back(monkeypatch):
    grid = Scenario(tenant("a"), nodes=[node("n1", 1)])
    apply = grid.cluster.apply

    def go_down_at_the_first_admission(call, now):
        if isinstance(call, Admit) and now == 0:
            grid.change_node("n1", down_since=0)
        return apply(call, now)

    monkeypatch.setattr(grid.cluster, "apply", go_down_at_the_first_admission)
    grid.submit("a").run(until=30).change_node("n1", down_since=None).run(until=60)
    assert len(grid.starts("a")) == 1


def test_a_node_that_was_drained_and_is_back_gets_no_more_workers_than_fit():
    grid = Scenario(tenant("a"), nodes=[node("first", 2), node("second", 3)])
    grid.submit("a", seconds=10).run(until=10).change_node("first", cordoned=True).run(until=200)

    grid.change_node("first", cordoned=False).submit("a", 5).run(until=210)

    assert grid.nodes_of("a") == {"first": 2, "second": 3}
