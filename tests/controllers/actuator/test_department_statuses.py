import pytest

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.metrics.catalog import Metric
from sublet.controllers.metrics.grids import grid_samples
from tests.scenario import GPU, department, flavors, gpus, node, policy, pool, tenant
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


@pytest.fixture
def gpu_grid():
    """The team runs three workers: on the A100 that it reserves, and on two T4s of its department."""
    team = tenant("a", pool(size={"cpu": 1} | gpus(1)), parent="d", reserved=gpus(a100=1))
    nodes = [node(name, {"cpu": 4} | gpus(n), flavor=name) for name, n in (("a100", 1), ("t4", 2))]
    tree = department("d", reserved=gpus(a100=1, t4=2)), team
    return StoredPolicyScenario(*tree, nodes=nodes, flavors=flavors("a100", "t4")).submit("a", 3)


def test_a_status_has_amounts_by_flavor(gpu_grid):
    gpu_grid.run(until=20)

    def amounts(name, field):
        return [gpu_grid.status("Tenant", name)[field].get(each, 0) for each in gpus(0, a100=0, t4=0)]

    assert amounts("a", "reserved") == amounts("a", "inForce") == [1, 1, 0]
    assert amounts("a", "held") == amounts("d", "held") == amounts("d", "reserved") == [3, 1, 2]
    assert amounts("a", "borrowed") == [2, 0, 2]


def test_metrics_have_amounts_by_flavor(gpu_grid):
    scaler, plan = gpu_grid.engine.controllers["scaler"], Cache()
    step = scaler.step

    def watched_step(inputs, now):
        plan.read(outputs := step(inputs, now))
        return outputs

    scaler.step = watched_step
    gpu_grid.run(until=20)
    samples = list(grid_samples(scaler.cache, plan, 20))

    def amounts(metric):
        return {
            s.labels["resource"]: s.value
            for s in samples
            if s.metric is metric and GPU in s.labels["resource"]
        }

    assert amounts(Metric.RESERVED) == gpus(1, a100=1, t4=0)
    assert amounts(Metric.HELD) == amounts(Metric.DEPARTMENT_HELD) == gpus(3, a100=1, t4=2)
    assert amounts(Metric.BORROWED) == gpus(2, a100=0, t4=2)
