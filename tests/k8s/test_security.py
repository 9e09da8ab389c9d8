"""What the chart's accounts, and a team's, can do on the real control plane. Every request is really sent."""

import asyncio
import secrets
from dataclasses import replace

import pytest
import yaml

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.kubernetes.admin import RefusalError
from loadtest.stack.kubernetes.helm import CHART, helm
from loadtest.stack.rigs.chart import NAMESPACE, RELEASE, helm_release
from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.kubernetes.names import (
    GATE,
    GATED_BY,
    INSTALLATION,
    PLACEHOLDER,
    SELECTION,
    SYSTEM_NAMESPACES,
)
from sublet.adapters.cluster.kubernetes.namespaces.marks import NamespaceMark, write_mark
from sublet.adapters.cluster.kubernetes.namespaces.selection import NamespaceSelection
from sublet.controllers.framework.cluster import KeepPlaceholders, Lock, Placeholders, TaintFull
from sublet.controllers.framework.constraints import LOCK
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.observer.policy.validator import PolicyValidator
from tests.command import sublet

MESH, TEAM, GONE = (f"{each}-{secrets.token_hex(3)}" for each in ("mesh", "team", "gone"))
VALUES = {"kafka": {"servers": "broker.invalid:9092"}, "extraSystemNamespaces": [MESH]}
NODE = "/api/v1/nodes/guarded"
NOTE = {"metadata": {"annotations": {"note": "seen"}}}
MARK = {"metadata": {"labels": {GATED_BY: "webhook", INSTALLATION: "one"}, "annotations": {SELECTION: "{}"}}}


def acting_as(plane, namespace, account):
    return replace(plane.admin, token=plane.token_for(namespace, account))


def refusal(caller, method, path, body=None):
    """Return why the request is refused, or `None`. A dry run passes authorization and admission too."""
    options = {"dryRun": ["All"]} if method == "DELETE" else body
    try:
        caller.request(method, f"{path}?dryRun=All", options)
    except RefusalError as error:
        return str(error)
    return None


def workloads(plane, namespace):
    """Each change that Sublet makes to workers, as a request about the pod and the Deployment `work`."""
    core, apps = (f"/{group}/v1/namespaces/{namespace}" for group in ("api", "apis/apps"))
    [replica_set] = plane.admin.request("GET", f"{apps}/replicasets?labelSelector=app=work")["items"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "work"}}
    job = {
        "metadata": {"name": "work"},
        "spec": {"template": manifests.template("job", restartPolicy="Never")},
    }
    return [
        ("PATCH", core, MARK),
        ("PATCH", f"{core}/pods/work", NOTE),
        ("DELETE", f"{core}/pods/work"),
        ("POST", f"{core}/pods/work/eviction", eviction),
        ("PATCH", f"{apps}/deployments/work", NOTE),
        ("PATCH", f"{apps}/deployments/work/scale", {"spec": {"replicas": 1}}),
        ("PATCH", f"{apps}/replicasets/{replica_set['metadata']['name']}", NOTE),
        ("POST", f"/apis/batch/v1/namespaces/{namespace}/jobs", job),
    ]


@pytest.fixture(scope="module")
def plane(control_plane):
    plane, namespaces = control_plane, (*SYSTEM_NAMESPACES, "default", MESH, TEAM)
    plane.add_namespace(MESH)
    plane.add_namespace(TEAM)
    plane.add_node("guarded", taints=[{"key": "theirs", "effect": "NoSchedule"}])
    for namespace in namespaces:
        plane.create(manifests.deployment(namespace, "work", gated=namespace == TEAM))
        plane.create(manifests.pod(namespace, "work", gated=True))
    with helm_release(plane, VALUES):
        # The API server takes a moment to compile a new policy.
        actuator = acting_as(plane, NAMESPACE, "sublet")
        plane.api_server.wait_until(
            lambda: refusal(actuator, "DELETE", f"/api/v1/namespaces/{MESH}/pods/work")
        )
        yield plane
    for namespace in (*SYSTEM_NAMESPACES, "default"):
        plane.kubectl("delete", f"--namespace={namespace}", "deployment/work", "pod/work")
    plane.remove_node("guarded")
    plane.remove_namespace(MESH)
    plane.remove_namespace(TEAM)


@pytest.fixture(scope="module")
def actuator(plane):
    return acting_as(plane, NAMESPACE, "sublet")


def test_sublet_can_change_a_teams_workers(plane, actuator):
    assert {refusal(actuator, *request) for request in workloads(plane, TEAM)} == {None}


@pytest.mark.parametrize("namespace", [*sorted(SYSTEM_NAMESPACES), "extra"])
def test_sublet_can_change_nothing_in_a_system_namespace_where_others_still_can(plane, actuator, namespace):
    namespace = MESH if namespace == "extra" else namespace
    for request in workloads(plane, namespace):
        assert f"nothing in {namespace}, which is a system namespace" in str(refusal(actuator, *request))
        assert refusal(plane.admin, *request) is None


@pytest.mark.parametrize("account", ["sublet-gateway", "sublet-webhook"])
def test_what_serves_http_can_change_no_workload_and_no_node(plane, account):
    caller = acting_as(plane, NAMESPACE, account)
    for request in [*workloads(plane, TEAM), ("PATCH", NODE, NOTE)]:
        assert f'{account}\\" cannot' in str(refusal(caller, *request))


@pytest.mark.parametrize(
    "spec",
    [
        {"containers": [{"name": "worker", "image": "other"}]},
        {"initContainers": [{"name": "first", "image": "other"}]},
        {"serviceAccountName": "other"},
        {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]},
        {"hostPID": True},
    ],
    ids=lambda spec: next(iter(spec)),
)
def test_sublet_cannot_change_what_a_deployment_runs(actuator, spec):
    path = f"/apis/apps/v1/namespaces/{TEAM}/deployments/work"
    assert "what a pod runs" in str(refusal(actuator, "PATCH", path, {"spec": {"template": {"spec": spec}}}))


def test_in_its_own_namespace_sublet_can_make_only_placeholders_that_have_no_rights(actuator):
    path = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
    assert "but those of its placeholders" in str(refusal(actuator, "DELETE", f"{path}/sublet-webhook"))
    manifest = manifests.deployment(NAMESPACE, "placeholder-x")
    assert "no token" in str(refusal(actuator, "POST", path, manifest))

    plain = {"name": "pause", "image": "pause", "securityContext": {"allowPrivilegeEscalation": False}}
    escalating = plain | {"securityContext": {}}
    refused = []
    for more in (
        {},
        {"initContainers": [plain | {"name": "first"}]},
        {"hostPID": True},
        {"containers": [escalating]},
    ):
        manifest["spec"]["template"]["spec"] = {
            "automountServiceAccountToken": False,
            "containers": [plain],
            **more,
        }
        refused.append("A placeholder may" in str(refusal(actuator, "POST", path, manifest)))
    assert refused == [False, True, True, True]


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"trusted": "true"}}},
        {"spec": {"unschedulable": True}},
        {"spec": {"taints": None}},
        {
            "spec": {
                "taints": [{"key": "theirs", "effect": "NoSchedule"}, {"key": LOCK, "effect": "NoExecute"}]
            }
        },
    ],
    ids=["label", "cordon", "untaint", "evict"],
)
def test_sublet_can_change_nothing_of_a_node_but_its_own_taints(actuator, patch):
    assert "no taints but its own" in str(refusal(actuator, "PATCH", NODE, patch))


@pytest.mark.parametrize(
    "metadata",
    [
        {"labels": {"pod-security.kubernetes.io/warn": "privileged"}},
        {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}},
        {"labels": {"pod-security.kubernetes.io/enforce": None}},
        NOTE["metadata"],
        {"finalizers": ["sublet.dev/keep"]},
    ],
    ids=["add", "change", "remove", "annotate", "finalizer"],
)
def test_sublet_can_change_nothing_of_a_namespace_but_its_own_marks(actuator, metadata):
    refused = refusal(actuator, "PATCH", f"/api/v1/namespaces/{NAMESPACE}", {"metadata": metadata})
    assert "but its own labels and annotation" in str(refused)


@pytest.mark.parametrize("role", ["view", "edit", "admin"])
def test_a_team_has_its_own_pools_and_no_say_in_its_reservation(plane, role):
    plane.create(manifests.core_object("ServiceAccount", TEAM, role))
    plane.kubectl(
        "create",
        "rolebinding",
        role,
        f"-n={TEAM}",
        f"--clusterrole={role}",
        f"--serviceaccount={TEAM}:{role}",
    )
    member, api = acting_as(plane, TEAM, role), "/apis/sublet.dev/v1alpha1"
    pools, pool = (
        f"{api}/namespaces/{TEAM}/pools",
        document("Pool", role, TEAM, tenant=role, targetRef={"name": "work"}),
    )
    plane.create(document("Tenant", role, reserved={"cpu": 1}))
    plane.create(pool)

    plane.api_server.wait_until(lambda: member.request("GET", pools)["items"])

    change = refusal(member, "PATCH", f"{pools}/{role}", {"spec": {"maxReplicas": 3}})
    assert "cannot patch" in str(change) if role == "view" else change is None
    for request in (
        ("GET", f"{api}/namespaces/default/pools"),
        ("PATCH", f"{pools}/{role}/status", {"status": {}}),
        ("PATCH", f"{api}/tenants/{role}", {"spec": {"reserved": {"cpu": 9}}}),
        ("PATCH", f"{api}/tenants/{role}/scale", {"spec": {"replicas": 9}}),
        ("POST", f"{api}/tenants", document("Tenant", "more", reserved={"cpu": 9})),
    ):
        assert "got 403" in str(refusal(member, *request))


def test_any_pod_may_read_the_gateways_ca_and_nothing_else_of_sublets(plane):
    pod, home = acting_as(plane, TEAM, "default"), f"/api/v1/namespaces/{NAMESPACE}"
    assert refusal(pod, "GET", f"{home}/configmaps/sublet-gateway-ca") is None
    assert "got 403" in str(refusal(pod, "PATCH", f"{home}/configmaps/sublet-gateway-ca", NOTE))
    assert "got 403" in str(refusal(pod, "GET", f"{home}/secrets/sublet-gateway-self-signed"))


async def test_no_move_is_planned_in_a_system_namespace_and_a_pool_there_is_told_why_it_cannot_work(plane):
    plane.create(document("Grid", "main"))
    plane.create(document("Tenant", "system"))
    for namespace in ("kube-public", MESH):
        plane.create(document("Pool", "work", namespace, tenant="system", targetRef={"name": "work"}))
    cluster = KubernetesCluster(plane.kubeconfig, watch_policy=True, more_system_namespaces=[MESH])
    async with cluster, cluster.watch() as deltas:
        delta = await anext(deltas)

    (validator := PolicyValidator(MemoryStore())).observe(delta.resources, full=True)
    policy, validations = validator.validate(0)

    for namespace in ("kube-public", MESH):
        assert delta.pods[f"{namespace}/work"].profile.fixed == "is in a system namespace"
        assert f"{namespace} is a system namespace" in validations[f"Pool/{namespace}/work"].fault
    assert delta.pods[f"{TEAM}/work"].profile.fixed == "has no owner to replace it"
    assert policy.pools_of["system"] == []


def test_an_upgrade_keeps_the_certificates_until_their_hosts_change(plane):
    def upgraded(**values):
        helm(plane.kubeconfig, "upgrade", "--reuse-values", f"-n={NAMESPACE}", RELEASE, CHART, values=values)
        return certificates()

    def certificates():
        path = f"/api/v1/namespaces/{NAMESPACE}/secrets/sublet-%s-self-signed"
        return [plane.admin.request("GET", path % each)["data"] for each in ("gateway", "webhook")]

    gateway, webhook = certificates()
    assert upgraded(logFormat="json") == [gateway, webhook]
    renewed, kept = upgraded(gateway={"extraHosts": ["tasks.example.com"]})
    assert (renewed["tls.crt"] != gateway["tls.crt"], kept) == (True, webhook)


async def take_nodes_and_room(plane):
    spare = KeepPlaceholders("spare", Placeholders("spare", 0, (("cpu", 1000),)))
    async with KubernetesCluster(plane.kubeconfig_for(NAMESPACE, "sublet"), namespace=NAMESPACE) as cluster:
        await write_mark(cluster.connection, TEAM, NamespaceMark("one", NamespaceSelection(), gates=True))
        # The placeholders are created, and then updated.
        for call in (Lock("guarded", "hold"), TaintFull("guarded", True), spare, spare):
            answer = await cluster.call(call)
            assert answer.outcome == "done", answer.detail


def test_uninstalling_undoes_all_that_sublet_may_do_even_after_the_crds_and_a_namespace_are_gone(plane):
    """This test must be last.

    The stand-in kubelet never ends the Job, as if its image could not be pulled.
    """
    release = f"--namespace={NAMESPACE}", RELEASE
    values = {"uninstallDeadlineSeconds": 1, "rbac": {"workerNamespaces": [TEAM, GONE]}}
    plane.add_namespace(GONE)
    helm(plane.kubeconfig, "upgrade", "--reuse-values", *release, CHART, values=values)
    hooks = list(filter(None, yaml.safe_load_all(helm(plane.kubeconfig, "get", "hooks", *release))))
    asyncio.run(take_nodes_and_room(plane))
    plane.kubectl("scale", f"-n={TEAM}", "deployment/work", "--replicas=1")
    plane.kubectl("delete", f"--filename={CHART / 'crds'}")
    plane.remove_namespace(GONE)

    with pytest.raises(RefusalError, match="DeadlineExceeded"):
        helm(plane.kubeconfig, "uninstall", *release)

    left = "clusterroles,roles,serviceaccounts,validatingadmissionpolicies,mutatingwebhookconfigurations"
    assert plane.kubectl("get", left, "-A", "--selector=app.kubernetes.io/name=sublet", "-o=name") == ""
    plane.kubectl("delete", f"--namespace={NAMESPACE}", "job/sublet-uninstall")

    # Now the Job's command runs as a local process, with the Job's rights.
    [job] = (each["spec"]["template"]["spec"] for each in hooks if each["kind"] == "Job")
    rights = yaml.safe_dump_all(each for each in hooks if each["kind"] != "Job")
    plane.kubectl("create", "--filename=-", stdin=rights)
    try:
        hook = acting_as(plane, NAMESPACE, account := job["serviceAccountName"])
        stranger = "PATCH", "/apis/apps/v1/namespaces/default/deployments/work", NOTE
        plane.api_server.wait_until(lambda: "not in rbac.workerNamespaces" in str(refusal(hook, *stranger)))
        flags = f"--kubeconfig={plane.kubeconfig_for(NAMESPACE, account)}", f"--namespace={NAMESPACE}"
        sublet(*job["containers"][0]["args"], *flags)
    finally:
        plane.kubectl("delete", "--filename=-", stdin=rights)

    assert GATE not in plane.kubectl("get", f"-n={TEAM}", "deployments,replicasets,pods", "-o=yaml")
    assert "sublet.dev" not in plane.kubectl("get", "namespace", TEAM, "-o=yaml")
    assert plane.admin.request("GET", NODE)["spec"]["taints"] == [{"key": "theirs", "effect": "NoSchedule"}]
    assert plane.kubectl("get", "deployments", "-A", f"--selector={PLACEHOLDER}", "-o=name") == ""
