"""Changes of departments and flavors in a cluster, where objects arrive one at a time."""

from itertools import permutations

import pytest

from sublet.api.policy.departments import whole_reservations
from sublet.controllers.framework.cluster import PolicyObject
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.observer.policy.deletion_delay import DeletionDelay
from sublet.controllers.observer.policy.validator import PolicyValidator
from tests.controllers.observer.test_policy_validator import Cluster
from tests.scenario import flavors

BEFORE = {"a": 4, "b": 2, "east": 6, "west": 4}


def cores(cluster):
    return {name: each.get("cpu") for name, each in whole_reservations(cluster.policy).items()}


def put(cluster, name, amount, **spec):
    return cluster.apply(f"Tenant//{name}", reserved={"cpu": amount}, **spec)


@pytest.fixture
def cluster():
    cluster = Cluster()
    put(cluster, "a", 4, parent="east")
    put(cluster, "b", 2, parent="west")
    assert "no Tenant named east" in cluster.faults["Tenant//a"]
    put(cluster, "east", 6)
    put(cluster, "west", 4)
    assert (cores(cluster), cluster.faults) == (BEFORE, {})
    return cluster


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_team_moves_while_both_departments_are_resized_and_never_lacks_its_reservation(cluster, order):
    changes = [("a", 4, {"parent": "west"}), ("east", 2, {}), ("west", 8, {})]
    for name, amount, spec in (changes[number] for number in order):
        put(cluster, name, amount, **spec)
        assert (cores(cluster)["a"], len(cluster.policy.pools)) == (4, 1)
    assert (cores(cluster), cluster.faults) == ({"a": 4, "b": 2, "east": 2, "west": 8}, {})


@pytest.mark.parametrize(
    ("key", "spec", "fault"),
    [
        ("Tenant//east", {"reserved": {"cpu": 3}}, "It does not suit Tenant a: spec.reserved.cpu"),
        ("Tenant//east", {"reserved": {"cpu": 6}, "parent": "a"}, "cycle"),
        ("Tenant//a", {"reserved": {"cpu": 7}, "parent": "east"}, "its department east (6)"),
        ("Tenant//a", {"reserved": {"cpu": 4}, "parent": "eats"}, "no Tenant named eats"),
        ("Tenant//c", {"parent": "a"}, "It does not suit Pool a"),
        ("Pool/team/x", {"tenant": "east", "targetRef": {"name": "x"}}, "a department has no pools"),
    ],
)
def test_a_refused_change_takes_nothing_even_after_a_restart(cluster, key, spec, fault):
    for state in (lambda: cluster.apply(key, **spec), cluster.restart):
        state()
        assert (cores(cluster), len(cluster.policy.pools), list(cluster.faults)) == (BEFORE, 1, [key])
        assert fault in cluster.faults[key]


def test_a_refused_change_does_not_hold_up_a_good_one(cluster):
    put(cluster, "east", 3)
    put(cluster, "a", 5, parent="east")
    assert (cores(cluster), list(cluster.faults)) == (BEFORE | {"a": 5}, ["Tenant//east"])


def test_a_deleted_department_stays_until_no_tenant_names_it(cluster):
    cluster.delete("Tenant//east").restart()
    assert cores(cluster) == BEFORE
    assert "Tenant east was deleted" in cluster.faults["Tenant//a"]
    put(cluster, "a", 4, parent="north")
    put(cluster, "north", 6)
    assert (cores(cluster.restart()), cluster.faults) == ({"a": 4, "b": 2, "north": 6, "west": 4}, {})


@pytest.mark.parametrize(
    ("key", "spec"),
    [
        ("Tenant//b", {"parent": "west", "reserved": {"cpu@fast": 2}}),
        ("Pool/team/a", {"tenant": "a", "targetRef": {"name": "worker"}, "flavors": ["fast"]}),
    ],
)
def test_a_flavor_cannot_be_removed_under_its_users(cluster, key, spec):
    cluster.apply("Grid//main", flavors=flavors("fast")).apply(key, **spec).apply("Grid//main").restart()
    assert (cores(cluster), len(cluster.policy.pools), list(cluster.faults)) == (BEFORE, 1, ["Grid//main"])


def test_a_tree_that_is_deleted_from_the_top_stays_for_the_delay():
    validator, delay = PolicyValidator(MemoryStore()), DeletionDelay(MemoryStore())
    specs = {"Grid//main": {}, "Tenant//d": {}, "Tenant//a": {"parent": "d"}}
    objects = {key: PolicyObject(*key.split("/"), "uid", 1, spec) for key, spec in specs.items()}
    for changes in (objects, {"Tenant//d": None}, {"Tenant//a": None}):
        validator.observe(changes, full=False)
        assert set(delay.apply(*validator.validate(0), 0, 0)[0].tenant_named) == {"a", "d"}
    assert delay.apply(*validator.validate(15), 15, 15)[0].tenants == ()


def test_a_deep_chain_below_a_missing_parent_is_refused_in_one_round(monkeypatch):
    validator, rounds = PolicyValidator(MemoryStore()), []
    conflicts = validator._conflicts
    monkeypatch.setattr(validator, "_conflicts", lambda *args: rounds.append(1) or conflicts(*args))
    chain = {
        f"d{n}": PolicyObject("Tenant", "", f"d{n}", "uid", 1, {"parent": f"d{n + 1}"}) for n in range(1500)
    }
    validator.observe(chain | {"main": PolicyObject("Grid", "", "main", "uid", 1, {})}, full=True)
    assert (validator.validate(0)[0].tenants, len(rounds)) == ((), 2)
