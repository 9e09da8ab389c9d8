import pytest
from pydantic import ValidationError

from loadtest.stack.documents import document
from sublet.api.policy import Policy
from sublet.api.policy.conflicts import conflicts_in


def grid(name="main", **spec):
    return document("Grid", name, **spec)


def tenant(name, **spec):
    return document("Tenant", name, **spec)


def pool(name, tenant="a", target=None, **spec):
    return document("Pool", name, tenant=tenant, targetRef={"name": target or name}, **spec)


def conflicts(*objects):
    fields = {"grids": "Grid", "tenants": "Tenant", "pools": "Pool"}
    policy = Policy(**{field: [o for o in objects if o["kind"] == kind] for field, kind in fields.items()})
    return [(each.culprit.name, ".".join(each.field)) for each in conflicts_in(policy)]


def test_objects_of_different_kinds_may_share_a_name():
    assert conflicts(grid("a"), tenant("a"), pool("a")) == []


def test_the_second_of_two_objects_with_one_name_has_the_conflict():
    assert conflicts(grid(), tenant("a"), tenant("a")) == [("a", "metadata.name")]


def test_a_pool_name_is_unique_in_its_tenant_and_in_its_namespace():
    base = (grid(), tenant("a"), tenant("b"), pool("p"))
    assert conflicts(*base, pool("p", "b", namespace="b")) == []
    assert conflicts(*base, pool("p", "a", namespace="b")) == [("p", "metadata.name")]
    assert conflicts(*base, pool("p", "b", target="other")) == [("p", "metadata.name")]


def test_a_deployment_belongs_to_one_pool():
    assert conflicts(grid(), tenant("a"), pool("p"), pool("q", target="p")) == [("q", "spec.targetRef.name")]


@pytest.mark.parametrize("grids", [[], [grid("x"), grid("y")]])
def test_a_tenant_names_its_grid_unless_there_is_exactly_one(grids):
    assert conflicts(*grids, tenant("a")) == [("a", "spec.grid")]


def test_references_must_lead_somewhere():
    assert conflicts(grid(), tenant("a", grid="x"), pool("p", "b")) == [
        ("a", "spec.grid"),
        ("p", "spec.tenant"),
    ]


def test_the_reservation_that_passes_the_capacity_has_the_conflict():
    tenants = [tenant(name, reserved={"cpu": 4}) for name in "abcd"]
    assert conflicts(grid(capacity={"cpu": 10}), *tenants) == [("c", "spec.reserved.cpu")]


def test_fractions_that_fill_the_capacity_exactly_fit():
    tenants = [tenant(name, reserved={"cpu": 0.1}) for name in "abc"]
    assert conflicts(grid(capacity={"cpu": 0.3}), *tenants) == []


def test_each_grid_counts_its_own_tenants():
    grids = [grid(name, capacity={"cpu": 4}) for name in "xy"]
    assert conflicts(*grids, *(tenant(name, grid=name, reserved={"cpu": 4}) for name in "xy")) == []


def test_a_minimum_above_the_maximum_is_invalid():
    with pytest.raises(ValidationError, match="above maxReplicas"):
        conflicts(pool("p", minReplicas=3, maxReplicas=2))


@pytest.mark.parametrize(
    ("length", "own_topic", "fields"),
    [(235, True, []), (236, False, []), (236, True, [("spec", "ownTopic")])],
)
def test_a_tenant_with_its_own_topic_needs_a_name_that_fits_one(length, own_topic, fields):
    tenant = document("Tenant", "a" * length, ownTopic=own_topic)
    policy = Policy.model_validate({"grids": [document("Grid", "main")], "tenants": [tenant]})
    assert [each.field for each in conflicts_in(policy)] == fields
