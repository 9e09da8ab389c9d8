from dataclasses import replace

import pytest

from loadtest.stack.rigs.stores import rows_of
from sublet.controllers.framework.cluster import PolicyObject
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.observer.policy.validator import PolicyValidator


class Cluster:
    def __init__(self):
        self._store, self._resources, self.time = TrackedStore({}), {}, 0
        self._validator = PolicyValidator(self._store)
        self.apply("Grid//main", capacity={"cpu": 10})
        self.apply("Tenant//a", reserved={"cpu": 4})
        self.apply("Tenant//b", reserved={"cpu": 6})
        self.apply("Pool/team/a", tenant="a", targetRef={"name": "worker"})

    def apply(self, key, **spec):
        return self._change({key: PolicyObject(*key.split("/"), "uid", 1, spec, created_at=self.time)})

    def delete(self, key):
        return self._change({key: None})

    def join(self, namespace, *, at, tenant="a"):
        self.time, name = at, f"{tenant}-in-{namespace}"
        return self.apply(f"Pool/{namespace}/{name}", tenant=tenant, targetRef={"name": name})

    def write_statuses(self):
        for key, namespaces in self.bound.items():
            self._resources[key] = replace(self._resources[key], bound_to=namespaces)
        return self

    def restart(self, *, without=()):
        """`without` names the tables that the journal lacks."""
        rows = {name: table for name, table in rows_of(self._store).items() if name not in without}
        self._validator = PolicyValidator(TrackedStore(rows))
        return self._change(self._resources)

    def _change(self, changes):
        self._resources |= changes
        self._validator.observe(changes, full=False)
        self.policy, validations = self._validator.validate(self.time)
        self.bound = {
            key: validation.namespaces for key, validation in validations.items() if validation.namespaces
        }
        self.faults = {key: validation.fault for key, validation in validations.items() if validation.fault}
        return self

    @property
    def cores(self):
        return {tenant.name: tenant.spec.outside_windows["cpu"] for tenant in self.policy.tenants}


@pytest.fixture
def cluster():
    return Cluster()


def test_an_invalid_change_is_reported_and_the_last_good_version_stays_even_over_a_restart(cluster):
    cluster.apply("Tenant//a", reserved={"cpu": "lots"}).restart()
    assert cluster.cores == {"a": 4, "b": 6}
    assert cluster.faults["Tenant//a"].startswith("spec.reserved.cpu")


def test_the_change_that_overbooks_is_at_fault_and_takes_effect_once_there_is_room(cluster):
    cluster.apply("Tenant//a", reserved={"cpu": 4}, cores=7)
    assert (cluster.cores, list(cluster.faults)) == ({"a": 4, "b": 6}, ["Tenant//a"])
    cluster.apply("Tenant//b", reserved={"cpu": 3})
    assert (cluster.cores, cluster.faults) == ({"a": 7, "b": 3}, {})


def test_a_capacity_below_the_reservations_is_the_grids_fault(cluster):
    cluster.apply("Grid//main", capacity={"cpu": 8})
    assert (cluster.policy.grids[0].spec.capacity, list(cluster.faults)) == ({"cpu": 10}, ["Grid//main"])


def test_a_second_grid_waits_until_every_tenant_names_its_own(cluster):
    assert list(cluster.apply("Grid//other").faults) == ["Grid//other"]
    cluster.apply("Tenant//a", grid="main", reserved={"cpu": 4}).apply(
        "Tenant//b", grid="main", reserved={"cpu": 6}
    )
    assert (len(cluster.policy.grids), cluster.faults) == (2, {})


def test_a_change_that_overbooks_another_tenants_window_is_at_fault(cluster):
    window = {"cron": "0 8 * * *", "duration": "1h", "reserved": {"cpu": 6}}
    cluster.apply("Tenant//b", reserved={"cpu": 1}, schedule=[window]).apply("Tenant//a", reserved={"cpu": 9})
    assert (cluster.cores, list(cluster.faults)) == ({"a": 4, "b": 1}, ["Tenant//a"])


def test_a_pool_cannot_join_a_tenant_that_excludes_its_namespace(cluster):
    cluster.apply("Tenant//b", reserved={"cpu": 6}, namespaces=["theirs"])
    cluster.apply("Pool/team/sneak", tenant="b", targetRef={"name": "sneak"})
    assert [pool.name for pool in cluster.policy.pools] == ["a"]
    assert "does not list the namespace team" in cluster.faults["Pool/team/sneak"]


def test_a_tenant_can_shut_out_a_pool_that_it_had(cluster):
    cluster.apply("Tenant//a", reserved={"cpu": 4}, namespaces=["theirs"])
    assert (cluster.policy.pools, list(cluster.faults)) == ((), ["Pool/team/a"])


def test_a_pool_cannot_name_a_target_in_another_namespace(cluster):
    cluster.apply("Pool/team/x", tenant="a", targetRef={"name": "worker", "namespace": "kube-system"})
    cluster.apply("Pool/team/y", tenant="a", targetRef={"name": "kube-system/worker"})
    assert (len(cluster.policy.pools), list(cluster.faults)) == (1, ["Pool/team/x", "Pool/team/y"])


def test_a_newcomer_cannot_take_a_pools_name_or_deployment(cluster):
    cluster.apply("Pool/aaa/a", tenant="a", targetRef={"name": "worker"})
    cluster.apply("Pool/team/0", tenant="b", targetRef={"name": "worker"})
    assert [pool.target for pool in cluster.policy.pools] == ["team/worker"]
    assert set(cluster.faults) == {"Pool/aaa/a", "Pool/team/0"}


@pytest.mark.parametrize("workers", [{"selector": {}}, {"targetRef": {"name": "w"}}])
@pytest.mark.parametrize("refused", ["Pool/theirs/first", "Pool/aaa/good"], ids=["pods", "name"])
def test_a_refused_pool_takes_nothing_from_a_later_one(cluster, refused, workers):
    cluster.apply("Tenant//b", reserved={"cpu": 6}, namespaces=["theirs"])
    cluster.apply(refused, tenant="nobody" if "theirs" in refused else "b", **workers)
    cluster.apply("Pool/theirs/good", tenant="b", **workers)
    assert ([pool.key for pool in cluster.policy.pools], list(cluster.faults)) == (
        ["a/a", "b/good"],
        [refused],
    )


def test_a_minimum_above_the_maximum_is_refused(cluster):
    cluster.apply("Pool/team/a", tenant="a", targetRef={"name": "worker"}, minReplicas=5, maxReplicas=2)
    assert cluster.policy.pools[0].spec.min_replicas == 0
    assert "above maxReplicas" in cluster.faults["Pool/team/a"]


def test_deleting_a_grid_takes_all_that_relied_on_it_out_of_force(cluster):
    cluster.delete("Grid//main")
    assert (cluster.cores, cluster.policy.pools, len(cluster.faults)) == ({}, (), 3)
    assert cluster.apply("Grid//main").cores == {"a": 4, "b": 6}


def test_a_tenant_is_bound_to_the_namespaces_of_its_first_pools_until_it_lists_others(cluster):
    assert cluster.join("other", at=60).faults == {
        "Pool/other/a-in-other": "spec.tenant: Tenant a is bound to the namespaces of its first Pools. "
        "To allow this one, set its spec.namespaces to [team, other]."
    }
    assert ([pool.name for pool in cluster.policy.pools], cluster.bound) == (["a"], {"Tenant//a": ("team",)})
    cluster.apply("Tenant//a", reserved={"cpu": 4}, namespaces=["team", "other"])
    assert (cluster.faults, cluster.bound) == ({}, {"Tenant//a": ("other", "team")})


def test_a_pool_that_has_lain_in_wait_for_a_tenant_does_not_join_it(cluster):
    cluster.join("other", at=0, tenant="pay").join("pay", at=86_400, tenant="pay").apply("Tenant//pay")

    assert cluster.bound["Tenant//pay"] == ("pay",)
    assert list(cluster.faults) == ["Pool/other/pay-in-other"]
    assert "created long before it" in cluster.faults["Pool/other/pay-in-other"]
    assert cluster.apply("Tenant//pay", namespaces=["pay", "other"]).faults == {}


def test_pools_that_are_applied_together_are_all_first_however_old_their_tenant_is(cluster):
    cluster.join("one", at=1000, tenant="b").join("two", at=1002, tenant="b")
    assert (cluster.faults, cluster.bound["Tenant//b"]) == ({}, ("one", "two"))
    assert list(cluster.join("three", at=1006, tenant="b").faults) == ["Pool/three/b-in-three"]


@pytest.mark.parametrize(
    "happening",
    [
        lambda cluster: cluster.restart(),
        lambda cluster: cluster.write_statuses().restart(without=("policy", "bindings")),
        lambda cluster: cluster.delete("Pool/team/a"),
        lambda cluster: cluster.delete("Pool/team/a").delete("Tenant//a").restart().apply("Tenant//a"),
        lambda cluster: cluster.apply("Tenant//a", namespaces=["team"]).apply("Tenant//a"),
    ],
    ids=["a restart", "a lost journal", "its pools' deletion", "its own deletion", "a list that is removed"],
)
def test_a_binding_outlasts(cluster, happening):
    happening(cluster.join("other", at=60))
    assert (list(cluster.faults), cluster.bound) == (["Pool/other/a-in-other"], {"Tenant//a": ("team",)})


def test_the_pools_that_a_release_without_bindings_had_accepted_stay_in_force(cluster):
    cluster.join("other", at=1).time = 10_000
    cluster.restart(without=("bindings",))
    assert (cluster.faults, cluster.bound) == ({}, {"Tenant//a": ("other", "team")})
