import pytest
from pydantic import ValidationError

from loadtest.stack.documents import document
from sublet.api.policy import Policy
from sublet.api.policy.conflicts import conflicts_in
from sublet.api.policy.departments import whole_reservations
from sublet.api.policy.schedule import policy_at
from sublet.api.validation import dotted
from tests.scenario import GPU, department, flavors, gpus, policy, pool, tenant

FLAVORS = flavors("a100", "t4")


def faults(rules):
    return [f"{each.culprit.name} {dotted(each.field)}: {each.message}" for each in conflicts_in(rules)]


def team(name, parent="d", **spec):
    return tenant(name, parent=parent, **spec)


@pytest.mark.parametrize(
    ("tenants", "fault"),
    [
        ([team("a")], "a spec.parent: there is no Tenant named d"),
        ([department("d", parent="d")], "d spec.parent: the parents form a cycle: d -> d"),
        (
            [team("a"), department("d", parent="e"), department("e", parent="d")],
            "d spec.parent: the parents form a cycle: d -> e -> d",
        ),
        ([tenant("d"), team("a")], "d spec.tenant: Tenant d is the parent of a"),
        (
            [department("d", reserved=5), team("a", reserved=3), team("b", reserved=3)],
            "b spec.reserved.cpu: brings the reservations to 6, above the reservation of its department d",
        ),
        ([department("d", reserved=5), team("a", reserved=3, cores=6)], "a spec.cores: brings"),
        ([department("d", reserved=5, cores=2), team("a", reserved=3)], "a spec.reserved.cpu: brings"),
        (
            [department("d", reserved=5), department("e", parent="d"), team("a", "e", reserved=6)],
            "a spec.reserved.cpu: brings",
        ),
        (
            [tenant("b", reserved=5), department("d"), team("a", reserved=6)],
            "a spec.reserved.cpu: brings the reservations to 11, above the capacity",
        ),
        (
            [department("d", reserved=gpus(a100=2)), team("a", reserved=gpus(t4=1))],
            f"a spec.reserved.{GPU}@t4",
        ),
        ([department("d", reserved=gpus(2)), team("a", reserved=gpus(t4=3))], "a spec.reserved: brings"),
        ([tenant("a", reserved=gpus(3, a100=2, t4=2))], f"a spec.reserved.{GPU}: {GPU} is the total"),
        (
            [department("d", reserved=gpus(4, a100=2)), team("a", reserved=gpus(t4=3))],
            f"d spec.reserved.{GPU}:",
        ),
        (
            [department("d", reserved=gpus(9)), team("a", reserved=gpus(a100=3))],
            f"a spec.reserved.{GPU}@a100: brings the reservations to 3, above the capacity",
        ),
        ([tenant("a", reserved=gpus(h100=1))], f"a spec.reserved.{GPU}@h100: Grid main has no flavor"),
        ([tenant("a", lend_limit={"cpu@": 1})], 'a spec.lendLimit.cpu@: Grid main has no flavor named ""'),
        ([tenant("a", pool(flavors=["h100"]))], "a spec.flavors: Grid main has no flavor"),
    ],
)
def test_a_mistake_is_refused_by_name_and_field(tenants, fault):
    found = faults(policy(*tenants, capacity={"cpu": 10} | gpus(a100=2), flavors=FLAVORS))
    assert found[0].startswith(fault)


def test_only_the_top_level_counts_against_the_capacity():
    assert faults(policy(department("d", reserved=10), team("a", reserved=10), capacity=10)) == []


@pytest.mark.parametrize(
    ("listed", "error"), [(flavors("a", "a"), "twice"), ([{"name": "any"}, *FLAVORS], "any comes first")]
)
def test_a_flavor_that_no_node_can_have_is_refused(listed, error):
    with pytest.raises(ValidationError, match=error):
        policy(flavors=listed)


@pytest.mark.parametrize(
    ("own", "second", "whole"),
    [
        ({}, gpus(t4=6), gpus(8, a100=2, t4=6)),
        (gpus(8), gpus(t4=6), gpus(8, a100=2, t4=6)),
        (gpus(12), gpus(t4=6), gpus(12)),
        ({}, gpus(4), gpus(6)),
        ({}, gpus(4, a100=1), gpus(6, a100=3)),
        (gpus(a100=5), gpus(1), gpus(5, a100=5, t4=0)),
    ],
)
def test_a_department_inherits_a_flavor_unless_that_would_put_part_of_its_total_out_of_reach(
    own, second, whole
):
    teams = team("a", reserved=gpus(a100=2)), team("b", reserved=second)
    rules = policy(department("d", reserved=own), *teams, flavors=FLAVORS)
    assert (faults(rules), whole_reservations(rules)["d"]) == ([], whole)


def two_grids(**team_spec):
    tenants = [
        document("Tenant", "a", parent="e", **team_spec),
        document("Tenant", "e", parent="d", grace=0),
        document("Tenant", "d", grid="west", grace=60),
    ]
    return Policy(grids=[document("Grid", "east"), document("Grid", "west")], tenants=tenants)


def test_grid_and_grace_come_from_the_nearest_department():
    resolved = policy_at(rules := two_grids(), 0)[0].tenant_named["a"].spec
    assert (faults(rules), rules.grid_of["a"].name, resolved.grid, resolved.grace) == ([], "west", "west", 0)
    assert faults(two_grids(grid="east")) == [
        "a spec.parent: Tenant e is in Grid west, and this one is in Grid east"
    ]


def test_a_chain_may_be_thousands_deep():
    chain = [department(f"d{n}", parent=f"d{n + 1}") for n in range(3000)]
    rules = policy(team("a", "d0", reserved=11), *chain, department("d3000"), capacity=10)
    assert [each.culprit.name for each in conflicts_in(rules)] == ["a"]
    assert whole_reservations(rules)["d3000"] == {"cpu": 11}


def test_a_misspelt_parent_gets_the_closest_name():
    assert faults(policy(department("research"), team("a", "reserch"))) == [
        "a spec.parent: there is no Tenant named reserch. The closest name is research"
    ]


def test_a_cycle_is_not_blamed_on_the_pools_of_a_team_in_it():
    assert faults(policy(department("d", parent="a"), team("a"))) == [
        "d spec.parent: the parents form a cycle: d -> a -> d"
    ]


def test_a_flavor_in_a_workers_requests_is_sent_to_the_pools_flavors():
    with pytest.raises(ValidationError, match=f"Write '{GPU}' here. A Pool chooses flavors in spec.flavors"):
        policy(tenant("a", pool(size=gpus(a100=1))), flavors=FLAVORS)
