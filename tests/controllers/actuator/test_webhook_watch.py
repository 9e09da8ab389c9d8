"""A Pool with a selector says when its new pods are no longer gated."""

from tests.controllers.actuator.test_ownership import webhook_is
from tests.own_pods import own_pods
from tests.scenario import tenant
from tests.status_scenario import StoredPolicyScenario


def test_a_pool_is_unavailable_from_the_loss_of_the_webhook_until_its_return():
    grid = StoredPolicyScenario(tenant("a", own_pods(), reserved=4), capacity=4).run(until=10)
    [pool] = grid.engine.controllers["actuator"].policy.pools
    seen = []

    for state in ("down", "up", "unsure", "down", "up"):
        webhook_is(grid, state).run(until=grid.engine.time + 10)
        seen.append(grid.condition_state("Pool", pool.name, "Available")[1])

    assert seen == ["Deciding", "Deciding", "Deciding", "WebhookUnreachable", "Deciding"]
