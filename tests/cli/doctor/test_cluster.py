"""Each mistake is made on the real control plane, beside the chart. No service runs to write a status."""

import json
import secrets
from contextlib import contextmanager

import pytest

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.kubernetes.helm import CHART
from loadtest.stack.rigs.chart import helm_release
from tests.cli.doctor.running import doctor, kinds_of, said
from tests.command import sublet

NODES = {"doctor": "nodes"}
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
OWN_DEPLOYMENT = "/apis/apps/v1/namespaces/sublet/deployments/sublet"
ALWAYS = {"NoStatus", "NotNamed"}


@pytest.fixture(scope="module")
def plane(control_plane):
    with helm_release(control_plane, {"kafka": {"servers": "broker.invalid:9092"}}):
        control_plane.add_node("doctor-0", {"cpu": "8", "memory": "32Gi", "pods": "110"}, NODES)
        yield control_plane
        control_plane.remove_node("doctor-0")


class Team:
    """Tenant `a` reserves 4 of the node's 8 cores, for the one-core workers of Pool `work`."""

    def __init__(self, plane):
        self.plane, self.namespace = plane, f"doctor-{secrets.token_hex(4)}"

    def apply(self, *objects):
        self.plane.kubectl(
            "apply", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def object(self, api_version, kind, name, **fields):
        metadata = {"namespace": self.namespace, "name": name}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    def set_up(self, *others, grid=None, tenant=None, pool=None, container=None, **pod):
        deployment = manifests.deployment(self.namespace, "work", **pod)
        deployment["spec"]["template"]["spec"]["containers"][0] |= container or {}
        self.apply(
            *others,
            deployment,
            document("Grid", "main", **{"nodeSelector": NODES} | (grid or {})),
            document("Tenant", "a", **{"reserved": {"cpu": 4}} | (tenant or {})),
            document(
                "Pool",
                "work",
                self.namespace,
                **{"tenant": "a", "targetRef": {"name": "work"}} | (pool or {}),
            ),
        )

    def quota(self, **hard):
        """Returns once Kubernetes enforces it."""
        self.apply(self.object("v1", "ResourceQuota", "team", spec={"hard": hard}))
        self.until(
            f"/api/v1/namespaces/{self.namespace}/resourcequotas/team", lambda q: q["status"].get("used")
        )

    def until(self, path, holds):
        self.plane.api_server.wait_until(lambda: holds(self.plane.admin.request("GET", path)), 60)

    def findings(self, *flags):
        """Other tests' namespaces may still be on their way out."""
        found = doctor(f"--kubeconfig={self.plane.kubeconfig}", *flags)
        return [
            each
            for each in found
            if each.reason not in ALWAYS
            and (each.reason != "GatedWithoutPool" or self.namespace in each.subject)
        ]

    def expect(self, kinds, *phrases):
        """Some mistakes show only once a controller has acted, so it asks until they do."""
        wanted, found = sorted(filter(None, kinds.split(", "))), []

        def agrees():
            found[:] = self.findings()
            return kinds_of(found) == wanted and all(phrase in said(found) for phrase in phrases)

        try:
            self.plane.api_server.wait_until(agrees, 20)
        except Exception as error:
            raise AssertionError(f"{kinds_of(found)}\n{said(found)}") from error

    @contextmanager
    def patched(self, path, patch, undo):
        self.plane.admin.request("PATCH", path, patch)
        try:
            yield
        finally:
            self.plane.admin.request("PATCH", path, undo)


@pytest.fixture
def team(plane):
    team = Team(plane)
    plane.add_namespace(team.namespace)
    yield team
    for kind in ("grids", "tenants", "headrooms", f"namespaces/{team.namespace}/pools"):
        plane.admin.request("DELETE", f"/apis/sublet.dev/v1alpha1/{kind}")
    plane.remove_namespace(team.namespace)


def claim(name):
    return {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]}


def variable(source, key, **more):
    return {"container": {"env": [{"name": "V", "valueFrom": {source: {"name": "db", "key": key, **more}}}]}}


@pytest.mark.parametrize(
    ("mistake", "kinds", "phrase"),
    [
        ({}, "", ""),
        ({"pool": {"tenant": "b"}}, "error Invalid, warning NoPool", "there is no Tenant named b"),
        ({"pool": {"worker": {"requests": {"gpu": 1}}}}, "error Invalid", "'gpu' is not a resource"),
        (
            {"pool": {"targetRef": {"name": "wrok"}}},
            "error WorkloadMissing, error GatedWithoutPool",
            'mean "work"',
        ),
        ({"pool": {"paused": True}, "grid": {"paused": True}}, "warning Paused, warning Paused", "Grid main"),
        ({"tenant": {"reserved": {"cpu": 9}}}, "error Overbooked", "reserve 9 cpu, but its Ready"),
        ({"tenant": {"reserved": {"nvidia.com/gpu": 1}}}, "error Overbooked", "have 0 nvidia.com/gpu"),
        ({"grid": {"nodeSelector": {"doctor": "nods"}}}, "error NoNodes", "labels doctor=nods"),
        ({"grid": {"nodeSelector": {"doctor": "later"}, "elastic": True, "capacity": {"cpu": 9}}}, "", ""),
        ({"pool": {"nodeSelector": {"disk": "ssd"}}}, "error NoNodeFits", "none has the labels disk=ssd"),
        ({"nodeSelector": {"disk": "ssd"}}, "error NoNodeFits", "node affinity of its pod template"),
        ({"requests": {"memory": "64Gi"}}, "error NoNodeFits", "room for one worker (64Gi memory)"),
        ({"requests": {"cpu": "5"}}, "warning WorkerExceedsReservation", "One worker takes 5 cpu"),
        ({"container": {"resources": {}}}, "warning NoRequests", "request no resources"),
        (claim("scrach"), "error ReferenceMissing", "/scrach"),
        (variable("secretKeyRef", "k"), "error ReferenceMissing", "no Secret"),
        (variable("configMapKeyRef", "k"), "error ReferenceMissing", "no ConfigMap"),
        (variable("secretKeyRef", "k", optional=True), "", ""),
        ({"container": {"envFrom": [{"secretRef": {"name": "db"}}]}}, "error ReferenceMissing", "/db"),
        ({"volumes": [{"name": "v", "secret": {"secretName": "tls"}}]}, "error ReferenceMissing", "/tls"),
        ({"imagePullSecrets": [{"name": "registry"}]}, "warning PullSecretMissing", "/registry"),
        ({"serviceAccountName": "nobody"}, "error PodRefused", 'serviceaccount "nobody" not found'),
        ({"priorityClassName": "hihg"}, "error PodRefused", "no PriorityClass with name hihg"),
        ({"gated": False}, "warning GateMissing", "sublet.dev/admission"),
        ({"grid": {"balance": {"highThresholds": {"cpu": 70}}}}, "warning NoMetrics", "metrics-server"),
    ],
)
def test_a_mistake_in_the_policy_or_the_template_is_named_and_nothing_else(team, mistake, kinds, phrase):
    team.set_up(**mistake)
    team.expect(kinds, phrase)


def test_a_released_deployment_is_named_with_the_way_to_hand_it_over_again(team):
    team.set_up()
    sublet("release", f"--kubeconfig={team.plane.kubeconfig}", f"{team.namespace}/work")
    team.expect("warning Released", "sublet.dev/released-")


def test_a_missing_key_is_named_and_no_value_is(team):
    secret = team.object("v1", "Secret", "db", stringData={"password": "hunter2"})
    team.set_up(secret, **variable("secretKeyRef", "pasword"))
    team.expect("error KeyMissing", 'no key "pasword". Did you mean "password"?')
    assert "hunter2" not in said(team.findings())


def test_an_unbound_claim_is_a_fault_unless_it_waits_for_its_first_pod(team):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    name = team.namespace
    team.set_up(
        team.object("v1", "PersistentVolumeClaim", "c", spec=spec | {"storageClassName": name}), **claim("c")
    )
    team.expect("error ClaimUnusable", f"there is no StorageClass {name}")
    lazy = {"provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer"}
    team.apply(team.object("storage.k8s.io/v1", "StorageClass", name, **lazy))
    team.expect("")


def test_pod_security_is_quoted(team):
    team.set_up()
    team.plane.kubectl("label", "namespace", team.namespace, "pod-security.kubernetes.io/enforce=restricted")
    team.expect("error PodRefused", 'violates PodSecurity "restricted:latest"')


def test_an_admission_policy_that_refuses_gated_pods_is_quoted(team):
    version, name = "admissionregistration.k8s.io/v1", team.namespace
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    only_here = {"matchLabels": {"kubernetes.io/metadata.name": name}}
    spec = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only_here},
        "validations": [{"expression": "!has(object.spec.schedulingGates)", "message": "No gates here"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    team.set_up(
        team.object(version, "ValidatingAdmissionPolicy", name, spec=spec),
        team.object(version, "ValidatingAdmissionPolicyBinding", name, spec=binding),
        gated=False,
    )
    team.expect("error PodRefused, warning GateMissing", "No gates here")


def test_a_workers_size_is_the_one_that_admission_gives_it(team):
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "9"}}]}
    team.set_up(team.object("v1", "LimitRange", "l", spec=limits), container={"resources": {}})
    team.expect("error NoNodeFits, warning WorkerExceedsReservation", "one worker (9 cpu)")


def test_a_taint_a_cordon_and_other_pods_each_take_room_away(team):
    team.set_up()
    node = "/api/v1/nodes/doctor-0"
    with team.patched(
        node, {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}, {"spec": {"taints": None}}
    ):
        team.expect("error NoNodeFits", "do not tolerate")
    with team.patched(node, {"spec": {"unschedulable": True}}, {"spec": {"unschedulable": None}}):
        team.expect("error NoNodeFits, error Overbooked", "none is Ready and uncordoned")
    team.plane.create(manifests.pod(team.namespace, "other", requests={"cpu": "5"}, nodeSelector=NODES))
    team.expect("error Overbooked", "have 3 cpu beside the pods that are not workers")


@pytest.mark.parametrize(
    ("hard", "kinds", "phrase"),
    [
        ({"requests.cpu": "2"}, "error QuotaBelowReservation", "covers 4 workers of Pool work, but"),
        ({"pods": "3"}, "error QuotaBelowReservation", "has room for 3: its pods allows 3 pods"),
        ({"cpu": "4"}, "", ""),
        ({"limits.memory": "8Gi"}, "error PodRefused", "must specify limits.memory"),
    ],
)
def test_a_quota_is_compared_with_the_reservation(team, hard, kinds, phrase):
    team.set_up()
    team.quota(**hard)
    team.expect(kinds, phrase)


def test_a_quota_that_the_workers_fill_is_sound_but_one_that_others_use_is_not(team):
    team.quota(cpu="4")
    team.set_up(replicas=4)
    quota = f"/api/v1/namespaces/{team.namespace}/resourcequotas/team"
    team.until(quota, lambda found: found["status"]["used"]["cpu"] == "4")
    team.expect("")
    team.set_up(replicas=0)
    team.until(quota, lambda found: found["status"]["used"]["cpu"] == "0")
    team.plane.create(manifests.pod(team.namespace, "other"))
    team.expect("error QuotaBelowReservation", "other pods use 1 cpu", "at least 5 cpu")


def test_a_rival_autoscaler_is_named(team):
    def aimed_at(name):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        spec = {"scaleTargetRef": target, "maxReplicas": 3}
        return team.object("autoscaling/v2", "HorizontalPodAutoscaler", f"for-{name}", spec=spec)

    team.set_up(aimed_at("work"), aimed_at("web"))
    team.expect("error RivalAutoscaler", "delete -n", "horizontalpodautoscaler for-work")


@pytest.mark.parametrize(
    ("budgets", "kinds"),
    [([0], "warning BudgetBlocksEviction"), ([1], ""), ([1, 2], "error BudgetsOverlap")],
)
def test_budgets_that_stop_evictions_are_named(team, budgets, kinds):
    made = [manifests.disruption_budget(team.namespace, f"b{most}", "work", most) for most in budgets]
    team.set_up(*made, manifests.disruption_budget(team.namespace, "other", "web"))
    team.expect(kinds)


def test_min_available_is_compared_with_the_number_of_workers(team):
    spec = {"minAvailable": 2, "selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}
    team.set_up(team.object("policy/v1", "PodDisruptionBudget", "b", spec=spec), replicas=2)
    team.expect("warning BudgetBlocksEviction")
    team.set_up(replicas=3)
    team.expect("")


@pytest.mark.parametrize("fault", ["bad image", "crash"])
def test_a_worker_that_cannot_start_is_quoted(team, fault):
    team.set_up(replicas=1, gated=False, fault=fault, nodeSelector=NODES)
    team.expect("error PodsFailing, warning GateMissing", "1 pod that cannot run", "BackOff")


def test_of_two_tenants_that_overbook_a_grid_the_one_that_sublet_did_not_accept_is_blamed(team):
    team.set_up(document("Tenant", "0-new", reserved={"cpu": 3}), grid={"capacity": {"cpu": 6}})
    write_conditions(team, "grids/main")
    write_conditions(team, "tenants/a")
    team.expect("error Invalid", "Tenant 0-new: spec.reserved.cpu: brings the reservations to 7")


def write_conditions(team, path, *false):
    common = {"lastTransitionTime": "2030-01-01T00:00:00Z", "observedGeneration": 1}
    conditions = [common | {"type": "Accepted", "status": "True", "reason": "Valid", "message": ""}]
    conditions += [
        common | {"type": kind, "status": "False", "reason": reason, "message": message}
        for kind, reason, message in false
    ]
    team.plane.admin.request(
        "PATCH", f"/apis/sublet.dev/v1alpha1/{path}/status", {"status": {"conditions": conditions}}
    )


def test_a_false_condition_is_quoted_unless_it_is_ordinary(team):
    team.set_up()
    false = (
        ("Satisfied", "ShareReached", "It has its share."),
        ("SoleOwner", "ReplicasReset", "Reset \x1b[2J"),
    )
    write_conditions(team, f"namespaces/{team.namespace}/pools/work", *false)
    team.expect("warning ConditionFalse", "SoleOwner is False (ReplicasReset)")
    assert "Reset \\x1b[2J" in sublet("doctor", f"--kubeconfig={team.plane.kubeconfig}").stdout


def test_a_crd_that_helm_did_not_upgrade_is_named_with_what_it_lacks(team):
    team.set_up()
    path = f"{CRDS}/grids.sublet.dev"
    current, older = (team.plane.admin.request("GET", path)["spec"]["versions"] for _ in range(2))
    del older[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["killAfter"]
    with team.patched(path, {"spec": {"versions": older}}, {"spec": {"versions": current}}):
        team.expect("error CrdOutdated", "lacks spec.killAfter")


def test_a_missing_crd_is_named(team):
    team.set_up()
    crd = f"--filename={CHART / 'crds/headrooms.yaml'}"
    team.plane.kubectl("delete", crd)
    try:
        team.expect("error CrdMissing", "headrooms.sublet.dev")
    finally:
        team.plane.kubectl("apply", crd)
        team.plane.kubectl("wait", "--for=condition=Established", crd)


def test_missing_permissions_are_listed_for_the_namespace_of_the_pool(team):
    team.set_up()
    path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/sublet-workers"
    with team.patched(
        path, {"subjects": []}, {"subjects": team.plane.admin.request("GET", path)["subjects"]}
    ):
        team.expect("error PermissionMissing", "create pods/eviction", f"Add {team.namespace} to the chart's")


def test_sublets_own_deployment_is_checked(team):
    team.set_up()
    with team.patched(OWN_DEPLOYMENT, {"spec": {"replicas": 0}}, {"spec": {"replicas": 2}}):
        team.expect("error ScaledToZero")
    team.expect("")
    nowhere, back = (
        {"spec": {"template": {"spec": {"nodeSelector": {"no": each}}}}} for each in ("node", None)
    )
    with team.patched(OWN_DEPLOYMENT, nowhere, back):
        team.expect("warning NotReady", "didn't match Pod's node affinity/selector")
    team.expect("")


def test_what_the_user_may_not_read_is_skipped_and_never_taken_for_missing(team):
    team.set_up(**variable("secretKeyRef", "k"))
    limited = f"--kubeconfig={team.plane.kubeconfig_for('sublet', 'sublet')}"
    found = [each for each in doctor(limited) if each.reason not in ALWAYS]
    assert set(kinds_of(found)) == {"skipped Refused"}
    assert "get Secret objects" in said(found)
    assert "try a pod in a dry run" in said(found)
    sublet("doctor", limited, "--strict", status=1)

    nobody = doctor(f"--kubeconfig={team.plane.kubeconfig_for(team.namespace, 'default')}")
    assert kinds_of(nobody) == ["error Refused", "skipped NotNamed"]


def test_a_policy_file_is_checked_against_the_cluster_before_it_is_applied(team, tmp_path):
    team.apply(manifests.pod_template(team.namespace, "job", restartPolicy="Never", **claim("data")))
    policy = [
        document("Grid", "main", nodeSelector=NODES),
        document("Tenant", "a", queue="sublet"),
        document("Pool", "jobs", team.namespace, tenant="a", templateRef={"name": "job"}),
    ]
    (file := tmp_path / "policy.yaml").write_text("\n---\n".join(map(json.dumps, policy)))
    assert kinds_of(team.findings(f"--policy={file}")) == ["error ReferenceMissing"]
    assert kinds_of(team.findings()) == ["warning NoPolicy"]


def test_it_changes_nothing(team):
    team.set_up(gated=False)
    team.quota(pods="9")
    team.until(
        f"/apis/apps/v1/namespaces/{team.namespace}/deployments/work", lambda d: d["status"].get("conditions")
    )

    def everything():
        kinds = "sublet,pods,resourcequotas,deployments"
        items = json.loads(team.plane.kubectl("get", kinds, "-n", team.namespace, "-ojson"))["items"]
        return [(each["metadata"]["uid"], each["spec"], each.get("status", {}).get("used")) for each in items]

    before = everything()
    assert kinds_of(team.findings()) == ["warning GateMissing"]
    assert everything() == before


def test_a_token_that_is_refused_is_one_error(plane, tmp_path):
    found = doctor(f"--kubeconfig={plane.admin.write_kubeconfig(tmp_path / 'kubeconfig', 'expired')}")
    assert kinds_of(found) == ["error Unreachable", "skipped NotNamed"]
    assert "Kubernetes answered 401" in said(found)
