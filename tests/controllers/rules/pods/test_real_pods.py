"""A worker's size, and where it can run, come from the pod that the API server made."""

from dataclasses import replace

import pytest

from sublet.api.events import WorkerChanged
from sublet.controllers.framework.cluster import Pod, PodProfile, VolumeClaim
from sublet.controllers.framework.constraints import (
    HOSTNAME,
    ZONE,
    Constraints,
    Dependencies,
    Requirement,
    TopologyRule,
)
from sublet.controllers.observer.workers.shapes import TRUSTED_FOR_S
from tests.controllers.rules.lent_grid import CLAIMED_AT, DEADLINE, HOUR, all_lent, with_requests, zoned
from tests.scenario import GRACE, KILL_AFTER, POD_START, Scenario, department, hosts, pool, tenant
from tests.status_scenario import StoredPolicyScenario

B = {"app": "b"}


def rule(kind, key, app="b"):
    return TopologyRule(kind, key, (Requirement("app", "In", (app,)),), ("default",))


def evicted_from(grid):
    return sorted(each.node for each in grid.evictions)


def test_a_borrower_whose_requests_come_from_a_limit_range_is_counted_at_its_real_size():
    grid = StoredPolicyScenario(tenant("a", pool(size={})), tenant("b", reserved=4), nodes=hosts(2, size=4))
    grid.cluster.admission = with_requests("a", 1000)
    assert grid.submit("a", 50).run(until=100).workers == {"a": 8, "b": 0}
    assert {each.requests["cpu"] for each in grid.events(WorkerChanged)} == {1}
    assert grid.status("Tenant", "a")["borrowed"]["cpu"] == 8
    assert grid.submit("b", 4).run(until=HOUR).workers == {"a": 4, "b": 4}
    assert (len(grid.evictions), grid.pods_started()) == (4, 12)


def test_a_claimant_whose_pods_get_a_sidecar_has_room_made_for_the_whole_pod():
    grid = all_lent()
    grid.cluster.admission = with_requests("b", 1500)
    grid.submit("b", 9).run(until=HOUR)
    assert grid.starts("b") == [DEADLINE + POD_START] + [DEADLINE + 2 * POD_START] * 3
    assert (len(grid.evictions), grid.pods_started()) == (6, 16)


def test_a_pod_that_admission_makes_too_large_evicts_nobody_and_is_tried_again():
    grid = all_lent()
    grid.cluster.admission = with_requests("b", 5000)
    grid.submit("b").run(until=500)
    assert not grid.evictions
    assert grid.condition_state("Pool", "b", "Satisfied") == ("False", "TooLarge")
    grid.cluster.admission = lambda pod: pod
    assert grid.run(until=CLAIMED_AT + TRUSTED_FOR_S + GRACE).workers == {"a": 11, "b": 1}


def test_victims_are_chosen_on_the_nodes_that_admission_leaves_to_the_pod():
    grid = all_lent()
    confined = Constraints({ZONE: "z3"})
    grid.cluster.admission = lambda pod: (
        replace(pod, profile=replace(pod.profile, constraints=confined)) if pod.deployment == "b" else pod
    )
    assert evicted_from(grid.submit("b", 3).run(until=HOUR)) == ["n3"] * 3
    assert grid.nodes_of("b") == {"n3": 3}


def test_a_volume_claim_that_does_not_exist_evicts_nobody_until_it_does():
    grid = all_lent().change_deployment("b", dependencies=Dependencies(claims=("dtaa",)))
    grid.submit("b", 2).run(until=HOUR)
    assert not grid.evictions
    assert 'persistentvolumeclaim "dtaa" not found' in grid.condition("Pool", "b", "Satisfied")["message"]
    assert grid.condition_state("Tenant", "b", "PromiseKept") == ("False", "PodFailed")
    grid.cluster.put_claim("default/dtaa", VolumeClaim(bound=True), HOUR)
    assert grid.run(until=HOUR + GRACE + 2 * POD_START).workers == {"a": 10, "b": 2}


def test_a_volume_claim_that_is_never_bound_costs_one_worker():
    grid = all_lent().change_deployment("b", dependencies=Dependencies(claims=("data",)))
    grid.cluster.put_claim("default/data", VolumeClaim(), CLAIMED_AT)
    assert len(grid.submit("b", 2).run(until=HOUR).evictions) == 1
    assert grid.condition_state("Pool", "b", "PodsHealthy") == ("False", "Unschedulable")


def test_victims_are_chosen_where_the_volume_is():
    grid = all_lent().change_deployment("b", dependencies=Dependencies(claims=("data",)))
    grid.cluster.put_claim(
        "default/data", VolumeClaim(True, ((Requirement(ZONE, "In", ("z2",)),),)), CLAIMED_AT
    )
    assert evicted_from(grid.submit("b", 2).run(until=HOUR)) == ["n2"] * 2
    assert grid.nodes_of("b") == {"n2": 2}


@pytest.mark.parametrize("key", [HOSTNAME, ZONE])
def test_four_workers_that_must_spread_cost_four_evictions(key):
    grid = all_lent().change_deployment(
        "b", labels=B, dependencies=Dependencies(rules=(rule("spread", key),))
    )
    grid.submit("b", 4).run(until=HOUR)
    assert len(grid.evictions) == 4
    assert sorted(grid.nodes_of("b").values()) == [1, 1, 2]
    assert max(grid.starts("b")) == DEADLINE + 2 * POD_START


def test_workers_spread_in_free_room_too():
    grid = StoredPolicyScenario(tenant("b"), nodes=zoned(3, size=8))
    grid.change_deployment("b", labels=B, dependencies=Dependencies(rules=(rule("spread", ZONE),)))
    assert grid.submit("b", 9).run(until=100).nodes_of("b") == {"n1": 3, "n2": 3, "n3": 3}
    assert grid.starts("b") == [POD_START] * 9


@pytest.mark.parametrize(
    "needs", [Dependencies(rules=(rule("anti-affinity", HOSTNAME),)), Dependencies(host_ports=("TCP/8080",))]
)
def test_workers_that_cannot_share_a_node_cost_one_eviction_on_each(needs):
    grid = all_lent().change_deployment("b", labels=B, dependencies=needs).submit("b", 5).run(until=HOUR)
    assert evicted_from(grid) == ["n1", "n2", "n3"]
    assert grid.condition_state("Tenant", "b", "PromiseKept") == ("False", "NoVictims")


def put_foreign_pod(grid, node, **profile):
    pod = Pod(
        "default", "db-0", "db-uid", {"pods": 1000}, node=node, ready=True, profile=PodProfile(**profile)
    )
    grid.cluster.put_pod(pod, grid.engine.time)


def test_victims_are_chosen_beside_the_pod_that_the_claimant_must_be_near():
    grid = all_lent().change_deployment("b", dependencies=Dependencies(rules=(rule("affinity", ZONE, "db"),)))
    put_foreign_pod(grid, "n3", labels={"app": "db"})
    assert evicted_from(grid.submit("b", 2).run(until=HOUR)) == ["n3"] * 2


@pytest.mark.parametrize("node", ["n1", "n2", "n3"])
def test_no_victim_is_chosen_beside_a_pod_that_repels_the_claimant(node):
    grid = all_lent().change_deployment("b", labels=B)
    put_foreign_pod(grid, node, dependencies=Dependencies(rules=(rule("anti-affinity", HOSTNAME),)))
    assert len(grid.submit("b", 6).run(until=HOUR).starts("b")) == len(grid.evictions) == 6
    assert node not in evicted_from(grid)


@pytest.mark.parametrize(
    "needs", [Dependencies(rules=(rule("anti-affinity", HOSTNAME),)), Dependencies(host_ports=("TCP/8080",))]
)
def test_a_borrower_that_repels_the_claimant_from_every_node_gives_one_up_though_there_is_room(needs):
    grid = StoredPolicyScenario(tenant("a"), tenant("b", reserved=1), nodes=zoned(3, size=4))
    grid.change_deployment("a", dependencies=needs).submit("a", 3 if needs.host_ports else 12)
    grid.change_deployment("b", labels=B, dependencies=Dependencies(host_ports=needs.host_ports))
    grid.run(until=CLAIMED_AT).submit("b").run(until=HOUR)
    assert grid.starts("b") == [DEADLINE + POD_START]
    assert evicted_from(grid) == list(grid.nodes_of("b")) * (1 if needs.host_ports else 4)


def test_a_pod_that_admission_makes_larger_than_the_reservation_says_that_it_can_only_borrow():
    grid = all_lent(reserved=2)
    grid.cluster.admission = with_requests("b", 3000)
    message = grid.submit("b").run(until=500).condition("Pool", "b", "Satisfied")["message"]
    assert message.endswith("A pod requests 3 cpu, and only 2 is reserved, so it can only borrow.")


def test_a_pool_whose_deployment_is_misspelt_is_overdue():
    grid = all_lent().store("Pool", "b", {"tenant": "b", "targetRef": {"name": "bb"}}, generation=2)
    assert grid.submit("b").run(until=HOUR).condition_state("Tenant", "b", "PromiseKept") == (
        "False",
        "NoTarget",
    )


@pytest.mark.timeout(20)
def test_a_pool_does_not_swing_between_two_sizes_when_admission_changes_during_its_claim():
    grid = all_lent(reserved=4).submit("b", 2).run(until=CLAIMED_AT + 10)
    grid.cluster.admission = with_requests("b", 2000)
    grid.submit("b", 2).run(until=CLAIMED_AT + 20)
    assert len(grid.served) <= 8
    assert sum(pod.requests["cpu"] for pod in grid.run(until=HOUR).pods("b")) == 4000


def test_older_and_larger_workers_do_not_undo_what_a_new_pod_has_shown():
    grid = all_lent(reserved=4)
    grid.cluster.admission = with_requests("b", 2000)
    grid.submit("b").run(until=500)
    grid.cluster.admission = lambda pod: pod
    grid.submit("b").run(until=510).applications.cancel("b", 1)
    assert [pod.requests["cpu"] for pod in grid.run(until=520).pods("b")] == [2000]
    assert grid.engine.controllers["scaler"].cache.shape_of("b/b").requests["cpu"] == 1000


@pytest.mark.parametrize("level", ["b", "lab"])
def test_older_and_smaller_workers_leave_the_rest_of_a_reservation_to_be_claimed(level):
    reserved = {"b": 0, "lab": 6} | {level: 6}
    lab, b = department("lab", reserved=reserved["lab"]), tenant("b", parent="lab", reserved=reserved["b"])
    grid = Scenario(tenant("a", reserved=2), lab, b, capacity=8).submit("b", 4).submit("a", 8).run(until=100)
    grid.cluster.admission = with_requests("b", 2000)
    grid.submit("b", 4).run(until=100 + GRACE + KILL_AFTER + 2 * POD_START)
    assert sorted(pod.requests["cpu"] for pod in grid.pods("b")) == [1000, 1000, 1000, 1000, 2000]
    assert len(grid.run(until=HOUR).evictions) == 2


def test_smaller_workers_on_a_pools_only_node_leave_the_rest_of_it_to_be_claimed():
    grid = Scenario(tenant("a"), tenant("b", reserved=5), nodes=hosts(1, size=5))
    grid.submit("b", 3).submit("a", 8).run(until=100)
    grid.cluster.admission = with_requests("b", 2000)
    assert grid.submit("b", 4).run(until=400).workers == {"a": 0, "b": 4}


def test_older_and_larger_workers_count_in_full_against_a_fair_share():
    grid = Scenario(tenant("a"), tenant("b"), capacity=8)
    grid.change_deployment("b", requests={"cpu": 2000, "pods": 1000})
    grid.submit("b", 200, seconds=20).run(until=100)
    grid.change_deployment("b", revision="new", requests={"cpu": 1000, "pods": 1000}).submit("a", 8)
    assert grid.run(until=200).workers == {"a": 4, "b": 2}
