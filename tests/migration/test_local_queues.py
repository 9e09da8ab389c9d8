import pytest

from sublet.api.policy import Policy
from sublet.api.policy.conflicts import conflicts_in
from tests.migration.kueue_objects import flavor, kueue, queue
from tests.migration.objects import deployment, imported, redis, said, scaled


def local(name, cluster_queue="a", namespace="team", **spec):
    document = kueue("LocalQueue", name, clusterQueue=cluster_queue, **spec)
    document["metadata"]["namespace"] = namespace
    return document


def with_two_queues(*documents, **spec):
    queues = (queue(name, namespaceSelector={}, **spec) for name in "ab")
    return imported(flavor(), *queues, *documents)


def policy_of(result):
    kinds = ("Grid", "Tenant", "Pool")
    policy = Policy.model_validate(
        {f"{k.lower()}s": [d for d in result.policy if d["kind"] == k] for k in kinds}
    )
    assert list(conflicts_in(policy)) == []
    return policy


def pool_with(result, label=None, namespace="team"):
    """The key of the Pool that has a pod with this queue's label, or with none."""
    pool = policy_of(result).selecting(namespace, {"kueue.x-k8s.io/queue-name": label} if label else {})
    return pool and pool.key


def test_the_only_queue_of_a_namespace_has_the_pods_that_lack_their_jobs_label():
    result = with_two_queues(local("batch"))
    assert pool_with(result) == pool_with(result, "batch") == "a/batch"
    assert pool_with(result, namespace="other") is None
    assert "LocalQueue batch: Its Pool also has the pods of team that name no" in said(result.differences)


def test_the_default_queue_has_the_pods_that_name_no_other():
    result = with_two_queues(local("urgent", "b"), local("default"))
    assert [pool_with(result, label) for label in (None, "default", "urgent")] == ["a/default"] * 2 + [
        "b/urgent"
    ]
    assert "Jobs in team, or they count as those of default." in said(result.differences)
    assert "LocalQueue default" not in said(result.differences)


def test_queues_of_one_tenant_leave_no_pod_outside_its_quota():
    result = with_two_queues(local("held", stopPolicy="Hold"), local("y"), local("x"))
    assert [pool_with(result, label) for label in (None, "y", "held")] == ["a/x", "a/y", "a/held"]


@pytest.mark.parametrize("other", ["b", "not-in-the-files"])
def test_the_tenant_of_a_pod_without_the_label_is_not_guessed(other):
    result = with_two_queues(local("x"), local("y", other))
    assert (pool_with(result), pool_with(result, "x")) == (None, "a/x")
    assert "Jobs in team, or they run outside every quota." in said(result.differences)


def test_a_cluster_queue_that_several_namespaces_use_has_a_pool_in_each():
    result = with_two_queues(*(local("default", namespace=each) for each in "yx"), local("default", "b", "z"))
    assert [pool_with(result, namespace=each) for each in "xyz"] == [
        "a/x-default",
        "a/y-default",
        "b/default",
    ]
    assert [each.spec.namespaces for each in policy_of(result).tenants] == [("x", "y"), ("z",)]


def test_a_pool_follows_its_tenant_to_another_name_and_avoids_a_scaled_objects_pool():
    workers = deployment(resources={"requests": {"cpu": "1"}})
    result = imported(flavor(), queue("default"), local("work", "default", None), scaled(redis()), workers)
    assert pool_with(result, namespace="default") == "default-queue/work-queue"
    assert "so its Pool is work-queue." in said(result.differences)


def test_a_stopped_queue_is_paused():
    stops = ("None", "Hold", "HoldAndDrain")
    result = with_two_queues(*(local(stop.lower(), stopPolicy=stop) for stop in stops))
    assert [pool.spec.paused for pool in policy_of(result).pools] == [False, True, True]
    assert said(result.differences).count("spec.stopPolicy") == 1
    assert policy_of(with_two_queues(local("x"), stopPolicy="Hold")).pools[0].spec.paused


@pytest.mark.parametrize(
    ("spec", "expected"),
    [({"fairSharing": {"weight": "2"}}, 1), ({"fairSharing": {"weight": "1"}}, 0), ({"novelty": 1}, 1)],
)
def test_each_setting_that_is_not_carried_over_is_named(spec, expected):
    result = with_two_queues(local("default", **spec))
    assert said(result.differences).count(f"LocalQueue default: spec.{next(iter(spec))}") == expected


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ([local("x", "b", "a")], "There is no Tenant for b."),
        ([local("x")], "The namespaceSelector of a leaves out team"),
        ([local("x", None, "a")], "spec.clusterQueue: This is missing."),
        ([local("x", "a", "a", stopPolicy="hold")], "This should be None, Hold or HoldAndDrain."),
        ([local("x" * 64, "a", "a")], "No label can name it"),
        ([local("x", "a", "a") | {"apiVersion": "kueue/v1"}], "only in the API group kueue.x-k8s.io"),
        ([local("x", "a", "a"), queue("b", {"cpu spot": 1})], "LocalQueue x: It has no Pool"),
    ],
)
def test_a_queue_without_a_pool_is_named_with_the_cause(wrong, cause):
    result = imported(flavor(), queue("a"), *wrong)
    assert result.names_of("Pool") == []
    assert cause in said(result.left_out)
