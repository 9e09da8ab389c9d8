import pytest

from loadtest.stack import manifests
from sublet.adapters.cluster.kubernetes.names import DELETION_COST
from sublet.adapters.cluster.kubernetes.read.constraints import REQUIRED, read_constraints
from sublet.adapters.cluster.kubernetes.read.objects import read_deployment, read_node, read_pod
from sublet.adapters.cluster.kubernetes.read.requests import pod_requests
from sublet.adapters.cluster.kubernetes.write.admission import admission_patch
from sublet.controllers.framework.constraints import Constraints, Requirement, Taint, Toleration
from sublet.controllers.framework.resources import UNLIMITED
from tests.adapters.cluster.samples import ADMIT, pod


def container(cpu, name="worker", **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


def sidecar(cpu):
    return container(cpu, restartPolicy="Always")


def limited(**resources):
    return {"name": "worker", "resources": {"limits": {"cpu": "4"}, **resources}}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container("1100m"), container("0.1")]}, 1200),
        ({"initContainers": [container("3"), container("2")]}, 3000),
        ({"initContainers": [container("500m")]}, 1000),
        ({"initContainers": [sidecar("2")]}, 3000),
        ({"initContainers": [sidecar("2"), container("3")]}, 5000),
        ({"initContainers": [container("4"), sidecar("2")]}, 4000),
        ({"initContainers": [container("3")], "overhead": {"cpu": "250m"}}, 3250),
        ({"resources": {"requests": {"cpu": "6"}}, "overhead": {"cpu": "1"}}, 7000),
        ({"resources": {"limits": {"cpu": "6"}}}, 1000),
        ({"resources": {"limits": {"cpu": "6"}}, "containers": [{"name": "worker"}]}, 6000),
        ({"containers": [limited()]}, 4000),
        ({"containers": [limited(requests={"cpu": "2"})]}, 2000),
        ({"containers": [container("100u")]}, 1),
        ({"containers": [container("100E")]}, UNLIMITED),
    ],
)
def test_requests_are_counted_as_the_scheduler_counts_them(spec, millicores):
    assert pod_requests({"containers": [container("1")]} | spec) == {"cpu": millicores, "pods": 1000}


def test_a_request_of_nothing_is_not_replaced_by_the_limit():
    assert pod_requests({"containers": [limited(requests={"cpu": "0"})]}) == {"pods": 1000}


def test_a_container_that_is_being_shrunk_still_holds_its_old_size():
    shrinking = pod({"containerStatuses": [container("3")]}, {"containers": [container("1")]})
    assert read_pod(shrinking).requests["cpu"] == 3000


@pytest.mark.parametrize(
    ("status", "millicores"),
    [
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}, 500_000),
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}, 1000),
        ({"resize": "Infeasible"}, 1000),
    ],
)
def test_a_resize_counts_unless_it_is_infeasible(status, millicores):
    growing = pod(status | {"containerStatuses": [container("1")]}, {"containers": [container("500")]})
    assert read_pod(growing).requests["cpu"] == millicores


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_pod_that_has_ended_is_gone(phase):
    assert read_pod(pod({"phase": phase})) is None


@pytest.mark.parametrize(
    ("kind", "name", "deployment"),
    [("ReplicaSet", "app-a-5d8f", "app-a"), ("ReplicaSet", "app-a", None), ("Job", "app-a-5d8f", None)],
)
def test_only_a_deployments_replica_set_names_a_deployment(kind, name, deployment):
    owners = [{"kind": "ReplicaSet", "name": "other-5d8f"}, {"kind": kind, "name": name, "controller": True}]
    owned = pod(ownerReferences=owners, labels={"pod-template-hash": "5d8f"})
    assert read_pod(owned).deployment == deployment


def test_somebody_elses_gate_is_neither_ours_nor_a_lack_of_room():
    waiting = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]}
    read = read_pod(pod(waiting, {"schedulingGates": [{"name": "example.com/quota"}]}))
    assert (read.gated, read.unschedulable) == (False, False)


def test_a_node_keeps_only_the_taints_that_add_a_reason_to_stay_off():
    taints = [
        {"key": "gpu", "value": "big", "effect": "NoExecute"},
        {"key": "spot", "effect": "PreferNoSchedule"},
        {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"},
    ]
    lost = {"type": "Ready", "status": "Unknown", "lastTransitionTime": "1970-01-01T00:01:00Z"}
    status = {"conditions": [lost], "allocatable": {"memory": "1Ki"}}
    node = read_node({"metadata": {"name": "node-1"}, "spec": {"taints": taints}, "status": status})
    assert node.taints == (Taint("gpu", "big", "NoExecute"),)
    assert (node.down_since, node.allocatable) == (60, {"memory": 1_024_000})


def test_a_node_that_never_reported_has_been_down_since_it_was_made():
    assert (
        read_node({"metadata": {"name": "new", "creationTimestamp": "1970-01-01T00:00:05Z"}}).down_since == 5
    )


@pytest.mark.parametrize(
    ("status", "rolling"),
    [
        ({}, False),
        ({"replicas": 2, "updatedReplicas": 2}, False),
        ({"replicas": 3, "updatedReplicas": 2}, True),
    ],
)
def test_a_deployment_is_rolling_while_old_pods_remain(status, rolling):
    assert read_deployment(manifests.deployment("apps", "worker", 5) | {"status": status}).rolling == rolling


def test_constraints_hold_selector_affinity_and_tolerations():
    term = {
        "matchExpressions": [{"key": "gpu", "operator": "Exists"}],
        "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["node-1"]}],
    }
    spec = {
        "nodeSelector": {"pool": "big"},
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}},
        "tolerations": [{"operator": "Exists"}, {"key": "spot", "effect": "NoSchedule"}],
    }
    assert read_constraints(spec) == Constraints(
        {"pool": "big"},
        ((Requirement("gpu", "Exists"), Requirement("metadata.name", "NotIn", ("node-1",))),),
        (Toleration(), Toleration("spot", "", "NoSchedule")),
    )


@pytest.mark.parametrize(
    ("spec", "pinned"),
    [
        ({"affinity": {"podAffinity": {REQUIRED: [{}]}}}, False),
        ({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}}, True),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, False),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, True),
        ({"volumes": [{"persistentVolumeClaim": {}}]}, False),
        ({"volumes": [{"ephemeral": {}}]}, False),
        ({"volumes": [{"emptyDir": {}}]}, True),
        ({"resourceClaims": [{"name": "gpu"}]}, False),
    ],
)
def test_a_pod_is_pinned_unless_its_place_depends_on_what_sublet_cannot_see(spec, pinned):
    assert ("affinity" in admission_patch(ADMIT, pod(spec=spec))["spec"]) == pinned


@pytest.mark.parametrize(("own", "raised"), [("-5", "1"), ("40", "41"), ("2147483647", "2147483647")])
def test_an_admitted_pod_costs_more_to_delete_than_its_gated_siblings(own, raised):
    patch = admission_patch(ADMIT, pod(annotations={DELETION_COST: own}))
    assert patch["metadata"]["annotations"][DELETION_COST] == raised


@pytest.mark.parametrize(
    ("metadata", "resident"),
    [
        ({"ownerReferences": [{"kind": "DaemonSet", "name": "logs", "controller": True}]}, True),
        ({"annotations": {"kubernetes.io/config.mirror": "1"}}, True),
        ({"annotations": {"sublet.dev/resident": "true"}}, True),
        ({"annotations": {"sublet.dev/resident": "false"}}, False),
        ({"ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": True}]}, False),
    ],
)
def test_a_pod_that_belongs_to_its_node_is_resident(metadata, resident):
    assert read_pod(pod(**metadata)).resident == resident
