"""The API server and the offline commands must agree on what a policy is."""

import json
import re

import pytest
import yaml
from pydantic import ValidationError

from loadtest.stack.documents import document
from loadtest.stack.kubernetes.admin import RefusalError
from loadtest.stack.kubernetes.helm import CHART
from schemas.generate.crds import crd_files
from sublet.api.policy import Grid, Headroom, Pool, Tenant
from tests.api.policy.source_cases import RIGHT, WRONG, WRONG_FOR_JOBS

MODELS = {"Grid": Grid, "Tenant": Tenant, "Pool": Pool, "Headroom": Headroom}
ROOT = CHART.parents[1]
SHARED = "tenant: a, targetRef: {name: w}"
JOBS = "tenant: a, templateRef: {name: w}"


def manifest(kind, spec):
    return document(kind, "trial", "default" if kind == "Pool" else None, **yaml.safe_load(f"{{{spec}}}"))


def stored(plane, manifest):
    scope = "/namespaces/default" if manifest["kind"] == "Pool" else ""
    path = f"/apis/sublet.dev/v1alpha1{scope}/{manifest['kind'].lower()}s?dryRun=All&fieldValidation=Strict"
    return plane.admin.request("POST", path, manifest)


def test_the_crds_are_up_to_date():
    files = {path.name: path.read_text(encoding="utf-8") for path in (CHART / "crds").iterdir()}
    assert files == crd_files(), "Run make schemas."


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("Grid", ""),
        ("Grid", "capacity: {cpu: 0.5, memory: 4Gi, nvidia.com/gpu: '2'}, grace: 90, killAfter: 1.5"),
        ("Grid", "capacity: {cpu: 500m, memory: 1e9}, grace: 1h30m, killAfter: 0, elastic: true"),
        ("Grid", "elastic: false, nodeSelector: {pool: big}"),
        ("Tenant", "reserved: {cpu: 0}, cores: 400, weight: 0.5, queue: sublet, namespaces: []"),
        ("Tenant", "schedule: [{cron: '0 8 * * 1-5', duration: 10h, reserved: {cpu: 2.5}}]"),
        ("Grid", "flavors: [{name: a, nodeSelector: {gpu: a}}, {name: b}], capacity: {nvidia.com/gpu@a: 2}"),
        ("Tenant", "parent: other, reserved: {nvidia.com/gpu@a: 2}"),
        ("Tenant", "schedule: [{from: '2027-03-01', until: '2027-03-08T00:00:00Z', reserved: {}}]"),
        (
            "Headroom",
            "schedule: [{from: '2027-03-01T09:00+05:00', until: '2027-03-01T08:00+01:00', nodes: 2}]",
        ),
        ("Pool", f"{SHARED}, flavors: [a, b]"),
        ("Pool", f"{SHARED}, schedule: [{{from: '2027-03-01', until: '2027-03-02', maxReplicas: 0}}]"),
        ("Pool", f"{SHARED}, minReplicas: 2, maxReplicas: 2, priority: -1, worker: {{concurrency: 4}}"),
        ("Pool", f"{JOBS}, minReplicas: 0, worker: {{requests: {{memory: 64Gi}}, concurrency: 1}}"),
        *(("Pool", f"{SHARED}, {spec}") for spec in RIGHT),
    ],
)
def test_what_is_valid_offline_is_stored_to_the_letter(plane, kind, spec):
    written = manifest(kind, spec)
    assert MODELS[kind].model_validate(written).name == "trial"
    assert stored(plane, written)["spec"] == written["spec"]


def test_a_tenant_cannot_be_its_own_parent(plane):
    with pytest.raises(RefusalError, match="its own parent"):
        stored(plane, manifest("Tenant", "parent: trial"))


def test_kubectl_takes_times_without_quotes(plane):
    text = (
        "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, metadata: {name: trial}, spec: {schedule: "
        "[{from: 2027-03-01, until: 2027-03-08T00:00:00+01:00, timeZone: Europe/Paris, reserved: {}}]}}"
    )
    answer = plane.kubectl(
        "create", "--dry-run=server", "--output=json", "--filename=-", stdin=f"---\n{text}"
    )
    opens, closes = Tenant.model_validate_json(answer).spec.schedule[0].dates
    assert closes - opens == 7 * 86400


def test_a_null_means_the_default_as_it_does_offline(plane):
    written = manifest("Tenant", "grace: null, cores: null, namespaces: null")
    assert Tenant.model_validate(stored(plane, written)).spec == Tenant.model_validate(written).spec


@pytest.mark.parametrize(
    ("kind", "spec", "blamed"),
    [
        *(
            ("Grid", f"capacity: {{cpu: {amount}}}", "spec.capacity.cpu")
            for amount in ("-1", "-0.5", "lots", "''", "true", "[1]", "{a: 1}")
        ),
        ("Grid", "grace: soon", "spec.grace"),
        ("Grid", "elastic: true", "spec.capacity"),
        ("Grid", "capcity: {cpu: 1}", "spec.capcity"),
        ("Tenant", "cores: 1.5", "spec.cores"),
        ("Tenant", "weight: 0", "spec.weight"),
        ("Tenant", "queue: mine", "spec.queue"),
        ("Tenant", "schedule: [{cron: '0 8 * * *', reserved: {}}]", "duration"),
        ("Tenant", "schedule: [{from: '2027-03-01', reserved: {}}]", "or from and until"),
        (
            "Tenant",
            "schedule: [{from: '2027-03-01', until: '2027-03-02', duration: 1h, reserved: {}}]",
            "schedule",
        ),
        ("Headroom", "schedule: [{from: '2027-03-08', until: '2027-03-01', nodes: 1}]", "not after from"),
        ("Grid", "flavors: [{name: a, nodeSelector: {x: b}}, {name: a}]", "a flavor twice"),
        ("Pool", f"{SHARED}, flavors: [a, a]", "a flavor twice"),
        ("Pool", "tenant: a", "exactly one of targetRef, templateRef and selector"),
        ("Pool", "tenant: a, selector: null", "selector: {} selects all pods"),
        ("Pool", f"{SHARED}, templateRef: {{name: w}}", "exactly one of targetRef, templateRef and selector"),
        ("Pool", f"{SHARED}, minReplicas: 3, maxReplicas: 2", "minReplicas is above"),
        ("Pool", f"{SHARED}, worker: {{concurrency: 0}}", "spec.worker.concurrency"),
        ("Pool", f"{JOBS}, minReplicas: 1", "do not apply"),
        ("Pool", f"{JOBS}, worker: {{concurrency: 2}}", "do not apply"),
        ("Pool", "tenant: a, targetRef: {name: w, kind: StatefulSet}", "spec.targetRef.kind"),
        ("Pool", "tenant: a, targetRef: {name: w, namespace: other}", "spec.targetRef.namespace"),
        ("Pool", "tenant: a, targetRef: {name: other/w}", "spec.targetRef.name"),
        *(("Pool", f"{SHARED}, {spec}", f"{re.escape(field)}.*{text}") for spec, field, text in WRONG),
        *(("Pool", f"{JOBS}, {spec}", "not apply") for spec in WRONG_FOR_JOBS),
    ],
)
def test_what_is_invalid_offline_is_refused_by_name(plane, kind, spec, blamed):
    with pytest.raises(ValidationError):
        MODELS[kind].model_validate(manifest(kind, spec))
    with pytest.raises(RefusalError, match=blamed):
        stored(plane, manifest(kind, spec))


@pytest.mark.parametrize(
    "path",
    [
        "schemas/examples/policy.yaml",
        "k8s/examples/laptop.yaml",
        "k8s/examples/two-tier/policy.yaml",
        "k8s/examples/keda/policy.yaml",
    ],
)
def test_the_examples_apply(plane, path):
    for each in yaml.safe_load_all((ROOT / path).read_text()):
        each["metadata"].pop("namespace", None)
        assert stored(plane, each).get("spec") == each.get("spec")


@pytest.mark.parametrize("cloud", ["gke", "gke-autopilot", "aks", "eks", "karpenter"])
def test_each_clouds_headroom_is_valid_offline_and_stored_to_the_letter(plane, cloud):
    written = yaml.safe_load((ROOT / f"k8s/examples/headroom/{cloud}.yaml").read_text())
    assert Headroom.model_validate(written).name == "notebooks"
    assert stored(plane, written)["spec"] == written["spec"]


def test_a_tenant_with_no_spec_can_be_scaled_and_is_listed_under_sublet(plane):
    bare = {key: value for key, value in document("Tenant", "bare").items() if key != "spec"}
    plane.kubectl("apply", "--filename=-", stdin=json.dumps(bare))
    plane.kubectl("scale", "tenant", "bare", "--replicas=400")

    (listed,) = json.loads(plane.kubectl("get", "sublet", "--output=json"))["items"]
    assert Tenant.model_validate(listed).spec.outside_windows == {"cpu": 400}
