"""How a tenant's own pod is read."""

import pytest

from sublet.adapters.cluster.kubernetes.read.failures import read_outcome
from sublet.adapters.cluster.kubernetes.read.objects import read_pod
from sublet.adapters.cluster.kubernetes.watch.caches import OutcomeCache
from tests.adapters.cluster.samples import pod


def owned(version="batch/v1", kind="Job", **metadata):
    owner = {"apiVersion": version, "kind": kind, "name": "x", "controller": True}
    return pod(ownerReferences=[owner], **metadata)


@pytest.mark.parametrize(
    ("manifest", "preemptible"),
    [
        (owned(), True),
        (owned("apps/v1", "ReplicaSet"), True),
        (owned("apps/v1", "StatefulSet"), True),
        (owned("v1", "ReplicationController"), True),
        (owned("v1", "Pod", labels={"spark-role": "executor"}), True),
        (pod(labels={"spark-role": "executor"}), True),
        (pod(annotations={"sublet.dev/preemptible": "True"}), True),
        (pod(), False),
        (owned(labels={"spark-role": "driver"}), False),
        (owned("apps/v1", "StatefulSet", labels={"notebook-name": "mine"}), False),
        (owned("argoproj.io/v1alpha1", "Workflow"), False),
        (owned("batch.volcano.sh/v1alpha1", "Job"), False),
        (owned(annotations={"sublet.dev/preemptible": "false"}), False),
    ],
)
def test_a_pod_is_preemptible_if_it_says_so_or_else_if_it_would_be_made_again(manifest, preemptible):
    profile = read_pod(manifest).profile
    assert (profile.preemptible, profile.mistakes) == (preemptible, ())


def test_a_mistyped_preemptible_keeps_the_pod_safe_and_is_quoted():
    profile = read_pod(owned(annotations={"sublet.dev/preemptible": "no"})).profile
    assert not profile.preemptible
    assert profile.mistakes == (
        'The annotation sublet.dev/preemptible must be "true" or "false", but is "no". It counts as "false".',
    )


@pytest.mark.parametrize(
    "said", ["", "four", "0", "-1", "2.5", "²", "100001", "9" * 5000], ids=lambda s: s[:9]
)
def test_a_mistyped_gang_size_is_ignored_and_reported(said):
    profile = read_pod(pod(annotations={"sublet.dev/gang-size": said})).profile
    [mistake] = profile.mistakes
    assert (profile.gang_size, "gang-size" in mistake, len(mistake) < 200) == (None, True, True)


@pytest.mark.parametrize(
    ("said", "deadline"), [("1970-01-01T00:01:00Z", 60), ("soon", None), ("0001-01-01", None)]
)
def test_a_deadline_that_is_no_time_counts_as_none(said, deadline):
    assert read_pod(pod(annotations={"sublet.dev/deadline": said})).deadline == deadline


def test_the_pods_of_one_template_share_a_profile_with_their_images_and_gang_size():
    spec = {
        "containers": [{"name": "main", "image": "b"}],
        "initContainers": [{"name": "init", "image": "a"}],
    }
    one, other = (read_pod(pod(spec=spec, name=n, annotations={"sublet.dev/gang-size": "4"})) for n in "xy")
    assert one.profile is other.profile
    assert (one.profile.images, one.profile.gang_size) == (("a", "b"), 4)


def test_a_pod_has_started_when_its_first_container_really_ran():
    def ran(state, second, **fields):
        return {"name": "c", "state": {state: {"startedAt": f"1970-01-01T00:00:0{second}Z", **fields}}}

    never = {"containerStatuses": [ran("terminated", 0, reason="StartError")]}
    both = {"initContainerStatuses": [ran("terminated", 2)], "containerStatuses": [ran("running", 5)]}
    spec, created = {"containers": [{"name": "c"}]}, "1970-01-01T00:00:01Z"
    seen = [read_pod(pod(status, spec, creationTimestamp=created)) for status in ({}, never, both)]
    assert [(each.created_at, each.started_at) for each in seen] == [(1, None), (1, None), (1, 2)]


def test_an_outcome_is_reported_once_even_if_its_pod_is_deleted_at_once():
    cache = OutcomeCache(lambda each: read_outcome(each, lambda metadata: None))
    cache.put("apps/worker-1", cache.read(pod({"phase": "Succeeded"})))
    cache.put("apps/worker-1", None)
    assert [cache.take_by_uid(full=False) for _ in range(2)] == [{"1": "succeeded"}, {}]


@pytest.mark.parametrize("written", ["", "x" * 2000], ids=["empty", "long"])
def test_a_seat_or_a_trace_that_no_event_could_carry_is_ignored(written):
    read = read_pod(owned(annotations={"sublet.dev/seat": written, "sublet.dev/traceparent": written}))
    assert (read.seat, read.traceparent) == (None, None)
