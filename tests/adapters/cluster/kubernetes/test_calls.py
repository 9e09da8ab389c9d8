"""What the calls do that only a real API server can show."""

from dataclasses import replace

import pytest

from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.kubernetes.read.constraints import REQUIRED, node_terms
from sublet.adapters.cluster.kubernetes.write.calls import perform
from sublet.controllers.framework.cluster import Admit, ClusterError, Evict, InstallGate, MarkDraining, Scale

RBAC = {"apiVersion": "rbac.authorization.k8s.io/v1"}


def grant(real, *rules):
    """A kubeconfig with these rights in the test's namespace, and no others."""
    metadata = {"namespace": real.namespace, "name": "sublet"}
    rules = [{"apiGroups": [group], "resources": [name], "verbs": verbs} for group, name, verbs in rules]
    real.plane.create(RBAC | {"kind": "Role", "metadata": metadata, "rules": rules})
    binding = {
        "roleRef": {"kind": "Role", "name": "sublet"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    }
    real.plane.create(RBAC | {"kind": "RoleBinding", "metadata": metadata} | binding)
    question = {"namespace": real.namespace, "group": "apps", "resource": "deployments", "verb": "get"}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "metadata": {},
        "spec": {"user": f"system:serviceaccount:{real.namespace}:default", "resourceAttributes": question},
    }
    real.poll(lambda: real.plane.create(review)["status"]["allowed"])
    return real.plane.kubeconfig_for(real.namespace, "default")


async def test_admission_keeps_other_gates(real):
    [pod] = await real.deployment(1, schedulingGates=[{"name": "example.com/quota"}])
    assert await real.admit(pod, await real.node()) == "done"
    await real.exactly(1, gated=False, node=None)
    assert real.request("GET", real.path_of(pod))["spec"]["schedulingGates"] == [
        {"name": "example.com/quota"}
    ]


async def test_the_pin_narrows_every_term_of_the_pods_own_affinity(real):
    await real.node(cpu=64, labels={"colour": "red"})
    blue = await real.node(cpu=1, labels={"colour": "blue"})
    terms = [
        {"matchExpressions": [{"key": "colour", "operator": "In", "values": [c]}]} for c in ("red", "blue")
    ]
    [pod] = await real.deployment(1, affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})

    await real.admit(pod, blue)

    await real.exactly(1, node=blue)
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [blue]}]}
    assert node_terms(real.request("GET", real.path_of(pod))["spec"]) == [term | pin for term in terms]


async def test_the_scheduler_places_pods_that_must_keep_apart(real):
    nodes = [await real.node(), await real.node()]
    apart = {"labelSelector": {"matchLabels": {"app": "worker"}}, "topologyKey": "kubernetes.io/hostname"}
    for pod in await real.deployment(2, affinity={"podAntiAffinity": {REQUIRED: [apart]}}):
        await real.admit(pod, nodes[0])
    assert {pod.node for pod in await real.exactly(2, ready=True)} == set(nodes)


async def test_of_two_admissions_at_once_only_one_seats_the_pod(real, connection):
    [pod] = await real.deployment(1)
    patch = connection.patch

    async def overtaken(*args, **query):
        assert await real.admit(pod, None) == "done"
        return await patch(*args, **query)

    connection.patch = overtaken
    answer = await perform(connection, Admit(pod.namespace, pod.name, pod.uid, "seat-2", None))

    assert answer.outcome == "gone"
    assert real.request("GET", real.path_of(pod))["metadata"]["annotations"]["sublet.dev/seat"] == "seat-1"


async def test_a_scale_that_is_overtaken_fails(real, connection):
    await real.deployment(2)
    patch = connection.patch

    async def overtaken(*args, **query):
        real.change_deployment({"replicas": 3})
        return await patch(*args, **query)

    connection.patch = overtaken
    assert (await perform(connection, Scale(real.namespace, "worker", 1, 2))).outcome == "failed"
    assert real.settled_deployment()["spec"]["replicas"] == 3


async def test_two_budgets_refuse_even_if_each_would_allow(real):
    [pod] = await real.workers(1)
    real.protect_workers("one", max_unavailable=1)
    real.protect_workers("two", max_unavailable=1)
    assert await real.evict(pod) == "refused"


async def test_an_eviction_of_the_wrong_pod_uses_up_no_budget(real):
    first, second = await real.workers(2)
    real.protect_workers(max_unavailable=1)
    assert await real.evict(replace(first, uid="another")) == "gone"
    assert await real.evict(second) == "done"
    assert await real.evict(first) == "refused"


async def test_these_rights_are_enough_for_every_call(real):
    await real.node()
    await real.deployment(1, gated=False)
    kubeconfig = grant(
        real,
        ("", "pods", ["get", "patch"]),
        ("", "pods/eviction", ["create"]),
        ("apps", "deployments", ["get", "patch"]),
        ("apps", "deployments/scale", ["get", "patch"]),
        ("apps", "replicasets", ["get", "list", "patch"]),
    )
    async with KubernetesCluster(kubeconfig) as cluster:
        calls = [InstallGate(real.namespace, "worker"), Scale(real.namespace, "worker", 2, 1)]
        answers = [await cluster.call(call) for call in calls]
        [pod] = await real.exactly(1, gated=True)
        target = (pod.namespace, pod.name, pod.uid)
        calls = [Admit(*target, "seat-1", None), MarkDraining(*target), Evict(*target, 1)]
        answers += [await cluster.call(call) for call in calls]
    assert [answer.outcome for answer in answers] == ["done"] * 5


async def test_a_missing_right_is_named_and_leaves_nothing_paused(real):
    await real.deployment(1, gated=False)
    kubeconfig = grant(real, ("apps", "deployments", ["get", "patch"]), ("apps", "replicasets", ["list"]))
    async with KubernetesCluster(kubeconfig) as cluster:
        answer = await cluster.call(InstallGate(real.namespace, "worker"))
        with pytest.raises(ClusterError, match="cannot list resource"):
            async with cluster.watch() as deltas:
                await anext(deltas)

    assert answer.outcome == "failed"
    assert 'cannot patch resource "replicasets"' in answer.detail
    assert not real.settled_deployment()["spec"].get("paused")


def reads_of(connection):
    """The paths that it reads from now on."""
    paths, get = [], connection.get

    def noting(path):
        paths.append(path)
        return get(path)

    connection.get = noting
    return paths


def admission(pod, node, seat="seat-1"):
    return Admit(pod.namespace, pod.name, pod.uid, seat, node, plain_version=pod.plain_version)


async def test_a_plain_pod_is_admitted_and_evicted_without_a_read(real, connection):
    node, [pod], reads = await real.node(), await real.deployment(1), reads_of(connection)

    assert (await perform(connection, admission(pod, node))).outcome == "done"
    await real.exactly(1, node=node, seat="seat-1")
    eviction = Evict(pod.namespace, pod.name, pod.uid, 1, of_deployment=True)
    assert (await perform(connection, eviction)).outcome == "done"

    await real.exactly(1, gated=True)
    assert reads == []


async def test_a_pod_that_has_changed_since_it_was_seen_is_read_and_seated_only_once(real, connection):
    [pod], reads = await real.deployment(1), reads_of(connection)
    real.request("PATCH", real.path_of(pod), {"metadata": {"labels": {"colour": "red"}}})

    outcomes = [(await perform(connection, admission(pod, None, seat))).outcome for seat in ("one", "two")]

    assert (outcomes, len(reads)) == (["done", "gone"], 2)
    assert real.request("GET", real.path_of(pod))["metadata"]["annotations"]["sublet.dev/seat"] == "one"


@pytest.mark.parametrize(
    "spec",
    [
        {"schedulingGates": [{"name": "example.com/quota"}]},
        {
            "affinity": {
                "nodeAffinity": {
                    REQUIRED: {
                        "nodeSelectorTerms": [
                            {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n"]}]}
                        ]
                    }
                }
            }
        },
        {"affinity": {"podAntiAffinity": {REQUIRED: [{"labelSelector": {}, "topologyKey": "zone"}]}}},
    ],
)
async def test_a_pod_with_gates_or_a_place_of_its_own_is_not_plain(real, spec):
    [pod] = await real.deployment(1, **spec)
    assert pod.plain_version is None
