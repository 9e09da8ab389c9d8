"""The CPU time from a task's submission until it has its nodes.

All services run in one thread on the simulated cluster. The baseline is a task with no placement.
"""

import time
from random import Random

import click

from loadtest.benchmarks.measuring import print_header, print_row, spread
from loadtest.stack.documents import document
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.api.events import NodeMetric, Placement, TaskSubmitted
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.resources import thousandths
from sublet.simulation.cluster_setup import populate_cluster
from sublet.simulation.engine import Engine

CASES = {
    "No placement": None,
    "A label": Placement(select="node.labels.rack != 'rack-{n}'"),
    "A live value": Placement(select="node.values.latency < 5{n}.0"),
    "A value and usage": Placement(
        select="node.values.latency < 5{n}.0 && node.usage.cpu < node.allocatable.cpu / 2"
    ),
    "A live value, 16 hosts": Placement(
        select="node.values.latency < 6{n}.0", count=16, topology="DifferentHosts"
    ),
    "A live value, exclusive": Placement(select="node.values.latency < 7{n}.0", exclusive=True),
}
"""Each repeat gets its own `select` expression, so that no result is cached from the one before."""


def grid_of(nodes: int) -> Engine:
    pool = document(
        "Pool", "p", "default", tenant="a", targetRef={"name": "p"}, worker={"requests": {"cpu": 1}}
    )
    policy = Policy.model_validate(
        {"grids": [document("Grid", "g")], "tenants": [document("Tenant", "a")], "pools": [pool]}
    )
    cluster, random = SimulatedCluster(5), Random(0)
    for n in range(nodes):
        cluster.put_node(
            Node(f"node-{n}", thousandths({"cpu": 16, "pods": 110}), {"rack": f"rack-{n % 100}"})
        )
    engine = Engine(populate_cluster(cluster, policy, 0, node_per_grid=False), cluster, 0)
    for name in cluster.nodes:
        usage, values = {"cpu": random.uniform(0, 16)}, {"latency": random.uniform(1, 100)}
        engine.publish(NodeMetric(node=name, usage=usage, values=values))
    engine.settle()
    return engine


def milliseconds_to_place(engine: Engine, task: TaskSubmitted) -> float:
    def taken() -> int:
        bound = sum(pod.node is not None for pod in engine.cluster.pods.values())
        return bound + sum(node.lock is not None for node in engine.cluster.nodes.values())

    before, began = taken(), time.process_time()
    engine.publish(task)
    engine.settle()
    spent = time.process_time() - began
    if taken() == before:
        raise click.ClickException(f"Task {task.task} was not placed.")
    return spent * 1000


@click.command(help=__doc__)
@click.option("--nodes", default=5000, show_default=True)
@click.option("--repeats", default=9, show_default=True)
def main(nodes: int, repeats: int) -> None:
    print_header("Task", "CPU time")
    for name, placement in CASES.items():
        engine, times = grid_of(nodes), []
        for n in range(repeats + 1):
            select = placement and placement.select and placement.select.format(n=n)
            own = placement and placement.model_copy(update={"select": select})
            times.append(milliseconds_to_place(engine, TaskSubmitted(task=str(n), tenant="a", placement=own)))
        # Drop the first repeat, which also loads the CEL library.
        del times[0]
        print_row(name, spread(times, "{:.0f} ms"))


if __name__ == "__main__":
    main()
