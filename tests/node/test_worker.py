"""`sublet worker` as a container's own command."""

import pytest

# A process is a zombie for a moment even under a sound init, so this waits up to 30 s for none.
PROCESS_STATES = """
states() { cut -d ' ' -f 3 /proc/[0-9]*/stat; }
for _ in $(seq 300); do case $(states) in *Z*) sleep 0.1;; *) break;; esac; done
states
"""


@pytest.fixture
def alice(team):
    team.grid(cpu=1)
    team.tenant("alice", cpu=1)
    return team


def test_as_pid_1_it_leaves_no_zombies_and_obeys_sigterm(alice):
    alice.deployment_pool("alice", "alice", minReplicas=1)
    # One orphan exits by itself, and one is killed when its task ends.
    alice.submit("alice", "orphans", "(true &); (sleep 1000 &); tr '\\0' ' ' < /proc/1/cmdline")
    first = alice.wait("alice", "orphans")
    assert "sublet worker" in first.result

    alice.submit("alice", "count", PROCESS_STATES)
    second = alice.wait("alice", "count")
    assert (second.worker, second.outcome) == (first.worker, "succeeded")
    assert "Z" not in second.result.split()

    alice.kubectl("delete", "pod", first.worker, "--grace-period=3600", "--wait=false")
    alice.until(lambda: first.worker not in [pod["metadata"]["name"] for pod in alice.pods("alice")])


def test_it_runs_tasks_on_a_read_only_root(alice):
    alice.deployment_pool("alice", "alice", {"securityContext": {"readOnlyRootFilesystem": True}})

    alice.submit("alice", "look", 'touch /tmp/file; [ -w "$(dirname "$SUBLET_NOTICE_FILE")" ]')

    ended = alice.wait("alice", "look")
    assert ended.outcome == "succeeded"
    assert "Read-only file system" in ended.result
