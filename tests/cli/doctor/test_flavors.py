import pytest

from loadtest.stack import manifests
from sublet.cli.doctor.checks.nodes import check_nodes
from sublet.cli.doctor.checks.policy import check_use
from sublet.cli.doctor.snapshot import ClusterSnapshot, PoolWorkload
from tests.cli.doctor.running import kinds_of
from tests.scenario import FLAVOR, department, flavors, policy, pool, tenant


def snapshot_of(*tenants, names=("fast", "slow"), selector=None):
    """There is one node of four cores in each of the flavors `fast` and `slow`."""
    nodes = [manifests.node(name, {"cpu": "4", "pods": "9"}, {FLAVOR: name}, []) for name in ("fast", "slow")]
    for node in nodes:
        node["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
        node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    snapshot = ClusterSnapshot(0, {}, {"Node": nodes}, policy=policy(*tenants, flavors=flavors(*names)))
    for each in snapshot.policy.pools:
        deployment = manifests.deployment("default", each.name)
        deployment["spec"]["template"]["spec"]["nodeSelector"] = selector or {}
        snapshot.workloads[each.key] = PoolWorkload(each, deployment, [])
    return snapshot


@pytest.mark.parametrize(
    ("reserved", "kinds"), [({"cpu": 8}, []), ({"cpu@fast": 4}, []), ({"cpu@fast": 5}, ["error Overbooked"])]
)
def test_a_tree_counts_once_and_each_flavor_against_its_own_nodes(reserved, kinds):
    snapshot = snapshot_of(department("d", reserved=8), tenant("a", parent="d", reserved=reserved))
    assert kinds_of([*check_nodes(snapshot), *check_use(snapshot)]) == kinds


def test_a_flavor_that_selects_no_node_is_found():
    assert kinds_of(check_nodes(snapshot_of(names=["fast", "fsat"]))) == ["warning FlavorWithoutNodes"]


def test_a_template_that_contradicts_the_pools_flavors_is_found():
    snapshot = snapshot_of(tenant("a", pool(flavors=["fast"])), selector={FLAVOR: "slow"})
    assert sorted(kinds_of(check_nodes(snapshot))) == ["error NoNodeFits", "warning FlavorContradicted"]
