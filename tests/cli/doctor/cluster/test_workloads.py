"""Mistakes in a pool's pod template, and in the objects that it names."""

import pytest

from tests.cli.doctor.cluster.team import NODES, claim, variable
from tests.cli.doctor.running import text_of
from tests.command import sublet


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
    assert "hunter2" not in text_of(team.findings())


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


@pytest.mark.parametrize("fault", ["bad image", "crash"])
def test_a_worker_that_cannot_start_is_quoted(team, fault):
    team.set_up(replicas=1, gated=False, fault=fault, nodeSelector=NODES)
    team.expect("error PodsFailing, warning GateMissing", "1 pod that cannot run", "BackOff")
