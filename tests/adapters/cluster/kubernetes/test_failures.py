"""Reading why a pod does not run, and how it ended."""

import pytest

from sublet.adapters.cluster.kubernetes.read.events import read_warning
from sublet.adapters.cluster.kubernetes.read.failures import LONGEST_MESSAGE, container_failure
from sublet.adapters.cluster.kubernetes.read.objects import read_pod
from sublet.controllers.framework.cluster import Failure
from tests.adapters.cluster.samples import pod

OVER_LIMIT = 'Container worker exceeded its local ephemeral storage limit "5Mi".'
DISRUPTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
CRASHING = Failure("CrashLoopBackOff", "Container worker ended with exit code 1 (Error).")


def ended(code, minute=0, reason="Error", **more):
    at = f"2026-01-01T00:{minute:02}:00Z"
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": at, **more}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def job_pod(status, spec=None, **metadata):
    owners = [{"kind": "Job", "name": "job", "controller": True}]
    marks = {"ownerReferences": owners, "annotations": {"sublet.dev/template": "big"}}
    return pod(status, spec, **marks | metadata)


@pytest.mark.parametrize(
    ("state", "last_state", "failure", "crashed"),
    [
        (waiting("ContainerCreating"), {}, None, False),
        (waiting("InvalidImageName", "no tag"), {}, Failure("InvalidImageName", "no tag"), False),
        (ended(1), {}, None, True),
        (ended(1, minute=1), ended(1), CRASHING, True),
        (ended(1, minute=30), ended(1), None, True),
        (waiting("CrashLoopBackOff", "back-off 10s"), ended(1), CRASHING, True),
        ({"running": {}}, ended(1), None, False),
    ],
)
def test_a_container_fails_when_it_cannot_start_or_exits_again_soon(state, last_state, failure, crashed):
    status = {"containerStatuses": [{"name": "worker", "state": state, "lastState": last_state}]}
    seen = read_pod(pod(status, {"containers": [{"name": "worker"}]}))
    assert (seen.failure, seen.crashed) == (failure, crashed)


@pytest.mark.parametrize("kind", ["containerStatuses", "initContainerStatuses"])
def test_another_containers_crash_is_a_failure_but_leaves_the_main_one_working(kind):
    proxy = {"name": "proxy", "state": waiting("CrashLoopBackOff"), "lastState": ended(1)}
    seen = read_pod(pod({kind: [proxy]}, {"containers": [{"name": "worker"}, {"name": "proxy"}]}))
    assert (seen.failure.message, seen.crashed) == ("Container proxy ended with exit code 1 (Error).", False)


def test_an_init_container_that_succeeds_at_its_second_try_is_no_failure():
    setup = {"name": "setup", "state": ended(0, minute=1), "lastState": ended(1)}
    assert read_pod(pod({"initContainerStatuses": [setup]})).failure is None


@pytest.mark.parametrize("phase", ["Failed", "Succeeded"])
@pytest.mark.parametrize(
    ("why", "outcome"),
    [
        ({"reason": "DeadlineExceeded"}, "failed"),
        ({"reason": "Evicted", "message": OVER_LIMIT}, "failed"),
        (
            {"reason": "Evicted", "message": "The node was low on resource: memory. Container limiter..."},
            None,
        ),
        ({"reason": "OutOfpods"}, None),
        ({"reason": "NodeLost"}, None),
        (DISRUPTED, None),
    ],
)
def test_a_jobs_pod_that_kubernetes_ends_fails_only_by_its_own_fault_and_never_succeeds(phase, why, outcome):
    seen = read_pod(job_pod({"phase": phase, **why}))
    assert (seen and seen.ended) == outcome


def test_a_failed_job_is_blamed_on_its_own_container_and_not_on_the_sidecar_that_was_then_stopped():
    status = {
        "phase": "Failed",
        "initContainerStatuses": [{"name": "proxy", "state": ended(143)}],
        "containerStatuses": [{"name": "worker", "state": ended(3, message="x" * 4000 + "no such file\n")}],
    }
    seen = read_pod(job_pod(status, {"initContainers": [{"name": "proxy", "restartPolicy": "Always"}]}))
    account, output = seen.failure.message, seen.failure.output
    assert (seen.ended, account) == ("failed", "Container worker ended with exit code 3 (Error).")
    assert (output.lstrip(".x"), len(output)) == ("no such file", LONGEST_MESSAGE)


def test_the_ended_pod_of_somebody_elses_job_is_gone():
    assert read_pod(job_pod({"phase": "Succeeded"}, annotations={})) is None


def test_a_jobs_pod_is_ready_once_it_runs_whatever_its_probe_says():
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    assert (read_pod(job_pod(status)).ready, read_pod(pod(status)).ready) == (True, False)


@pytest.mark.parametrize(
    ("reason", "message", "lasting"),
    [
        ("FailedMount", 'MountVolume.SetUp failed for volume "v" : configmap "settings" not found', True),
        ("FailedMount", "failed to sync secret cache: timed out waiting for the condition", False),
        ("Unhealthy", 'Readiness probe failed: secret "key" not found', False),
        ("DNSConfigForming", "Nameserver limits were exceeded", None),
    ],
)
def test_a_warning_is_kept_only_if_it_can_explain_a_stuck_pod(reason, message, lasting):
    metadata = {"namespace": "apps", "creationTimestamp": "1970-01-01T00:00:05Z"}
    event = {"metadata": metadata, "involvedObject": {"kind": "Pod"}, "reason": reason, "message": message}
    warning = read_warning(event)
    assert (warning and warning.lasting) == lasting


@pytest.mark.parametrize(("reason", "is_quoted"), [("Error", False), ("StartError", True)])
def test_a_crash_loop_quotes_the_runtime_but_not_what_the_worker_wrote(reason, is_quoted):
    last = {"terminated": {"exitCode": 1, "reason": reason, "message": "last words"}}
    container = {"name": "worker", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last}
    failure = container_failure({"status": {"containerStatuses": [container]}})
    assert ("last words" in repr(failure)) == is_quoted
