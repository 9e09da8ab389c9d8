"""Programs that know nothing of Sublet make a pool grow, and can read what it says."""

import json
import os
import shutil
import subprocess

import pytest

from loadtest.stack.install import conda_prefix
from loadtest.stack.rigs.installation import SERVICES, Layout, installed
from loadtest.stack.servers.java import java
from loadtest.stack.waiting import PATIENCE_S
from tests.repository import ROOT

PRODUCERS = ROOT / "schemas/producers"

# As in the manual, with the brokers, the tenant and the task as $1, $2 and $3.
EXAMPLES = {
    "java": 'mvn -q compile exec:java -Dexec.args="$1 $2 $3"',
    "go": 'go run . "$@"',
    "javascript": 'npm ci && node submit.js "$@"',
}


@pytest.fixture(scope="module")
def sublet(kafka, control_plane, tmp_path_factory):
    """An installation with a tenant for each producer."""
    own = [f"{name}-own" for name in (*EXAMPLES, "kcat")]
    tenants = dict.fromkeys([*EXAMPLES, "kcat", "console", *own], 1)
    layout = Layout(tenants, grace_s=30, processes=[SERVICES], own_topics=own)
    with installed(kafka, control_plane, layout, tmp_path_factory.mktemp("sublet")) as installation:
        installation.processes["scaler"].start()
        yield installation


@pytest.fixture
def grows(sublet, control_plane):
    """Run a command, and check that the tenant has no worker before it and gets one after it."""

    def workers(tenant):
        path = f"/api/v1/namespaces/{sublet.name}/pods?labelSelector=app={tenant}"
        return sum("nodeName" in pod["spec"] for pod in control_plane.admin.request("GET", path)["items"])

    def check(tenant, command, **options):
        assert workers(tenant) == 0
        subprocess.run(command, check=True, text=True, **options)
        sublet.processes["scaler"].wait_until(lambda: workers(tenant) == 1, PATIENCE_S)

    return check


def task_of(tenant):
    return json.dumps({"tenant": tenant, "task": "t1"}) + "\n"


@pytest.mark.interop
@pytest.mark.parametrize("language", EXAMPLES)
def test_an_example_producer_makes_a_pool_grow(language, kafka, sublet, grows, tmp_path):
    shutil.copytree(PRODUCERS / language, tmp_path, dirs_exist_ok=True, symlinks=True)
    for tenant, settings in {language: {}, f"{language}-own": {"SUBLET_OWN_TOPIC": "true"}}.items():
        command = ["sh", "-c", EXAMPLES[language], "sh", kafka.bootstrap, tenant, "t1"]
        grows(tenant, command, cwd=tmp_path, env=os.environ | settings | {"SUBLET_TOPIC_PREFIX": sublet.name})


def test_kcat_makes_a_pool_grow(kafka, sublet, grows):
    kcat = conda_prefix("kcat", ["kafkacat=1.7.1"]) / "bin/kcat"
    command = [kcat, "-P", "-b", kafka.bootstrap, "-t", f"{sublet.name}.task-submitted"]
    grows("kcat", command, input=task_of("kcat"))
    command[-1] = f"{sublet.name}.tenant.kcat-own"
    command += ["-H", "ce_specversion=1.0", "-H", "ce_type=dev.sublet.task-submitted.v1"]
    grows("kcat-own", command, input=task_of("kcat-own"))


def test_the_console_producer_makes_a_pool_grow_and_the_console_consumer_shows_why(kafka, sublet, grows):
    def tool(name, topic):
        broker = f"--bootstrap-server={kafka.bootstrap}"
        return [*java(f"org.apache.kafka.tools.{name}"), broker, f"--topic={sublet.name}.{topic}"]

    grows("console", tool("ConsoleProducer", "task-submitted"), input=task_of("console"))

    reading = tool("consumer.ConsoleConsumer", "replica-change")
    reading += ["--from-beginning", f"--timeout-ms={PATIENCE_S * 1000}"]
    with subprocess.Popen(reading, stdout=subprocess.PIPE, text=True) as consumer:
        try:
            events = (json.loads(line) for line in consumer.stdout if line.startswith("{"))
            event = next(each for each in events if each["data"]["tenant"] == "console")
        finally:
            consumer.kill()
    assert event["type"] == "dev.sublet.replica-change.v1"
    assert (event["data"]["previous"], event["data"]["replicas"]) == (0, 1)
    assert event["data"]["message"].endswith(".")
