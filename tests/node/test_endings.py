"""The outcome that a task gets from the way in which the kubelet or the kernel ends it."""

import pytest

from loadtest.stack import manifests
from loadtest.stack.node import images
from tests.node.team import limited

EXITS_0_ON_SIGTERM = "trap 'exit 0' TERM; touch /shared/started; sleep 1000 & wait"
KINDS = ["job_pool", "deployment_pool"]


@pytest.fixture
def alice(team):
    team.grid(cpu=6)
    team.tenant("alice", cpu=6)
    return team


@pytest.mark.parametrize("kind", KINDS)
def test_a_task_that_is_killed_for_memory_runs_again_as_a_big_job(alice, kind):
    getattr(alice, kind)("small", "alice", limited(memory="200Mi"))
    alice.job_pool("big", "alice", limited(memory="600Mi"))

    alice.submit("alice", "hungry", """exec python -c 'b"x" * 300 * 2**20'""")

    ended = alice.wait("alice", "hungry")
    assert (ended.outcome, ended.pool) == ("succeeded", alice.named("big"))
    assert alice.attempts("alice", "hungry") == ["oom", "succeeded"]
    alice.until(lambda: not alice.kubectl("get", "jobs", "--output=name"))


def test_a_job_that_exits_3_fails_with_the_status_and_the_end_of_its_output(alice):
    alice.job_pool("jobs", "alice")

    script = "seq 10000; echo no such table: shops; until [ -e /shared/exit ]; do sleep 0.1; done; exit 3"
    alice.submit("alice", "broken", script, max_attempts=1)
    # containerd can lose the last lines of a container that exits before it has read them.
    worker = alice.until(lambda: alice.status("alice", "broken").worker)
    alice.until(lambda: "shops" in alice.kubectl("logs", worker, "--tail=1"))

    (alice.shared / "exit").touch()

    ended = alice.wait("alice", "broken")
    assert ended.outcome == "failed"
    assert "exit code 3" in ended.message
    assert ended.message.endswith("9999\n10000\nno such table: shops")


def test_a_job_that_the_kubelet_stops_runs_again_although_it_exits_0(alice, real_node):
    alice.job_pool("jobs", "alice", limited(cpu=5))
    alice.submit("alice", "cut", f"[ -e /shared/started ] && exit; {EXITS_0_ON_SIGTERM}", max_attempts=1)
    alice.until(lambda: (alice.shared / "started").exists() and alice.events("task-started", "alice"))

    # To admit a critical pod, a kubelet stops others just as it does under pressure or at shutdown.
    critical = manifests.template(
        "critical",
        requests={"cpu": "5"},
        nodeName=real_node.name,
        priorityClassName="system-node-critical",
        restartPolicy="Never",
    )["spec"]
    critical["containers"][0] |= {"image": images.SUBLET, "command": ["true"]}
    alice.apply("v1", "Pod", "critical", spec=critical)

    assert alice.attempts("alice", "cut") == ["evicted", "succeeded"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_task_that_passes_its_storage_limit_fails_with_the_cause(alice, kind):
    getattr(alice, kind)("scratch", "alice", limited(ephemeral_storage="5Mi"))

    alice.submit("alice", "fill", f"head -c 20M /dev/zero > /tmp/full; {EXITS_0_ON_SIGTERM}", max_attempts=1)

    ended = alice.wait("alice", "fill")
    assert (ended.outcome, ended.attempt) == ("failed", 1)
    assert "ephemeral" in ended.message
    assert "5Mi" in ended.message
    alice.until(
        lambda: all(pod["status"]["phase"] in ("Pending", "Running") for pod in alice.pods("scratch"))
    )
