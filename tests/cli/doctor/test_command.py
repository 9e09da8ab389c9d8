"""How the command fails, and what it says of a whole installation that runs."""

import json
import re
import subprocess
import sys

from loadtest.stack.process import LOOPBACK, free_port
from loadtest.stack.rigs.chart import installed_by_chart
from loadtest.stack.rigs.installation import Layout
from tests.cli.doctor.running import doctor, kinds_of, text_of
from tests.command import sublet
from tests.repository import ROOT


def test_it_never_guesses_the_cluster_or_the_brokers():
    assert "--kubeconfig FILE" in sublet("doctor", status=2).stderr
    assert "--kafka HOST:PORT" in sublet("doctor", "--kafka-only", status=2).stderr


def test_a_policy_file_that_cannot_be_read_is_bad_input(tmp_path):
    result = sublet(
        "doctor", f"--kubeconfig={tmp_path / 'none'}", f"--policy={tmp_path / 'no.yaml'}", status=2
    )
    assert "no.yaml" in result.stderr


def test_each_server_that_cannot_be_reached_is_one_finding_and_nothing_else_is_printed(tmp_path):
    closed = f"{LOOPBACK}:{free_port()}"
    kubeconfig = {
        "clusters": [{"name": "c", "cluster": {"server": f"https://{closed}"}}],
        "users": [{"name": "c", "user": {"token": "t"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "current-context": "c",
    }
    (file := tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    command = [sys.executable, "-m", "sublet.cli", "doctor", f"--kubeconfig={file}", f"--kafka={closed}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "")
    assert f"ERROR Kubernetes (Unreachable)\n  Cannot reach Kubernetes at https://{closed}" in result.stdout
    assert f"ERROR Kafka (Unreachable)\n  Could not connect to {closed}: Connection refused." in result.stdout
    assert result.stdout.endswith("Found 2 errors and 0 warnings.\n")


def test_after_helm_install_it_waits_for_the_services_and_then_finds_no_error(kafka, control_plane, tmp_path):
    with installed_by_chart(kafka, control_plane, Layout({"a": 2}, grace_s=5), tmp_path) as installation:
        cluster = f"--kubeconfig={control_plane.kubeconfig}", f"--kafka={kafka.bootstrap}"
        flags = (*cluster, f"--topic-prefix={installation.name}")
        installation.processes["scaler"].start()
        sublet("doctor", *flags, "--wait=2m")

        control_plane.kubectl("wait", "--for=condition=Accepted", "sublet", "--all", "--all-namespaces")
        counted = r"--for=jsonpath={.metadata.labels.sublet\.dev/workers}"
        control_plane.kubectl("wait", counted, f"--namespace={installation.name}", "deployment/a")
        found = doctor(*flags)
        # This stack has no Services, so its API server reaches no webhook.
        assert kinds_of(found) == ["warning NotReplicated", "warning WebhookUnused"], text_of(found)

        assert f"Give --topic-prefix {installation.name}." in text_of(
            doctor(*cluster, "--topic-prefix=other")
        )


def test_the_manual_lists_every_reason():
    root = ROOT
    source = "".join(path.read_text() for path in (root / "services/sublet/cli/doctor").rglob("*.py"))
    reasons = set(re.findall(r'"(?:error|warning|skipped)",\s+"([A-Z]\w+)"', source))
    assert len(reasons) > 40
    assert reasons - set(re.findall(r"`(\w+)`", (root / "docs/reference/doctor.md").read_text())) == set()
