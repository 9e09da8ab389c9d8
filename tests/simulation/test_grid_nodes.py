import pytest

from sublet.api.policy.flavors import flavor_of
from sublet.controllers.framework.resources import ONE
from sublet.simulation.grid_nodes import nodes_for, whole_capacity
from tests.command import sublet
from tests.organisation import A100, FLAVORS, GPU, T4, policy, policy_text


@pytest.mark.parametrize(
    ("capacity", "gpus"),
    [
        ({A100: 2, T4: 4}, {"a100": 2, "t4": 4, None: 0}),
        ({GPU: 8, A100: 2}, {"a100": 2, "t4": 6, None: 0}),
        ({GPU: 8, A100: 2, T4: 4}, {"a100": 2, "t4": 4, None: 2}),
        ({}, {"a100": 2, "t4": 4, None: 0}),
    ],
)
def test_each_flavor_gets_a_node_with_its_part_of_the_capacity(capacity, gpus):
    rules = policy({"capacity": capacity, "flavors": FLAVORS})
    [grid] = rules.grids

    nodes = nodes_for(grid, rules)

    assert {flavor_of(node.labels, grid.spec.flavors): node.allocatable[GPU] / ONE for node in nodes} == gpus


def test_a_grid_with_no_capacity_counts_a_department_and_its_teams_once():
    rules = policy({"flavors": FLAVORS})

    assert whole_capacity(rules.grids[0], rules)["cpu"] == 16 * ONE


@pytest.mark.parametrize(
    ("grid", "tenant", "error"),
    [
        ({"capacity": {"cpu": 16, GPU: 6}, "flavors": FLAVORS}, "ads", f"State {A100}, {T4}, or describe"),
        (None, "lab", "Tenant lab is a department, and has no pools. Name a team, such as vision."),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(tmp_path, grid, tenant, error):
    (rules := tmp_path / "policy.yaml").write_text(policy_text(grid))
    (workload := tmp_path / "tasks.csv").write_text(f"id,tenant,submit,duration\nt,{tenant},0,60\n")

    assert error in " ".join(sublet("simulate", rules, workload, status=2).stderr.split())
