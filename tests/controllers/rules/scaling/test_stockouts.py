"""An elastic grid whose node group is at its maximum."""

from sublet.adapters.files.cluster import ClusterFile
from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.events import Eviction, Reservation, TaskStarted, TaskSubmitted
from sublet.controllers.scaler.stockout import NODE_WITHIN_S
from sublet.simulation.node_autoscaler import NodeAutoscaler
from sublet.simulation.simulate import SimulationOptions, simulate
from tests.controllers.rules.lent_grid import HOUR, only_for
from tests.scenario import GRACE, Scenario, node, policy, pool, tenant

CLAIMED_AT = 300


def play(*, most_nodes, size=1, borrowed=8):
    rules = policy(
        tenant("a", pool(size=size), reserved=4), tenant("b", reserved=4), capacity=16, elastic=True
    )
    group = {"name": "n", "min": 0, "max": most_nodes, "startup": "1m", "allocatable": {"cpu": 4}}
    arrivals = [("b", 0, 3000)] * borrowed + [("a", CLAIMED_AT, 100)] * 2
    tasks = [
        WorkloadTask(at, seconds, None, TaskSubmitted(task=str(number), tenant=name))
        for number, (name, at, seconds) in enumerate(arrivals)
    ]
    log, cluster = [], ClusterFile.model_validate({"nodeGroups": [group]})
    simulate(rules, Workload(0, tasks), SimulationOptions(cluster, pod_start_s=5), [log.append])
    return log


def of(log, kind, name):
    return [each for each in log if isinstance(each.event, kind) and each.event.tenant == name]


def test_when_no_node_comes_the_claimant_says_so_and_then_reclaims():
    log = play(most_nodes=2)
    starts = [each.time - CLAIMED_AT for each in of(log, TaskStarted, "a")]
    assert starts == [NODE_WITHIN_S + GRACE + 5, NODE_WITHIN_S + GRACE + 10]
    assert len(of(log, Eviction, "b")) == 2
    overdue = next(each.event for each in of(log, Reservation, "a") if each.event.overdue_pool)
    assert overdue.reason == "Unschedulable"
    assert "nodes are available" in overdue.message


def test_its_victims_free_a_place_where_it_fits_and_the_borrowers_pending_pods_do_not_take_it():
    log = play(most_nodes=2, size=3, borrowed=12)
    assert len({each.event.node for each in of(log, Eviction, "b")}) == 1
    assert len(of(log, Eviction, "b")) == 3
    assert of(log, TaskStarted, "a")[0].time == CLAIMED_AT + NODE_WITHIN_S + GRACE + 5


def test_a_node_that_comes_costs_nobody_any_work():
    assert not of(play(most_nodes=3), Eviction, "b")


def test_a_pod_that_no_node_would_take_does_not_keep_the_grid_from_growing_for_others():
    tenants = tenant("a", reserved=2), tenant("b", reserved=4), tenant("c", reserved=20)
    grid = Scenario(*tenants, capacity=40, elastic=True, nodes=[node("first", 4)])
    group = {"name": "n", "min": 0, "max": 10, "startup": "1m", "allocatable": {"cpu": 4}}
    grid.engine.nodes = NodeAutoscaler(
        grid.cluster, ClusterFile.model_validate({"nodeGroups": [group]}).node_groups, 0
    )
    grid.cluster.scheduling_failure = only_for("b", "pod has unbound immediate PersistentVolumeClaims")
    grid.submit("a", 8).run(until=100).submit("b").run(until=2000).submit("c", 16).run(until=2 * HOUR)
    assert grid.workers == {"a": 8, "b": 0, "c": 16}
    assert len(grid.evictions) <= 1
