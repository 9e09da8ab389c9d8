"""The image and the chart, under a real kubelet."""

import hashlib

from loadtest.stack import REPOSITORY


def test_a_task_runs_on_a_worker_that_sublet_starts(team):
    team.grid(cpu=2)
    team.tenant("alice", cpu=1)
    team.deployment_pool("alice", tenant="alice")

    team.submit("alice", "greet", 'echo "hello from $(cat /etc/hostname)"')
    ended = team.wait("alice", "greet")

    # A short task can end before the kubelet has reported its container.
    team.until(lambda: team.pods("alice")[0]["status"]["phase"] == "Running")
    [worker] = team.pods("alice")
    assert (ended.outcome, ended.result) == ("succeeded", f"hello from {worker['metadata']['name']}\n")
    assert worker["status"]["containerStatuses"][0]["containerID"].startswith("containerd://")
    restarts = [pod["status"]["containerStatuses"][0]["restartCount"] for pod in team.release.pods()]
    assert set(restarts) == {0}


def test_the_image_has_this_checkouts_code_whatever_layers_were_cached(release):
    script = (
        "cd /opt/sublet/lib/python3*/site-packages &&"
        """ sha256sum $(python -c 'import glob; print(*glob.glob("sublet/**/*.py", recursive=True))')"""
    )
    listing = release.plane.kubectl("exec", "--namespace=sublet", "deploy/sublet", "--", "sh", "-c", script)

    services = REPOSITORY / "services"
    assert {line.split()[1]: line.split()[0] for line in listing.splitlines()} == {
        str(file.relative_to(services)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in services.glob("sublet/**/*.py")
    }


def test_the_doctor_finds_nothing_wrong_with_kafka_from_inside_the_pod(release):
    doctor = ("sublet", "doctor", "--kafka-only", "--wait", "1m")

    # kubectl passes on the exit status, and any but 0 raises.
    report = release.plane.kubectl("exec", "--namespace=sublet", "deployment/sublet", "--", *doctor)

    assert "Kafka" in report
