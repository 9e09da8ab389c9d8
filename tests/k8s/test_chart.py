"""What the chart renders. `tests/real/test_kubectl.py` installs it."""

import base64
import subprocess
import sys
from ipaddress import ip_address

import pytest
import yaml
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from loadtest.stack import manifests
from loadtest.stack.kubernetes.admin import RefusalError
from loadtest.stack.kubernetes.helm import CHART, helm
from sublet.adapters.cluster.kubernetes.names import SYSTEM_NAMESPACES
from sublet.cli.commands.run import SERVICE_NAMES, run
from sublet.controllers.framework.constraints import FULL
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
from sublet.cli.shared.listeners import address, bind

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


def services_of(objects):
    return {name: pod["spec"]["containers"][0]["args"][1:] for name, pod in pods(objects).items()}


def test_by_default_what_serves_http_is_apart_and_each_deployment_has_a_standby_and_a_budget(render):
    objects = render()
    services = services_of(objects)
    assert {*services.pop("sublet"), "intake", "failsafe"} == set(SERVICE_NAMES) - {"gateway"}
    assert services == {"sublet-gateway": ["gateway"], "sublet-webhook": ["webhook"]}
    for name, deployment in of_kind(objects, "Deployment").items():
        spec = deployment["spec"]
        assert (spec["replicas"], spec["template"]["spec"]["serviceAccountName"]) == (2, name)
        assert of_kind(objects, "PodDisruptionBudget")[name]["spec"]["selector"] == spec["selector"]


@pytest.mark.parametrize("layout", ["single", "split"])
def test_every_container_has_a_memory_limit_that_a_services_own_requests_do_not_remove(render, layout):
    objects = render(layout=layout, services={"gateway": {"resources": {"requests": {"cpu": 2}}}})
    resources = {
        name: container["resources"]
        for name, each in (of_kind(objects, "Deployment") | of_kind(objects, "Job")).items()
        for container in each["spec"]["template"]["spec"]["containers"]
    }
    assert "sublet-uninstall" in resources
    assert {each["limits"]["memory"] for each in resources.values()} == {"1Gi"}
    assert [name for name, each in resources.items() if each["requests"]["cpu"] == 2] == ["sublet-gateway"]


def test_split_runs_each_service_apart_with_its_own_replicas(render):
    objects = render(layout="split", services={"gateway": {"replicas": 4}, "scaler": {"replicas": 1}})
    named = {pod["spec"]["containers"][0]["args"][1] for pod in pods(objects).values()}
    assert named | {"intake"} == {*SERVICE_NAMES, "webhook"}
    assert of_kind(objects, "Deployment")["sublet-gateway"]["spec"]["replicas"] == 4
    assert pods(objects).keys() - of_kind(objects, "PodDisruptionBudget").keys() == {"sublet-scaler"}


@pytest.mark.parametrize(
    ("values", "behind"),
    [
        ({}, "sublet-gateway"),
        ({"layout": "split"}, "sublet-gateway"),
        ({"bus": "memory", "gateway": {"inProcess": True}}, "sublet"),
    ],
)
def test_the_gateway_is_where_the_example_expects_it(render, values, behind):
    objects = render(**values, podLabels={"team": "platform"})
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
    assert (None, "create", "pods/eviction") in rights(objects, "sublet-actuator")
    # A worker whose disruption budget keeps another tenant's room is deleted. No pod is ever created.
    assert (None, "delete", "pods") in rights(objects, "sublet-actuator")
    assert (None, "create", "pods") not in rights(objects, "sublet-actuator")


@pytest.mark.parametrize("layout", ["single", "split"])
def test_what_serves_http_can_write_nothing_but_the_gateways_ca(render, layout):
    objects = render(layout=layout)
    assert rights(objects, "sublet-gateway") == {
        (None, "create", "tokenreviews"),
        ("sublet", "patch", "configmaps"),
    }
    assert of_kind(objects, "Role")["sublet-publish-ca"]["rules"][0]["resourceNames"] == ["sublet-gateway-ca"]
    assert rights(objects, "sublet-webhook") == {
        *((None, "get", kind) for kind in ("deployments", "jobs")),
        *((None, verb, "namespaces") for verb in ("list", "watch")),
        *(("sublet", verb, "leases") for verb in ("list", "watch")),
    }


def test_outside_the_worker_namespaces_the_actuator_can_only_report_lock_nodes_and_keep_placeholders(render):
    granted = rights(render(layout="split", rbac={"workerNamespaces": ["team-a"]}), "sublet-actuator")
    assert {each for each in granted if each[0] != "team-a"} == {
        *((None, "patch", f"{kind}/status") for kind in ("grids", "tenants", "pools", "headrooms")),
        *(("sublet", verb, "deployments") for verb in ("create", "update", "delete")),
        ("sublet", "create", "pods/eviction"),
        (None, "get", "priorityclasses"),
        (None, "create", "events"),
        *((None, verb, "nodes") for verb in ("get", "list", "patch")),
        *((None, "list", kind) for kind in ("deployments", "namespaces", "grids", "tenants", "pools")),
        *(("sublet", verb, "leases") for verb in ("list", "create", "update", "patch", "delete")),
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


def test_the_memory_bus_has_no_gateway_since_it_would_have_the_actuators_rights(render):
    objects = render(bus="memory", kafka={})
    assert "gateway" not in services_of(objects)["sublet"]
    assert list(of_kind(objects, "Service")) == ["sublet-webhook"]


def test_a_dry_run_is_one_pod_that_may_only_read(render):
    objects = render(dryRun=True)
    assert variables(pods(objects)["sublet"])["SUBLET_DRY_RUN"] == "true"
    assert of_kind(objects, "Deployment")["sublet"]["spec"]["replicas"] == 1
    assert {verb for _, verb, _ in rights(objects, "sublet")} == {"list", "watch"}
    assert {each["kind"] for each in objects}.isdisjoint({"Service", "Job", "MutatingWebhookConfiguration"})


def test_the_ledger_is_told_its_containers_memory_limit(render):
    assert variables(pods(render())["sublet"])["SUBLET_MEMORY_LIMIT"] == "1Gi"
    raised = render(resources={"limits": {"memory": "4Gi"}})
    assert variables(pods(raised)["sublet"])["SUBLET_MEMORY_LIMIT"] == "4Gi"


def test_every_variable_is_one_that_sublet_reads(render):
    values = {"gateway": {"allowPlainHttp": True}, "extraSystemNamespaces": ["mesh"]}
    rendered = pods(render(kafka=SECURED, placeholderImage="idle", **values))
    given = {name: value for pod in rendered.values() for name, value in variables(pod).items()}
    assert (given["SUBLET_NAMESPACE"], given["SUBLET_PLACEHOLDER_IMAGE"]) == ("sublet", "idle")
    assert given.keys() - {option.envvar for option in run.params} == set()
    assert (given["SUBLET_KAFKA_TLS"], given["SUBLET_KAFKA_USERNAME"]) == ("true", "007")


def test_secrets_are_mounted_where_the_variables_point_and_only_where_needed(render):
    rendered = pods(render(layout="split", kafka=SECURED, gateway={"tlsSecret": "door"}))
    for name, files in (("sublet-gateway", 8), ("sublet-scaler", 5), ("sublet-webhook", 2)):
        spec = rendered[name]["spec"]
        folders = {each["name"]: each["mountPath"] for each in spec["containers"][0]["volumeMounts"]}
        mounted = {f"{folders[v['name']]}/{i['path']}" for v in spec["volumes"] for i in v["secret"]["items"]}
        assert mounted == {value for value in variables(rendered[name]).values() if value.startswith("/")}
        assert len(mounted) == files


def test_the_webhook_and_the_failsafe_get_no_login_to_kafka(render):
    rendered = pods(render(layout="split", kafka=SECURED | {"topicPrefix": "ours"}))
    for name in ("sublet-webhook", "sublet-failsafe"):
        assert [each for each in variables(rendered[name]) if "KAFKA" in each] == []
    assert variables(rendered["sublet-failsafe"])["SUBLET_TOPIC_PREFIX"] == "ours"


def test_the_keys_of_every_secret_can_be_set(render):
    tls = SECURED["tls"] | {"caKey": "root.pem", "clientCertKey": "user.crt", "clientKeyKey": "user.key"}
    sasl = SECURED["sasl"] | {"passwordKey": "007", "tokenKey": "jwt"}
    gateway = {"tlsSecret": "door", "tlsCertKey": "both.pem", "tlsKeyKey": "both.pem", "tlsCaKey": "both.pem"}
    pod = pods(render(kafka=SECURED | {"tls": tls, "sasl": sasl}, gateway=gateway))["sublet-gateway"]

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
        name: {"preStop": {"sleep": {"seconds": 40}}} for name in ("sublet-gateway", "sublet-webhook")
    }
    assert rendered["sublet-gateway"]["spec"]["terminationGracePeriodSeconds"] == 70


@needs_namespaces
@pytest.mark.parametrize("variable", ["SUBLET_LISTEN", "SUBLET_HEALTH"])
def test_a_pod_listens_on_both_ip_families(render, variable):
    where = variables(pods(render())["sublet-gateway"])[variable]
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
        ({"gateway": {"inProcess": True}}, "is for bus: memory"),
        ({"rbac": {"workerNamespaces": ["kube-system"]}}, "kube-system, which is a system namespace"),
        ({"extraSystemNamespaces": ['a" || true']}, "extraSystemNamespaces"),
        ({"replica": 2}, "replica"),
        ({"image": {"repository": "/sublet"}}, "repository"),
        ({"image": {"repository": "example.invalid:5000/sublet:1"}}, "repository"),
        ({"networkPolicy": {"gatewayFrom": [{"namespaceSelector": {"team": "a"}}]}}, "team"),
        ({"kafka": KAFKA | {"sasl": {"username": "sublet"}}}, "needs kafka.sasl.mechanism"),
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


def certificates(objects, name):
    data = of_kind(objects, "Secret")[name]["data"]
    return [x509.load_pem_x509_certificate(base64.b64decode(data[key])) for key in ("ca.crt", "tls.crt")]


def test_one_rendering_with_no_cluster_has_certificates_that_fit_their_hosts_and_the_ca_bundle(render):
    objects = render(gateway={"extraHosts": ["tasks.example.com", "192.0.2.1"]})

    def verify(secret, *hosts):
        authority, certificate = certificates(objects, secret)
        for host in hosts:
            PolicyBuilder().store(Store([authority])).build_server_verifier(host).verify(certificate, [])

    names = ("sublet-gateway.sublet", "sublet-gateway.sublet.svc.cluster.local", "tasks.example.com")
    verify("sublet-gateway-self-signed", *map(x509.DNSName, names), x509.IPAddress(ip_address("192.0.2.1")))
    verify("sublet-webhook-self-signed", x509.DNSName("sublet-webhook.sublet.svc"))
    hooks = of_kind(objects, "MutatingWebhookConfiguration")["sublet"]["webhooks"]
    assert {each["clientConfig"]["caBundle"] for each in hooks} == {
        of_kind(objects, "Secret")["sublet-webhook-self-signed"]["data"]["ca.crt"]
    }


def test_with_cert_manager_every_rendering_is_the_same_and_holds_no_key(render):
    values = {"certManager": {"issuerRef": {"kind": "ClusterIssuer", "name": "internal"}}}
    objects = render(**values)

    assert objects == render(**values)
    assert of_kind(objects, "Secret") == {}
    for name, certificate in of_kind(objects, "Certificate").items():
        mounted = {volume["secret"]["secretName"] for volume in pods(objects)[name]["spec"]["volumes"]}
        assert mounted == {certificate["spec"]["secretName"]}
        assert f"{name}.sublet.svc" in certificate["spec"]["dnsNames"]
    assert of_kind(objects, "Certificate").keys() == {"sublet-gateway", "sublet-webhook"}
    assert of_kind(objects, "MutatingWebhookConfiguration")["sublet"]["metadata"]["annotations"] == {
        "cert-manager.io/inject-ca-from": "sublet/sublet-webhook"
    }


def test_the_gateway_publishes_its_ca_in_each_namespace_that_is_named(render):
    objects = render(rbac={"workerNamespaces": ["a", "sublet"]}, gateway={"caNamespaces": ["b"]})
    made = ["{namespace}/{name}".format_map(e["metadata"]) for e in objects if e["kind"] == "ConfigMap"]
    assert made == [f"{namespace}/sublet-gateway-ca" for namespace in ("sublet", "a", "b")]
    assert variables(pods(objects)["sublet-gateway"])["SUBLET_CA_CONFIG_MAP"].split() == made


@pytest.mark.parametrize("values", [{}, {"layout": "split"}, {"bus": "memory"}, {"dryRun": True}], ids=str)
def test_the_network_policy_covers_every_pod_and_admits_only_the_ports_that_they_serve(render, values):
    objects = render(**values)
    policy = of_kind(objects, "NetworkPolicy")["sublet"]["spec"]
    served = set()
    for pod in pods(objects).values():
        assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        served |= {each["containerPort"] for each in pod["spec"]["containers"][0]["ports"]}
    assert policy["policyTypes"] == ["Ingress"]
    assert [rule["ports"] for rule in policy["ingress"]] == [
        [{"port": port, "protocol": "TCP"}] for port in sorted(served)
    ]


def test_the_webhook_fails_open_and_never_sees_a_system_namespace(render):
    configuration = of_kind(render(extraSystemNamespaces=["mesh"]), "MutatingWebhookConfiguration")["sublet"]
    hooks = {each["clientConfig"]["service"]["path"]: each for each in configuration["webhooks"]}
    assert {path: hook["failurePolicy"] for path, hook in hooks.items()} == dict.fromkeys(
        ["/own-pods", "/workloads", "/pods", "/deployments", "/scales", "/heartbeats"], "Ignore"
    )
    for path in hooks.keys() - {"/heartbeats"}:
        expression, *_ = hooks[path]["namespaceSelector"]["matchExpressions"]
        assert (expression["operator"], set(expression["values"])) == ("NotIn", {*SYSTEM_NAMESPACES, "mesh"})


def test_with_roles_of_your_own_the_uninstall_job_has_the_actuators(render):
    objects = render(layout="split", rbac={"create": False})
    job = of_kind(objects, "Job")["sublet-uninstall"]["spec"]
    hooks = [each for each in objects if "helm.sh/hook" in each["metadata"].get("annotations", {})]
    assert [each["kind"] for each in objects if "Role" in each["kind"]] == []
    assert (
        [job["template"]["spec"]["serviceAccountName"]]
        == ["sublet-actuator"]
        == list(of_kind(hooks, "ServiceAccount"))
    )
    assert job["activeDeadlineSeconds"] == 120
