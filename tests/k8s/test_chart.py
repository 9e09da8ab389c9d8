"""What the chart renders. `tests/real/test_kubectl.py` installs it."""

import subprocess
import sys

import pytest
import yaml

from loadtest.stack import manifests
from loadtest.stack.admin import RefusalError
from loadtest.stack.helm import CHART, helm
from sublet.cli.run import SERVICE_NAMES, run
from sublet.cluster.constraints import FULL
from tests.namespaces import UNSHARE, needs_namespaces

# They need no server, but Helm is installed as the servers are.
pytestmark = pytest.mark.real

KAFKA = {"servers": "broker:9092"}
SECURED = KAFKA | {
    "tls": {"caSecret": "ca", "clientSecret": "client"},
    "sasl": {
        "mechanism": "oauthbearer",
        "username": "007",
        "passwordSecret": "password",
        "tokenSecret": "token",
        "oauthUrl": "https://login.invalid/token",
        "oauthScope": "kafka",
    },
}
CALL_BOTH_FAMILIES = """
import fcntl, socket, struct, sys
from sublet.cli.listening import address, bind

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
listener = bind(where := address(sys.argv[1]))
for host in ("127.0.0.1", "::1"):
    with socket.create_connection((host, where.port)):
        print(listener.accept()[1][0])
"""


@pytest.fixture
def render(tmp_path):
    def render(**values):
        options = ("--namespace=sublet", "--kube-version=1.34.0")
        text = helm(
            tmp_path / "none", "template", "sublet", CHART, *options, values={"kafka": KAFKA} | values
        )
        return [each for each in yaml.safe_load_all(text) if each]

    return render


def of_kind(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def pods(objects):
    return {name: each["spec"]["template"] for name, each in of_kind(objects, "Deployment").items()}


def variables(pod):
    return {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}


def rights(objects, account):
    """As (namespace, verb, resource), with no namespace for the whole cluster."""
    roles = {(e["metadata"].get("namespace"), e["metadata"]["name"]): e for e in objects if "rules" in e}
    return {
        (namespace, verb, resource)
        for binding in objects
        if account in (subject["name"] for subject in binding.get("subjects", ()))
        for namespace in [binding["metadata"].get("namespace")]
        for rule in roles[namespace, binding["roleRef"]["name"]]["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }


def test_the_chart_passes_helms_own_checks(tmp_path):
    assert "0 chart(s) failed" in helm(tmp_path / "none", "lint", "--strict", CHART, values={"kafka": KAFKA})


def test_by_default_one_deployment_runs_everything_with_a_standby_and_a_budget(render):
    objects = render()
    ((name, deployment),) = of_kind(objects, "Deployment").items()
    assert (name, deployment["spec"]["replicas"]) == ("sublet", 2)
    assert pods(objects)[name]["spec"]["containers"][0]["args"] == ["run"]
    assert of_kind(objects, "PodDisruptionBudget")[name]["spec"]["selector"] == deployment["spec"]["selector"]


def test_split_runs_each_service_apart_with_its_own_replicas(render):
    objects = render(layout="split", services={"gateway": {"replicas": 4}, "scaler": {"replicas": 1}})
    named = {pod["spec"]["containers"][0]["args"][1] for pod in pods(objects).values()}
    assert named | {"intake"} == set(SERVICE_NAMES)
    assert of_kind(objects, "Deployment")["sublet-gateway"]["spec"]["replicas"] == 4
    assert pods(objects).keys() - of_kind(objects, "PodDisruptionBudget").keys() == {"sublet-scaler"}


@pytest.mark.parametrize(("layout", "behind"), [("single", "sublet"), ("split", "sublet-gateway")])
def test_the_gateway_is_where_the_example_expects_it(render, layout, behind):
    objects = render(layout=layout, podLabels={"team": "platform"})
    service = of_kind(objects, "Service")["sublet-gateway"]["spec"]
    wanted = service["selector"].items()
    assert [name for name, pod in pods(objects).items() if wanted <= pod["metadata"]["labels"].items()] == [
        behind
    ]
    assert service["ports"] == [{"name": "gateway", "port": 8470, "targetPort": "gateway"}]
    assert {"name": "gateway", "containerPort": 8470} in pods(objects)[behind]["spec"]["containers"][0][
        "ports"
    ]


def test_each_service_has_only_the_rights_of_its_job(render):
    objects = render(layout="split")
    for service in ("ledger", "reserver", "balancer", "warmer", "scaler", "preemptor"):
        name = f"sublet-{service}"
        assert rights(objects, name) == set()
        assert pods(objects)[name]["spec"]["automountServiceAccountToken"] is False
    assert {verb for _, verb, _ in rights(objects, "sublet-observer")} == {"list", "watch"}
    assert rights(objects, "sublet-gateway") == {(None, "create", "tokenreviews")}
    assert (None, "create", "pods/eviction") in rights(objects, "sublet-actuator")
    # A worker whose disruption budget keeps another tenant's room is deleted. No pod is ever created.
    assert (None, "delete", "pods") in rights(objects, "sublet-actuator")
    assert (None, "create", "pods") not in rights(objects, "sublet-actuator")


def test_outside_the_worker_namespaces_the_actuator_can_only_report_lock_nodes_and_keep_placeholders(render):
    granted = rights(render(layout="split", rbac={"workerNamespaces": ["team-a"]}), "sublet-actuator")
    assert {each for each in granted if each[0] != "team-a"} == {
        *((None, "patch", f"{kind}/status") for kind in ("grids", "tenants", "pools", "headrooms")),
        *(("sublet", verb, "deployments") for verb in ("create", "update", "delete")),
        ("sublet", "create", "pods/eviction"),
        (None, "get", "priorityclasses"),
        (None, "create", "events"),
        (None, "get", "nodes"),
        (None, "patch", "nodes"),
    }


def test_moving_pods_of_other_namespaces_is_a_right_of_its_own(render):
    narrow, wide = (
        rights(render(rbac={"workerNamespaces": ["team-a"], "moveAnyPod": anywhere}), "sublet")
        for anywhere in (False, True)
    )
    assert wide - narrow == {(None, "get", "pods"), (None, "create", "pods/eviction")}


def test_the_priority_class_is_the_one_that_placeholders_need(render):
    (rendered,) = of_kind(render(), "PriorityClass").values()
    del rendered["description"], rendered["metadata"]["labels"]
    assert rendered == manifests.placeholder_class()


def test_two_pods_never_run_on_the_memory_bus(render):
    spec = of_kind(render(bus="memory", replicas=3, kafka={}), "Deployment")["sublet"]["spec"]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})


def test_a_dry_run_is_one_pod_that_may_only_read(render):
    objects = render(dryRun=True)
    assert variables(pods(objects)["sublet"])["SUBLET_DRY_RUN"] == "true"
    assert of_kind(objects, "Deployment")["sublet"]["spec"]["replicas"] == 1
    assert {verb for _, verb, _ in rights(objects, "sublet")} == {"list", "watch"}
    assert of_kind(objects, "Service") == {}


def test_every_variable_is_one_that_sublet_reads(render):
    given = variables(
        pods(render(kafka=SECURED, gateway={"tlsSecret": "door"}, placeholderImage="idle"))["sublet"]
    )
    assert (given["SUBLET_NAMESPACE"], given["SUBLET_PLACEHOLDER_IMAGE"]) == ("sublet", "idle")
    assert given.keys() - {option.envvar for option in run.params} == set()
    assert (given["SUBLET_KAFKA_TLS"], given["SUBLET_KAFKA_USERNAME"]) == ("true", "007")


def test_secrets_are_mounted_where_the_variables_point_and_only_where_needed(render):
    rendered = pods(render(layout="split", kafka=SECURED, gateway={"tlsSecret": "door"}))
    for name, files in (("sublet-gateway", 7), ("sublet-scaler", 5)):
        spec = rendered[name]["spec"]
        folders = {each["name"]: each["mountPath"] for each in spec["containers"][0]["volumeMounts"]}
        mounted = {f"{folders[v['name']]}/{i['path']}" for v in spec["volumes"] for i in v["secret"]["items"]}
        assert mounted == {value for value in variables(rendered[name]).values() if value.startswith("/")}
        assert len(mounted) == files


def test_the_keys_of_every_secret_can_be_set(render):
    tls = SECURED["tls"] | {"caKey": "root.pem", "clientCertKey": "user.crt", "clientKeyKey": "user.key"}
    sasl = SECURED["sasl"] | {"passwordKey": "007", "tokenKey": "jwt"}
    gateway = {"tlsSecret": "door", "tlsCertKey": "both.pem", "tlsKeyKey": "both.pem"}
    pod = pods(render(kafka=SECURED | {"tls": tls, "sasl": sasl}, gateway=gateway))["sublet"]

    secrets = [volume["secret"] for volume in pod["spec"]["volumes"]]
    assert {each["secretName"]: [item["key"] for item in each["items"]] for each in secrets} == {
        "ca": ["root.pem"],
        "client": ["user.crt", "user.key"],
        "password": ["007"],
        "token": ["jwt"],
        "door": ["both.pem"],
    }
    assert variables(pod)["SUBLET_KAFKA_KEY_FILE"] == "/etc/sublet/kafka-client/user.key"


def test_a_deleted_gateway_serves_until_proxies_have_dropped_it_and_then_has_time_to_drain(render):
    rendered = pods(render(layout="split", gateway={"preStopSeconds": 40}))
    hooks = {name: pod["spec"]["containers"][0].get("lifecycle") for name, pod in rendered.items()}
    assert {name: hook for name, hook in hooks.items() if hook} == {
        "sublet-gateway": {"preStop": {"sleep": {"seconds": 40}}}
    }
    assert rendered["sublet-gateway"]["spec"]["terminationGracePeriodSeconds"] == 70


@needs_namespaces
@pytest.mark.parametrize("variable", ["SUBLET_LISTEN", "SUBLET_HEALTH"])
def test_a_pod_listens_on_both_ip_families(render, variable):
    where = variables(pods(render())["sublet"])[variable]
    command = [*UNSHARE, "--net", sys.executable, "-c", CALL_BOTH_FAMILIES, where]
    assert subprocess.check_output(command, text=True).split() == ["::ffff:127.0.0.1", "::1"]


def test_sublet_can_start_on_a_node_that_it_has_tainted_as_full(render):
    tolerations = pods(render(tolerations=[{"key": "system"}]))["sublet"]["spec"]["tolerations"]
    assert tolerations == [{"key": "system"}, {"key": FULL, "operator": "Exists"}]


def test_no_pod_names_a_user_since_openshift_assigns_its_own(render):
    context = pods(render())["sublet"]["spec"]["securityContext"]
    assert context == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"kafka": {}}, "Set kafka.servers"),
        ({"bus": "memory", "layout": "split"}, "needs layout: single"),
        ({"dryRun": True, "layout": "split"}, "needs layout: single"),
        ({"kafka": KAFKA | {"tls": {"clientKeyKey": "../key"}}}, "clientKeyKey"),
        ({"replica": 2}, "replica"),
        ({"services": {"scalar": {}}}, "scalar"),
        ({"kafka": KAFKA | {"sasl": {"mechanism": "gssapi"}}}, "mechanism"),
    ],
)
def test_wrong_values_are_refused_by_name(render, values, complaint):
    with pytest.raises(RefusalError, match=complaint):
        render(**values)


def test_monitoring_selects_every_pod_and_carries_the_alerts_as_they_are(render):
    url = "http://collector.invalid:4318"
    monitoring = {"podMonitor": True, "alerts": True, "labels": {"release": "ours"}, "otlpEndpoint": url}
    objects = render(layout="split", logFormat="json", monitoring=monitoring)

    monitor, rule = (of_kind(objects, kind)["sublet"] for kind in ("PodMonitor", "PrometheusRule"))
    assert rule["spec"] == yaml.safe_load((CHART.parent / "monitoring/alerts.yaml").read_text())
    assert monitor["metadata"]["labels"]["release"] == rule["metadata"]["labels"]["release"] == "ours"
    for pod in pods(objects).values():
        assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert (
            monitor["spec"]["podMetricsEndpoints"][0]["port"]
            == pod["spec"]["containers"][0]["ports"][0]["name"]
        )
        assert variables(pod).items() >= {("OTEL_EXPORTER_OTLP_ENDPOINT", url), ("SUBLET_LOG_FORMAT", "json")}
    assert not {"PodMonitor", "PrometheusRule"} & {each["kind"] for each in render()}
