"""What a kubelet does, as the cluster port shows it. The real one is right, and the others must agree.

`make test` runs the simulated cluster and the stand-in, and `make test-node` runs the real kubelet.
"""

import time
from functools import partial

import pytest

from loadtest.stack import manifests
from loadtest.stack.faulty_cluster import OVER_STORAGE_LIMIT
from tests.adapters.cluster.kubelets import PretendingKubelet, RealKubelet, SimulatedKubelet, StandInKubelet
from tests.adapters.cluster.worlds import on_kubernetes

HOUR_S = 3600
NO_SECRET = f'secret "{manifests.MISSING_SECRET}" not found'
NOT_PULLED = ("ErrImagePull", "ImagePullBackOff")

SIMULATED = pytest.param("simulated")
STAND_IN = pytest.param("stand-in", marks=pytest.mark.real)
PRETENDING = pytest.param("pretending", marks=pytest.mark.real)
REAL = pytest.param("real", marks=pytest.mark.node)
also_pretending = pytest.mark.parametrize("stage", [SIMULATED, STAND_IN, PRETENDING, REAL], indirect=True)


@pytest.fixture(params=[SIMULATED, STAND_IN, REAL])
def stage(request):
    """This is separate from `kubelet`, because an async fixture cannot call `getfixturevalue`."""
    if request.param == "simulated":
        return SimulatedKubelet().watched()
    if request.param == "real":
        node = request.getfixturevalue("real_node")
        return on_kubernetes(node.plane, partial(RealKubelet, real_node=node))
    kind = StandInKubelet if request.param == "stand-in" else PretendingKubelet
    return on_kubernetes(request.getfixturevalue("control_plane"), kind)


@pytest.fixture
async def kubelet(stage):
    async with stage as world:
        yield world


def states_of(kubelet, pod):
    return [each for each in kubelet.history if each.uid == pod.uid]


# Endings


@pytest.mark.parametrize(
    ("behaviour", "outcome"),
    [("exits 0", "succeeded"), ("exits 3", "failed"), ("outgrows its memory", "oom")],
)
async def test_a_jobs_pod_ends_as_its_container_does(kubelet, behaviour, outcome):
    pod = await kubelet.seen(await kubelet.job(behaviour), lambda pod: pod.ended)

    assert (pod.ended, pod.ready, bool(pod.oom_at)) == (outcome, False, outcome == "oom")
    if outcome == "failed":
        assert pod.failure.reason == "Error"
        assert "exit code 3" in pod.failure.message


async def test_a_worker_that_is_killed_for_memory_keeps_its_pod(kubelet):
    pod = await kubelet.seen(await kubelet.worker("outgrows its memory"), lambda pod: pod.oom_at)

    assert (pod.ended, pod.killed_at, pod.node) == (None, None, kubelet.here)


async def test_an_evicted_jobs_pod_has_no_outcome_although_it_exits_0(kubelet):
    pod = await kubelet.job("obeys sigterm")

    await kubelet.evict(pod, HOUR_S)

    await kubelet.gone(pod)
    assert {each.ended for each in states_of(kubelet, pod)} == {None}


@pytest.mark.parametrize("stage", [SIMULATED, REAL], indirect=True)
@pytest.mark.parametrize("kind", ["worker", "job"])
async def test_a_pod_that_passes_its_storage_limit_has_failed_although_it_exits_0(kubelet, kind):
    pod = await getattr(kubelet, kind)("outgrows its storage")

    pod = await kubelet.seen(pod, lambda pod: pod.ended == "failed")

    assert (pod.failure, pod.passed_storage_limit) == (OVER_STORAGE_LIMIT, kind == "worker")
    assert {each.ended for each in states_of(kubelet, pod)} == {None, "failed"}


# Graces


@also_pretending
async def test_a_pod_that_obeys_sigterm_goes_before_its_grace_is_over(kubelet):
    pod = await kubelet.worker("obeys sigterm")

    assert await kubelet.evict(pod, HOUR_S) == "done"

    # The wait gives up long before the hour. The pod may go so fast that the watch never shows it ending.
    await kubelet.gone(pod)


@also_pretending
async def test_a_pod_that_ignores_sigterm_goes_when_its_grace_is_over(kubelet):
    pod = await kubelet.worker("ignores sigterm")
    evicted_at = time.time()

    await kubelet.evict(pod, 3)

    terminating = await kubelet.seen(pod, lambda pod: pod.killed_at)
    await kubelet.gone(pod)
    # Kubernetes rounds the time of the kill down to a second.
    assert min(time.time(), terminating.killed_at) >= evicted_at + 3 - 1


@also_pretending
async def test_a_second_and_shorter_grace_is_ignored(kubelet):
    pod = await kubelet.worker("ignores sigterm")
    kubelet.delete(pod, HOUR_S)
    # Once the kubelet has started a later pod, it has heard of the first grace.
    witness = await kubelet.worker("ignores sigterm")

    kubelet.delete(pod, 1)
    kubelet.delete(witness, 4)

    await kubelet.gone(witness)
    assert pod.name in kubelet.pods


# Refusals


async def test_a_worker_for_which_there_is_no_pod_slot_is_rejected_and_replaced(kubelet):
    await kubelet.worker("obeys sigterm")
    with kubelet.without_pod_slots():
        pod = await kubelet.worker("exits 0")
        rejection = await kubelet.until(lambda: kubelet.rejections.get(pod.name))

    assert (rejection.uid, rejection.node) == (pod.uid, kubelet.here)
    await kubelet.gone(pod)
    assert await kubelet.exactly(1, deployment=pod.deployment, gated=True)


async def test_a_rejected_jobs_pod_has_no_outcome(kubelet):
    await kubelet.worker("obeys sigterm")
    with kubelet.without_pod_slots():
        pod = await kubelet.job("exits 0")
        await kubelet.until(lambda: kubelet.rejections.get(pod.name))

    await kubelet.gone(pod)
    assert {each.ended for each in states_of(kubelet, pod)} == {None}


# Failed starts


@pytest.mark.parametrize("kind", ["worker", "job"])
async def test_a_pod_whose_image_cannot_be_pulled_says_so_and_needs_no_grace(kubelet, kind):
    pod = await kubelet.seen(await getattr(kubelet, kind)("bad image"), lambda pod: pod.failure)

    assert pod.failure.reason in NOT_PULLED
    assert manifests.MISSING_IMAGE in pod.failure.message
    assert (pod.ready, pod.crashed, pod.ended) == (False, False, None)
    await kubelet.evict(pod, HOUR_S)
    await kubelet.gone(pod)


async def test_a_pod_that_lacks_a_secret_says_so_and_starts_once_it_exists(kubelet):
    pod = await kubelet.seen(await kubelet.worker("missing secret"), lambda pod: pod.failure)
    assert (pod.failure.reason, pod.ready) == ("CreateContainerConfigError", False)
    assert NO_SECRET in pod.failure.message

    kubelet.create_missing_secret()

    assert (await kubelet.seen(pod, lambda pod: pod.ready)).failure is None


async def test_only_an_event_tells_of_a_missing_volume_and_the_pod_needs_no_grace(kubelet):
    pod = await kubelet.worker("missing secret volume")

    [warning] = await kubelet.until(
        lambda: [each for each in kubelet.warnings.values() if each.uid == pod.uid]
    )

    assert (warning.failure.reason, warning.lasting) == ("FailedMount", True)
    assert NO_SECRET in warning.failure.message
    await kubelet.evict(pod, HOUR_S)
    await kubelet.gone(pod)
    assert {(each.ready, each.failure) for each in states_of(kubelet, pod) if not each.killed_at} == {
        (False, None)
    }


async def test_a_worker_that_keeps_crashing_says_so(kubelet):
    pod = await kubelet.worker("crash")

    pod = await kubelet.seen(pod, lambda pod: pod.failure and pod.failure.reason == "CrashLoopBackOff")

    assert (pod.crashed, pod.ready, pod.ended) == (True, False, None)
    assert "exit code 1" in pod.failure.message


async def test_a_worker_that_fails_its_readiness_probe_runs_with_no_failure(kubelet):
    pod = await kubelet.worker("never ready")

    await kubelet.seen(pod, lambda pod: pod.address)
    # Time enough for a later pod to become Ready.
    await kubelet.worker("obeys sigterm")

    assert {(each.ready, each.crashed, each.failure) for each in states_of(kubelet, pod)} == {
        (False, False, None)
    }
