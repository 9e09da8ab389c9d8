"""The balancer's CPU time to read every node's usage and plan one round of moves.

Each node has 30 pods. The baseline is a tenth as many nodes. Each case runs in its own process, whose peak
memory includes the pod inventory and the events.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from random import Random
from typing import NamedTuple

import click

from loadtest.benchmarks.measuring import print_header, print_row, spread
from loadtest.stack.documents import document
from sublet.api.envelope import Envelope
from sublet.api.events import NodeMetric, PodReading
from sublet.api.policy import Policy
from sublet.controllers.balancer.service import Balancer
from sublet.controllers.framework.cluster import Node, Pod, PodProfile
from sublet.controllers.framework.constraints import Constraints
from sublet.controllers.framework.controller import AT_ONCE, Now, Shard
from sublet.controllers.framework.messages.balancer import BalancerReport, PodInventory
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.resources import thousandths
from sublet.controllers.framework.store import TrackedStore
from sublet.runtime.process import collect_garbage_seldom

PODS_PER_NODE = 30
SIZE = {"cpu": 100, "memory": 100 * 2**30, "pods": 110}
BALANCE = {
    "lowThresholds": {"cpu": 70, "memory": 70},
    "highThresholds": {"cpu": 70, "memory": 70},
    "prodHighThresholds": {"cpu": 60},
    "samples": 1,
}


class Case(NamedTuple):
    one_hot_in: int
    cool: tuple[tuple[float, float], ...]
    """The percentages of cpu and memory that a cool node uses. Each node draws one pair."""


CASES = {
    "A tenth hot": Case(10, ((30, 30),)),
    "Half hot": Case(2, ((30, 30),)),
    "Half hot, little fits": Case(2, (*((69.5, 30), (30, 69.5)) * 10, (66.5, 66.5))),
}
"""In the last case, most cool nodes have spare cpu or memory but not both, so nearly every pod is tried."""


def cluster_of(nodes: int, case: Case) -> tuple[ClusterReport, PodInventory, list[Envelope]]:
    random, inventory, readings = Random(0), PodInventory(full=True), []
    policy = Policy.model_validate({"grids": [document("Grid", "g", balance=BALANCE)]})
    report = ClusterReport(full=True, policy=policy)
    profiles = [
        PodProfile(
            f"Deployment/app-{n}",
            priority=random.choice((0, 100, 9500)),
            constraints=Constraints({"zone": str(n % 3)} if n % 2 else {}),
        )
        for n in range(nodes)
    ]
    for n in range(nodes):
        node, pods = f"node-{n}", []
        report.nodes[node] = Node(node, thousandths(SIZE), {"zone": str(n % 3)})
        cpu, memory = random.choice(case.cool) if n % case.one_hot_in else (90, 60)
        usage = {"cpu": cpu, "memory": memory * 2**30}
        for name in (f"pod-{n}-{each}" for each in range(PODS_PER_NODE)):
            used = {kind: total / PODS_PER_NODE * random.uniform(0.5, 1.5) for kind, total in usage.items()}
            requests, profile = thousandths({"cpu": 1, "memory": 2**30, "pods": 1}), random.choice(profiles)
            inventory.pods[f"default/{name}"] = Pod(
                "default", name, name, requests, node=node, profile=profile
            )
            pods.append(PodReading(name=name, uid=name, usage=used))
        readings.append(Envelope(node, "loadtest", 0, NodeMetric(node=node, usage=usage, pods=pods)))
    return report, inventory, readings


def measure(nodes: int, case: Case, repeats: int) -> list[str]:
    collect_garbage_seldom()
    report, inventory, readings = cluster_of(nodes, case)
    times = []
    for _ in range(repeats):
        balancer = Balancer(TrackedStore({}), Shard())
        balancer.step([inventory, report], Now(0, 0))
        outputs, inputs, steps_s = [], readings, []
        while inputs or balancer.next_deadline() == AT_ONCE:
            began = time.process_time()
            outputs += balancer.step(inputs, Now(0, 0))
            steps_s.append(time.process_time() - began)
            inputs = []
        times.append(sum(steps_s))
    moves = sum(len(each.moves) for each in outputs if isinstance(each, BalancerReport))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return [f"{moves:,}", spread(times), f"{max(steps_s):.2f} s", f"{peak_mb:.0f} MB"]


@click.command(help=__doc__)
@click.option("--nodes", default=5000, show_default=True, type=click.IntRange(10))
@click.option("--repeats", default=5, show_default=True, type=click.IntRange(1))
def main(nodes: int, repeats: int) -> None:
    print_header("Case", "Nodes", "Moves", "CPU time", "Longest step", "Peak memory")
    for name, case in CASES.items():
        for size in (nodes // 10, nodes):
            with ProcessPoolExecutor(1) as process:
                print_row(name, f"{size:,}", *process.submit(measure, size, case, repeats).result())


if __name__ == "__main__":
    main()
