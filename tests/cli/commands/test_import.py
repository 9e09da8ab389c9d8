import json
import subprocess
import sys

import pytest
import yaml

from tests.command import sublet
from tests.migration.objects import authentication, deployment, kafka, manifest, redis, scaled, trigger
from tests.repository import ROOT

EXAMPLE = ROOT / "k8s/examples/keda"
PASSWORD = "hunter2"


@pytest.fixture
def run(tmp_path):
    def run(*documents, options=(), status=0):
        (file := tmp_path / "keda.yaml").write_text(yaml.safe_dump_all(documents))
        result = sublet("import", file, *options, status=status)
        if status == 0:
            (policy := tmp_path / "policy.yaml").write_text(result.stdout)
            sublet("validate", policy)
        return result

    return run


def test_the_page_shows_what_the_example_gives(monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    result = sublet("import", "keda.yaml")
    page = (ROOT / "docs/how-to/migrate-from-keda.md").read_text()
    assert result.stdout == (EXAMPLE / "policy.yaml").read_text()
    assert f"$ sublet import keda.yaml > policy.yaml\n{result.stderr}```" in page
    assert f"```yaml\n{result.stdout.rpartition('---' + chr(10))[2]}```" in page
    assert sublet("validate", "policy.yaml").stdout == "Valid: 1 grid, 1 tenant, 1 pool.\n"


def test_kueues_page_shows_what_its_example_gives(monkeypatch):
    monkeypatch.chdir(ROOT / "k8s/examples/kueue")
    result = sublet("import", "kueue.yaml")
    page = (ROOT / "docs/how-to/migrate-from-kueue.md").read_text()
    assert result.stdout == (ROOT / "k8s/examples/kueue/policy.yaml").read_text()
    assert f"$ sublet import kueue.yaml > policy.yaml\n{result.stderr}```" in page
    assert sublet("validate", "policy.yaml").stdout == "Valid: 1 grid, 3 tenants, 2 pools.\n"


def test_a_list_from_kubectl_on_standard_input():
    items = list(yaml.safe_load_all((EXAMPLE / "keda.yaml").read_text()))
    for item in items:
        item["metadata"] |= {"uid": "1", "resourceVersion": "2", "finalizers": ["finalizer.keda.sh"]}
        item["status"] = {"originalReplicaCount": 1}
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=4)
    command = [sys.executable, "-m", "sublet.cli", "import", "-"]
    result = subprocess.run(command, input=listed, capture_output=True, text=True, check=True)
    assert result.stdout == (EXAMPLE / "policy.yaml").read_text()
    assert "does not know" not in result.stderr


def test_no_secret_is_printed(run):
    query = {"query": "q", "threshold": "1"}
    triggers = [
        redis(password=PASSWORD, novelty=PASSWORD),
        redis(passwordFromEnv="PASSWORD"),
        redis(auth="login"),
        redis(address=f":{PASSWORD}@redis:6379"),
        trigger("rabbitmq", host=f"amqp://u:{PASSWORD}@rabbit/shop", queueName="q"),
        trigger("postgresql", connectionFromEnv="PASSWORD", query="q", targetQueryValue="1"),
        trigger("rabbitmq", host=f"amqp://u:1/{PASSWORD}@rabbit", queueName="q"),
        trigger("prometheus", serverAddress=f"http://u:{PASSWORD}@p", **query),
        trigger("prometheus", serverAddress="http://p", customHeaders=f"Authorization={PASSWORD}", **query),
    ]
    for number, each in enumerate(triggers):
        result = run(
            scaled(each, annotations={"note": PASSWORD}),
            deployment(env=[{"name": "PASSWORD", "value": PASSWORD}]),
            authentication(password="key"),
            manifest("v1", "Secret", "theirs", stringData={"key": PASSWORD}),
            status=int(number >= 6),
        )
        assert PASSWORD not in result.output
        assert ("secretRef" in result.stdout) == (number < 6)


def test_names_that_look_like_other_values_stay_text(run):
    printed = run(scaled(kafka(consumerGroup="1e3", topic="no")), options=["-n", "y"]).stdout
    assert all(text in printed for text in ("group: '1e3'", "- 'no'", "namespace: 'y'"))


def test_one_tenant_for_equal_names_in_two_namespaces(run):
    documents = [scaled(redis()), scaled(redis())]
    documents[1]["metadata"]["namespace"] = "b"
    result = run(*documents, options=["--tenant", "all", "--elastic", "64", "-n", "a"])
    grid, tenant, *pools = yaml.safe_load_all(result.stdout)
    assert grid["spec"] == {"elastic": True, "capacity": {"cpu": 64}}
    assert tenant["spec"]["namespaces"] == ["a", "b"]
    assert [pool["metadata"]["name"] for pool in pools] == ["a-work", "b-work"]


def test_without_a_pool_it_fails_and_says_why(run):
    result = run(scaled(trigger("cpu")), status=1)
    assert result.stdout == ""
    assert "ScaledObject work: spec.triggers[0].type: Sublet has no source for cpu." in result.stderr


def test_a_document_that_is_no_object_is_bad_input(run):
    result = run(PASSWORD, status=2)
    assert "keda.yaml:1: Expected an object" in result.stderr
    assert PASSWORD not in result.output
