"""The checks of what the local stack cannot show: other versions, other controllers and several brokers."""

import pytest
import yaml

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.kubernetes.helm import CHART, helm
from sublet.adapters.bus.kafka.metadata import Durability
from sublet.api.policy import Policy
from sublet.cli.doctor.checks.conflicts import check_autoscalers
from sublet.cli.doctor.checks.installation import check_installation
from sublet.cli.doctor.checks.permissions import needed_by
from sublet.cli.doctor.checks.platform import OLDEST_KUBERNETES, check_add_ons, check_version
from sublet.cli.doctor.checks.quotas import check_quotas
from sublet.cli.doctor.checks.topics import KafkaSnapshot, check_durability
from sublet.cli.doctor.checks.workloads import check_workloads
from sublet.cli.doctor.snapshot import ClusterSnapshot, PoolWorkload, RbacRule
from sublet.controllers.framework.cluster import Failure, Pod
from sublet.runtime.topics import Topics
from tests.cli.doctor.running import kinds_of, text_of


def snapshot_with(*namespaces, pods=(), **lists):
    """Tenant `a` reserves 4 cores, and has a pool of one-core workers in each namespace."""
    pools = [document("Pool", each, each, tenant="a", targetRef={"name": "work"}) for each in namespaces]
    tenants = [document("Tenant", "a", reserved={"cpu": 4})]
    policy = Policy(grids=[document("Grid", "main")], tenants=tenants, pools=pools)
    snapshot = ClusterSnapshot(0, {}, lists, policy=policy)
    for pool in policy.pools:
        deployment = manifests.deployment(pool.metadata.namespace, "work")
        snapshot.workloads[pool.key] = PoolWorkload(pool, deployment, list(pods))
    return snapshot


def named(name, namespace="x", owner=None, **spec):
    owners = [{"kind": owner, "controller": True}] if owner else []
    return {"metadata": {"namespace": namespace, "name": name, "ownerReferences": owners}, "spec": spec}


@pytest.mark.parametrize(
    ("version", "is_old"), [("v1.29.8-eks-a737599", True), ("v1.9.0", True), ("v1.30.0+k3s1", False)]
)
def test_an_old_kubernetes_is_an_error(version, is_old):
    assert (
        kinds_of(check_version(ClusterSnapshot(0, {"gitVersion": version})))
        == ["error KubernetesTooOld"] * is_old
    )


def test_the_oldest_kubernetes_is_the_charts():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["kubeVersion"] == ">={}.{}.0-0".format(
        *OLDEST_KUBERNETES
    )


def test_a_headroom_needs_the_priority_class():
    snapshot = ClusterSnapshot(
        0, {}, {"PriorityClass": []}, policy=Policy(headrooms=[document("Headroom", "h")])
    )
    assert kinds_of(check_add_ons(snapshot)) == ["error PriorityClassMissing"]
    snapshot.lists["PriorityClass"].append(manifests.placeholder_class())
    assert kinds_of(check_add_ons(snapshot)) == []


def test_a_scaled_object_is_blamed_and_not_the_hpa_that_keda_made_for_it():
    target = {"kind": "Deployment", "name": "work"}
    snapshot = snapshot_with(
        "x",
        ScaledObject=[named("queue", scaleTargetRef={"name": "work"})],
        HorizontalPodAutoscaler=[named("keda-hpa-queue", owner="ScaledObject", scaleTargetRef=target)],
        VerticalPodAutoscaler=[
            named("evicts", targetRef=target),
            named("advises", targetRef=target, updatePolicy={"updateMode": "Off"}),
        ],
    )
    keda, vertical = check_autoscalers(snapshot)
    assert (keda.severity, keda.fix) == ("error", "Run `kubectl delete -n x scaledobject queue`.")
    assert (vertical.severity, vertical.message.split()[1]) == ("warning", "evicts")


@pytest.mark.parametrize(("cores", "findings"), [("2", 0), ("1", 2)])
def test_pools_in_two_namespaces_can_share_a_reservation(cores, findings):
    quotas = [named("q", "x", hard={"cpu": "2"}), named("q", "y", hard={"cpu": cores})]
    assert len(list(check_quotas(snapshot_with("x", "y", ResourceQuota=quotas)))) == findings


def test_a_failing_worker_is_an_error_unless_another_is_ready():
    failing = Pod("x", "w", "w", {"cpu": 1000}, failure=Failure("ImagePullBackOff", "no such image"))
    [finding] = check_workloads(snapshot_with("x", pods=[failing]))
    assert finding.severity == "error" and "w has ImagePullBackOff: no such image." in finding.message
    pods = [failing, Pod("x", "r", "r", {"cpu": 1000}, ready=True)]
    assert kinds_of(check_workloads(snapshot_with("x", pods=pods))) == ["warning PodsFailing"]


def test_admission_that_removes_the_gate_is_an_error():
    snapshot = snapshot_with("x")
    snapshot.workloads["a/x"].admitted = manifests.template("work", gated=False)["spec"]
    assert kinds_of(check_workloads(snapshot)) == ["error GateRemoved"]


@pytest.mark.parametrize(
    ("replicas", "in_sync", "min_in_sync", "unclean", "kinds"),
    [
        (3, 3, 2, False, []),
        (3, 2, 2, False, ["warning UnderReplicated"]),
        (3, 1, 2, False, ["error TooFewInSync"]),
        (3, 3, 1, False, ["warning WritesNotReplicated"]),
        (2, 2, 2, False, ["warning NoSpareReplica"]),
        (3, 3, 2, True, ["warning UncleanElection"]),
        (1, 1, 2, True, ["warning NotReplicated"]),
    ],
)
def test_replication_is_reported_once_for_all_topics(replicas, in_sync, min_in_sync, unclean, kinds):
    topics = dict.fromkeys("abcde", Durability(replicas, in_sync, min_in_sync, unclean, 1_000_012))
    assert kinds_of(check_durability(KafkaSnapshot(Topics(), {}, topics))) == kinds


@pytest.fixture
def render(tmp_path):
    def render(release="sublet", **values):
        options = ("--namespace=sublet", "--kube-version=1.34.0")
        values = {"kafka": {"servers": "broker.invalid:9092"}} | values
        text = helm(tmp_path / "none", "template", release, CHART, *options, values=values)
        return [each for each in yaml.safe_load_all(text) if each]

    return render


def deployments(objects):
    """As if all their pods were Ready."""
    found = [each for each in objects if each["kind"] == "Deployment"]
    return [each | {"status": {"readyReplicas": each["spec"]["replicas"]}} for each in found]


@pytest.mark.real
@pytest.mark.parametrize("values", [{}, {"layout": "split"}, {"dryRun": True}], ids=str)
def test_the_permissions_that_it_asks_about_are_those_that_the_chart_grants(render, values):
    """If this fails after a change to the chart's roles, change `doctor/checks/permissions.py` too."""
    objects = render(rbac={"workerNamespaces": ["x"]}, **values)
    roles = {(e["metadata"].get("namespace", ""), e["metadata"]["name"]): e for e in objects if "rules" in e}
    snapshot = snapshot_with("x", Deployment=deployments(objects))
    assert snapshot.components
    for component in snapshot.components:
        granted = {
            RbacRule(verb, ".".join(filter(None, (resource, group))) + slash + subresource, namespace, name)
            for binding in objects
            if component.account in (subject["name"] for subject in binding.get("subjects", ()))
            for namespace in [binding["metadata"].get("namespace", "")]
            for rule in roles[namespace, binding["roleRef"]["name"]]["rules"]
            for verb in rule["verbs"]
            for group in rule["apiGroups"]
            for resource, slash, subresource in (each.partition("/") for each in rule["resources"])
            for name in rule.get("resourceNames", [""])
        }
        assert set(needed_by(component, snapshot.policy)) == granted
        assert "secrets" not in {rule.resource for rule in granted}


@pytest.mark.real
def test_installations_that_cannot_keep_the_promise_are_named(render):
    def kinds(*objects):
        return kinds_of(check_installation(snapshot_with(Deployment=deployments(objects))))

    split = render(layout="split")
    assert kinds(*split) == []
    assert kinds(*(each for each in split if each["metadata"]["name"] != "sublet-scaler")) == [
        "error ServiceMissing"
    ]
    assert kinds(*split, *render("second")) == ["error SeveralInstallations"]
    assert kinds(*render(dryRun=True)) == ["warning DryRun"]
    assert kinds(*render(bus="memory")) == ["warning NoKafka"]
    assert kinds(*render(bus="memory", gateway={"inProcess": True})) == [
        "warning GatewaySharesAccount",
        "warning NoKafka",
    ]
    assert kinds(*render(gateway={"allowPlainHttp": True})) == ["warning PlainHttp"]
    assert kinds(*(each for each in render() if each["metadata"]["name"] != "sublet-webhook")) == [
        "error ServiceMissing"
    ]
    assert kinds(*render(replicas=1)) == ["warning NoStandby"]
    assert kinds() == ["warning NotInstalled"]


@pytest.mark.real
def test_a_crashing_sublet_is_quoted_by_its_last_log_line(render):
    [deployment] = deployments(render(dryRun=True))
    container = {
        "state": {
            "waiting": {"reason": "CrashLoopBackOff", "message": "back-off 40s restarting failed container"}
        },
        "lastState": {
            "terminated": {"message": "Starting.\nCould not connect to broker: there is no such host\n"}
        },
    }
    metadata = deployment["spec"]["template"]["metadata"] | {"namespace": "sublet"}
    snapshot = snapshot_with(Deployment=[deployment | {"status": {}}])
    snapshot.own_pods = [{"metadata": metadata, "status": {"containerStatuses": [container]}}]
    found = list(check_installation(snapshot))
    assert kinds_of(found) == ["error NotReady", "warning DryRun"]
    assert "CrashLoopBackOff: Could not connect to broker: there is no such host." in text_of(found)
