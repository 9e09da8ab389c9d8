import pytest

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.metrics.catalog import Metric
from sublet.controllers.metrics.grids import grid_samples
from tests.scenario import department, policy, tenant
from tests.status_scenario import StoredPolicyScenario

TREE = (
    department("top"),
    department("d", parent="top", reserved=6),
    tenant("a", parent="d", reserved=3),
    tenant("b", parent="top", reserved=1),
    tenant("c", reserved=3),
)


@pytest.fixture(scope="module")
def grid():
    return StoredPolicyScenario(*TREE, capacity=10).submit("b", 1).submit("a", 12).run(until=20)


def figures(status, *names):
    return *(status[name]["cpu"] for name in names), status["waiting"]


def test_a_department_sums_its_subtree(grid):
    names = "reserved", "inForce", "held", "borrowed"
    assert figures(grid.status("Tenant", "a"), *names) == (3, 3, 9, 6, 3)
    assert figures(grid.status("Tenant", "d"), *names) == (6, 6, 9, 3, 3)
    assert figures(grid.status("Tenant", "top"), *names) == (7, 7, 10, 3, 3)


def test_the_grid_counts_nothing_twice(grid):
    assert figures(grid.status("Grid", "main"), "reserved", "held") == (10, 10, 3)


def test_departments_have_metrics_apart_from_teams():
    cache = Cache()
    cache.read([ClusterReport(full=True, policy=policy(*TREE))])
    samples = list(grid_samples(cache, cache, 0))
    assert {s.labels["tenant"]: s.value for s in samples if s.metric is Metric.RESERVED} == {
        "a": 3,
        "b": 1,
        "c": 3,
    }
    departments = [s for s in samples if s.metric is Metric.DEPARTMENT_RESERVED]
    assert [(s.labels["department"], s.labels["parent"], s.value) for s in departments] == [
        ("top", "", 7),
        ("d", "top", 6),
    ]
