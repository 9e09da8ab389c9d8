"""CPU time and memory with ten times as many of a tenant's own pods waiting, on the simulated cluster.

Two tenants' pods of several sizes and priorities arrive in small batches at a full grid. When all of them
wait, the running pods finish in batches of the same size, until every pod has run.
"""

import gc
import time
import tracemalloc
from itertools import count, islice
from random import Random
from typing import NamedTuple

import click

from loadtest.benchmarks.measuring import print_header, print_row
from loadtest.stack.documents import document
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.api.envelope import Envelope
from sublet.api.events import WorkerChanged
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import Node, Pod, PodProfile
from sublet.controllers.framework.resources import thousandths
from sublet.controllers.scaler.service import Scaler
from sublet.simulation.engine import Actor, Engine

TENANTS = ("a", "b")
NODES, NODE_CORES = 10, 16
_BATCH_EVERY_S = 0.1


class Cost(NamedTuple):
    arrival_s: float
    drain_s: float
    megabytes: float


class _Nobody(Actor):
    def next_time(self) -> None:
        return None

    def advance(self, time: float) -> None:
        """The pods need no application."""


class FullGrid:
    def __init__(self, batch: int, sizes: int) -> None:
        self._batch, self._sizes = batch, sizes
        self._random, self._numbers = Random(0), count()
        self._cluster = SimulatedCluster(pod_start_s=0)
        for number in range(NODES):
            self._cluster.put_node(Node(f"node-{number}", thousandths({"cpu": NODE_CORES, "pods": 110})))
        reserved = {"cpu": NODES * NODE_CORES // len(TENANTS)}
        policy = {
            "grids": [document("Grid", "main")],
            "tenants": [document("Tenant", name, reserved=reserved) for name in TENANTS],
            "pools": [document("Pool", "jobs", name, tenant=name, selector={}) for name in TENANTS],
        }
        self._engine = Engine(Policy.model_validate(policy), self._cluster, 0)
        scaler = self._engine.controllers["scaler"]
        assert isinstance(scaler, Scaler)
        scaler.is_watched = True
        self._running: dict[str, None] = {}
        self._engine.listeners.append(self._on_event)
        for name in TENANTS * reserved["cpu"]:
            self._create(name, cores=1, priority=0)
        self._pass_time()

    @property
    def waiting(self) -> int:
        return sum(pod.gated for pod in self._cluster.pods.values())

    def arrive(self, pods: int) -> None:
        for created in range(0, pods, self._batch):
            for _ in range(min(self._batch, pods - created)):
                cores = 1 + 3 * self._random.randrange(self._sizes) / self._sizes
                self._create(self._random.choice(TENANTS), round(cores, 3), self._random.randrange(3))
            self._pass_time()

    def drain(self) -> None:
        while self._running:
            for key in list(islice(self._running, self._batch)):
                del self._running[key]
                self._cluster.kill(key, self._engine.time)
            self._pass_time()

    def _create(self, tenant: str, cores: float, priority: int) -> None:
        name, now = f"pod-{next(self._numbers)}", self._engine.time
        profile = PodProfile(workload=f"Job/{name}", labels={"job-name": name}, priority=priority)
        requests = thousandths({"cpu": cores, "pods": 1})
        pod = Pod(tenant, name, name, requests, gated=True, profile=profile, created_at=now)
        self._cluster.put_pod(pod, now)

    def _pass_time(self) -> None:
        self._engine.run(_Nobody(), until := self._engine.time + _BATCH_EVERY_S)
        self._engine.time = until

    def _on_event(self, envelope: Envelope) -> None:
        if isinstance(event := envelope.event, WorkerChanged) and event.state == "ready":
            self._running[f"{event.tenant}/{event.worker}"] = None


def measure(pods: int, batch: int, sizes: int) -> Cost:
    """Memory is traced in a run of its own, since tracing is slow."""
    grid = FullGrid(batch, sizes)
    gc.collect()
    began = time.process_time()
    grid.arrive(pods)
    arrived = time.process_time()
    if (waiting := grid.waiting) != pods:
        raise click.ClickException(f"{waiting} pods wait, and {pods} should.")
    grid.drain()
    drained = time.process_time()
    if waiting := grid.waiting:
        raise click.ClickException(f"{waiting} pods never ran.")
    grid = FullGrid(batch, sizes)
    tracemalloc.start()
    grid.arrive(pods)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return Cost(arrived - began, drained - arrived, peak / 1e6)


@click.command(help=__doc__)
@click.option("--pods", type=click.IntRange(1), default=1000, show_default=True, help="The smaller number.")
@click.option("--batch", type=click.IntRange(1), default=10, show_default=True)
@click.option("--sizes", type=click.IntRange(1), default=6, show_default=True)
def main(pods: int, batch: int, sizes: int) -> None:
    print_header("Waiting pods", "CPU time until all wait", "CPU time until all have run", "Memory")
    costs = []
    for each in (pods, 10 * pods):
        costs.append(cost := measure(each, batch, sizes))
        print_row(f"{each:,}", f"{cost.arrival_s:.2f} s", f"{cost.drain_s:.2f} s", f"{cost.megabytes:.1f} MB")
    print_row("As a multiple", *(f"{many / few:.1f}" for few, many in zip(*costs, strict=True)))


if __name__ == "__main__":
    main()
