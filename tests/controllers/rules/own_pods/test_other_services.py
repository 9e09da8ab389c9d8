"""What the balancer, the reserver, the ledger and the metrics make of a tenant's own pods."""

import pytest

from sublet.api.events import TaskEnded, TaskSubmitted
from sublet.controllers.framework.cluster.objects import GANG
from sublet.controllers.metrics.catalog import Metric
from sublet.controllers.metrics.collectors import ScalerMetrics
from tests.controllers.balancer.hot_nodes import BALANCE, measure
from tests.own_pods import PodScenario, own_pods
from tests.scenario import GRACE, POD_START, hosts, node, pool, tenant


def hot(**profile):
    grid = PodScenario(tenant("a", own_pods(), reserved=4), nodes=hosts(2, size=4), balance=BALANCE)
    return measure(grid.create("a", 3, **profile).run(until=10), until=1000)


def test_a_preemptible_pod_leaves_a_hot_node_after_notice():
    grid = hot()
    assert [each.reason for each in (*grid.served, *grid.evictions)] == ["NodeOverloaded"] * 2
    assert sorted(pod.node for pod in grid.cluster.pods.values()) == ["n1", "n1", "n2"]


@pytest.mark.parametrize(
    ("profile", "why"),
    [
        ({"preemptible": False}, "is not preemptible"),
        ({"labels": {GANG: "x"}, "gang_size": 3}, "is in a gang"),
    ],
)
def test_any_other_pod_stays_on_a_hot_node(profile, why):
    grid = hot(**profile)
    assert (grid.served, grid.running("a")) == ([], ["a-1", "a-2", "a-3"])
    assert any(why in each.message for each in grid.engine.warnings)


@pytest.mark.parametrize(("preemptible", "evictions"), [(True, 1), (False, 0)])
def test_a_hold_is_granted_only_once_the_pods_on_its_node_have_gone(preemptible, evictions):
    owner = tenant("a", own_pods(), reserved=0 if preemptible else 1)
    grid = PodScenario(owner, tenant("b", reserved=4), nodes=[node("n1", 4), node("n2", 1)])
    grid.create("a", gated=False, preemptible=preemptible, seconds=2000).run(until=10)
    grid.place("b", exclusive=True, drainTimeout=100, select='node.name == "n1"').run(until=1500)
    assert len(grid.evictions) == evictions
    assert ("granted" in dict(grid.holds("b:1"))) == preemptible
    assert "granted" in dict(grid.run(until=3000).holds("b:1"))


@pytest.mark.parametrize(
    ("pools", "named", "reason"),
    [([own_pods()], None, "NoPool"), ([own_pods(), pool("workers")], "a", "UnknownPool")],
)
def test_a_task_for_a_pool_with_a_selector_is_refused_for_that(pools, named, reason):
    grid = PodScenario(tenant("a", *pools), capacity=4)
    [ended] = grid.tell(TaskSubmitted(task="t", tenant="a", pool=named)).run(until=100).events(TaskEnded)
    assert (ended.reason, ended.message[:22]) == (reason, "Pool a has a selector,")


def test_the_metrics_count_pods_under_their_pool():
    grid = PodScenario(
        tenant("a", own_pods(), reserved=4), tenant("b", own_pods("b"), reserved=4), capacity=8
    )
    scaler, recorded = grid.watch().engine.controllers["scaler"], []
    metrics, step = ScalerMetrics(scaler, {}, recorded.append), scaler.step

    def measured_step(inputs, now):
        metrics.on_step(inputs, outputs := step(inputs, now), now)
        return outputs

    scaler.step = measured_step
    grid.create("a", 10).run(until=100).create("b").run(until=1000)

    samples = list(metrics.samples(1000))
    counted = Metric.WAITING, Metric.RUNNING, Metric.LOST_WORK
    assert [[s.value for s in samples if s.metric is metric] for metric in counted] == [
        [3, 0],
        [7, 1],
        [100 + GRACE - POD_START, 0],
    ]
    assert recorded == [(Metric.RECLAIM, GRACE, {"grid": "main"})]
    assert {s.labels["pool"] for s in samples if "pool" in s.labels} == {"a", "b"}
