"""A claimant's pods are made when its notices are served, and wait at the gate."""

from sublet.controllers.framework.cluster import CallResult, Evict
from tests.scenario import GRACE, LONG, pool, tenant
from tests.status_scenario import StoredPolicyScenario

DEADLINE = 200


def claimed(size=1):
    grid = StoredPolicyScenario(
        tenant("a", reserved=6), tenant("b", pool(size=size), reserved=4), capacity=10
    )
    return grid.submit("a", 10, seconds=LONG).run(until=20).submit("b", 3)


def gated(grid):
    """Of each of the claimant's pods."""
    return [pod.gated for pod in grid.cluster.pods.values() if pod.deployment == "b"]


def test_they_are_made_with_the_notices_and_are_the_ones_that_run():
    grid = claimed().run(until=21)
    waiting = {pod.uid for pod in grid.cluster.pods.values() if pod.gated}
    assert gated(grid) == [True] * 3

    grid.run(until=DEADLINE + 10)
    assert {pod.uid for pod in grid.cluster.pods.values() if pod.deployment == "b" and pod.ready} == waiting
    assert grid.cluster.deployments["default/b"].replicas == 3


def test_they_go_again_if_the_claim_does():
    grid = claimed().run(until=DEADLINE - 5)
    assert gated(grid) == [True] * 3

    grid.store("Pool", "b", {"tenant": "b", "targetRef": {"name": "b"}, "maxReplicas": 1}, generation=2)
    grid.run(until=DEADLINE - 1)

    assert gated(grid) == [True]


def test_a_budget_that_covers_both_tenants_and_that_they_use_up_costs_one_more_grace():
    grid = claimed()
    cluster, apply = grid.cluster, grid.cluster.apply

    def with_at_most_three_unavailable(call, time):
        expected = sum(each.replicas for each in cluster.deployments.values())
        available = sum(pod.ready and pod.killed_at is None for pod in cluster.pods.values())
        if isinstance(call, Evict) and not call.overrides_budget and expected - available >= 3:
            return CallResult(call, "refused")
        return apply(call, time)

    cluster.apply = with_at_most_three_unavailable

    assert grid.run(until=DEADLINE + GRACE + 20).workers == {"a": 7, "b": 3}


def test_a_large_worker_gets_one_pod_for_its_several_victims():
    grid = claimed(size=4).run(until=DEADLINE - 1)

    assert len(grid.served) == 4
    assert gated(grid) == [True]
