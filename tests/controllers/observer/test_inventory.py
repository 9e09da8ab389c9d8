"""What the observer tells the balancer: the pods, and what they use."""

from dataclasses import replace

from sublet.controllers.framework.cluster import ClusterDelta, Pod, PodProfile, Usage, UsageSample
from sublet.controllers.framework.controller import NodeReading, Now, OperatorWarning, Resync, Shard
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.observer.nodes.inventory import require_fresh_sample
from sublet.controllers.observer.service import Observer
from tests.scenario import node, policy, tenant

PLAIN = policy(tenant("a"))
BALANCED = policy(tenant("a"), balance={"highThresholds": {"cpu": 75}})
WEB = Pod("default", "web", "1", {"cpu": 500}, node="n1", profile=PodProfile("Deployment/web", 9500))
WORKER = Pod(
    "default", "worker", "2", {"cpu": 500}, "a", "n1", profile=PodProfile("Deployment/a", fixed="is so")
)
BOUND = {"default/web": WEB, "default/worker": WORKER}
NOW = 1000


def step(observer, kind, *inputs):
    return [each for each in observer.step(inputs, Now(NOW, NOW)) if isinstance(each, kind)]


def watching(rules):
    observer = Observer(TrackedStore({}), Shard())
    others = {"default/waiting": replace(WEB, node=None), "default/done": replace(WEB, ended="failed")}
    others["sublet/spare"] = replace(WEB, namespace="sublet", name="spare", placeholder="spare")
    step(observer, object, rules, ClusterDelta(True, {"n1": node("n1", 4)}, BOUND | others))
    return observer


def usage(at, pods=None):
    return Usage({name: UsageSample(at, {"cpu": 3}) for name in ("n1", "unknown")}, pods)


def test_there_is_an_inventory_only_while_a_grid_has_balance():
    observer = watching(PLAIN)
    assert step(observer, PodInventory, Resync(), ClusterDelta(pods=BOUND)) == []
    assert (
        step(observer, PodInventory, BALANCED)
        == step(observer, PodInventory, Resync())
        == [PodInventory(True, BOUND)]
    )
    assert step(observer, PodInventory, ClusterDelta(pods={"default/web": None})) == [
        PodInventory(pods={"default/web": None})
    ]
    assert step(observer, PodInventory, PLAIN, ClusterDelta(pods=BOUND)) == []


def test_profiles_are_in_the_inventory_alone():
    observer = watching(BALANCED)
    [report] = step(observer, ClusterReport, Resync())
    assert report.worker_pods["a/worker"].pod == replace(WORKER, profile=None)

    relabelled = {key: replace(pod, profile=PodProfile(labels={"new": ""})) for key, pod in BOUND.items()}
    assert step(observer, object, ClusterDelta(pods=relabelled)) == [PodInventory(pods=relabelled)]


def test_a_reading_has_the_whole_node_and_its_pods_and_is_dated_by_its_sample():
    samples = {key: UsageSample(990, {"cpu": 1}) for key in BOUND}
    [reading] = step(watching(BALANCED), NodeReading, usage(990, samples))

    assert (reading.time, reading.event.allocatable["cpu"], reading.event.usage) == (990, 4, {"cpu": 3})
    assert [(pod.uid, pod.priority, pod.prod, pod.evictable) for pod in reading.event.pods] == [
        ("1", 9500, True, True),
        ("2", 0, None, False),
    ]


def test_only_a_new_and_fresh_sample_is_published():
    observer = watching(PLAIN)
    times = [NOW - 181, NOW + 181, NOW - 180, NOW - 10, NOW - 10, NOW - 20, NOW + 2]
    published = [reading.time for at in times for reading in step(observer, NodeReading, usage(at))]
    assert published == [NOW - 180, NOW - 10, NOW]


def test_trouble_is_said_once_and_only_where_there_is_balance():
    trouble, observer = Usage(trouble="Forbidden."), watching(PLAIN)
    assert step(observer, OperatorWarning, trouble) == []

    said = step(observer, OperatorWarning, BALANCED, trouble, trouble, usage(NOW), trouble)
    assert [each.message.split()[0] for each in said] == ["Forbidden."] * 2


def test_samples_that_are_all_stale_are_trouble():
    assert require_fresh_sample(usage(NOW), NOW) == usage(NOW)
    assert "within 180 s of now" in require_fresh_sample(usage(NOW - 181), NOW).trouble
