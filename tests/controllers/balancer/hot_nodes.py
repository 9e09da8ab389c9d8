"""A grid that balances its nodes, and the readings that make them hot."""

from sublet.api.events import NodeMetric, PodReading
from tests.scenario import Scenario, hosts, tenant

BALANCE = {"lowThresholds": {"cpu": 40}, "highThresholds": {"cpu": 70}, "samples": 1}


def grid_of(*pools, nodes=2, **spec):
    others = spec.pop("others", ())
    return Scenario(tenant("a", *pools), *others, nodes=hosts(nodes, size=4), balance=BALANCE, **spec)


def measure(grid, until, cores_each=1.0):
    """A reading of every node each 30 s."""
    while grid.engine.time < until:
        for name in grid.cluster.nodes:
            pods = [pod for pod in grid.cluster.pods.values() if pod.node == name]
            readings = [PodReading(name=pod.name, usage={"cpu": cores_each}) for pod in pods]
            grid.tell(NodeMetric(node=name, usage={"cpu": cores_each * len(pods)}, pods=readings))
        grid.run(until=min(until, grid.engine.time + 30))
    return grid
