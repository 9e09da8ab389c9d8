"""A Deployment that is handed back while Sublet runs."""

from tests.scenario import GRACE, Scenario, tenant


def released(grid):
    return grid.change_deployment("a", released=True, gated=False)


def test_a_released_deployment_is_left_alone():
    grid = Scenario(tenant("a", reserved=10), capacity=10).submit("a", seconds=[20, 20, 500]).run(until=10)
    before = grid.pods("a")

    released(grid).run(until=1000)

    assert grid.pods("a") == before
    assert not grid.cluster.deployments["default/a"].gated
    assert grid.warnings == {"Released"}


def test_its_notices_are_withdrawn():
    grid = Scenario(tenant("a", reserved=2), tenant("b", reserved=2), capacity=4)
    grid.submit("a", 4).run(until=100).submit("b", 2).run(until=110)

    released(grid).run(until=110 + 2 * GRACE)

    assert len(grid.withdrawn) == len(grid.served) == 2
    assert grid.workers == {"a": 4, "b": 0}


def test_it_can_be_handed_over_again():
    grid = Scenario(tenant("a", reserved=10), capacity=10).submit("a", 2).run(until=100)
    assert released(grid).submit("a", 3).run(until=200).workers == {"a": 2}
    assert grid.change_deployment("a", released=False).run(until=300).workers == {"a": 5}
    assert grid.cluster.deployments["default/a"].gated
