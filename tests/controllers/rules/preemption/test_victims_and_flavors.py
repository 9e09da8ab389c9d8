"""A Pool that runs on several flavors claims in each of them, with one set of pods."""

from collections import Counter

from sublet.api.events import Eviction
from tests.scenario import GRACE, POD_START, Scenario, flavors, gpus, node, pool, tenant


def lent_gpus(**reserved):
    nodes = [node(name, gpus(2), flavor=name) for name in ("a100", "t4")]
    owner = tenant("a", pool(size=gpus(1)), reserved=gpus(**reserved))
    return Scenario(owner, tenant("b", pool(size=gpus(1))), nodes=nodes, flavors=flavors("a100", "t4"))


def test_claims_in_two_flavors_are_both_kept_on_time():
    grid = lent_gpus(a100=1, t4=2).submit("a", seconds=10).run(until=100).submit("b", 4).run(until=200)
    grid.submit("a", 3).run(until=1000)
    assert Counter(eviction.node for eviction in grid.evictions) == {"a100": 1, "t4": 2}
    assert grid.starts("a")[1:] == [200 + GRACE + POD_START] * 3
    assert len({eviction.claimant_pod for eviction in grid.evictions}) == 3


def test_a_template_that_has_never_run_costs_one_victim_at_first_and_not_one_in_each_flavor():
    grid = lent_gpus(a100=1, t4=1).submit("b", 4).run(until=100).submit("a", 2).run(until=1000)
    assert grid.times(Eviction) == [100 + GRACE, 100 + GRACE + POD_START]


def test_the_victim_is_in_the_reserved_flavor_though_another_would_lose_less():
    grid = lent_gpus(a100=1).submit("b", 2).run(until=1000).submit("b", 2).run(until=1100)
    assert [eviction.node for eviction in grid.submit("a").run(until=2000).evictions] == ["a100"]
