"""Runs a workload under a policy, and returns the results and the warnings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sublet.adapters.files.cluster import ClusterFile
from sublet.adapters.files.workload import Workload
from sublet.api.envelope import Envelope
from sublet.api.events import AnyTaskEvent
from sublet.api.policy import Policy
from sublet.api.policy.flavors import with_totals
from sublet.controllers.framework.controller import OperatorWarning, earliest
from sublet.controllers.framework.resources import ONE
from sublet.simulation.actors.external_queue import SimulatedApplications
from sublet.simulation.actors.node_monitor import NodeMonitor
from sublet.simulation.actors.own_pods import SimulatedJobs
from sublet.simulation.actors.own_queue import SimulatedWorkers
from sublet.simulation.actors.placed_tasks import PlacedTasks
from sublet.simulation.cluster_setup import (
    build_engine,
    flavors_by_pool,
    for_own_pods,
    taints_of,
    without_sources,
)
from sublet.simulation.engine import Actor
from sublet.simulation.grid_nodes import whole_capacity
from sublet.simulation.results.collector import ResultCollector
from sublet.simulation.results.model import RunResult

Listener = Callable[[Envelope], None]


@dataclass(frozen=True, slots=True)
class SimulationOptions:
    nodes: ClusterFile | None = None
    pod_start_s: float = 5
    seed: int = 0


def simulate(
    policy: Policy, workload: Workload, options: SimulationOptions, listeners: Sequence[Listener] = ()
) -> tuple[RunResult, list[OperatorWarning]]:
    pods = replace(workload, tasks=[task for task in workload.tasks if task.event.own_pod])
    workload = replace(workload, tasks=[task for task in workload.tasks if not task.event.own_pod])
    simulated = for_own_pods(without_sources(policy), (task.event for task in pods.tasks))
    engine = build_engine(simulated, options.nodes, options.pod_start_s, workload.start)
    # For speed, leave out each controller and actor that would have nothing to do.
    has_placed = any(task.event.placement or task.event.token for task in workload.tasks)
    has_work = {"reserver": has_placed, "balancer": policy.has_balance, "warmer": policy.headrooms}
    engine.leave_out([service for service, work in has_work.items() if not work])
    has_own_queue = any(tenant.spec.queue == "sublet" for tenant in policy.tenants)
    applications = [SimulatedApplications(policy, workload, engine.publish, options.seed)]
    workers = [SimulatedWorkers(policy, workload, engine)] if has_own_queue else []
    placed = [PlacedTasks(policy, workload, engine)] if has_placed else []
    monitor = [NodeMonitor(policy, engine)] if has_placed else []
    collector = ResultCollector(
        policy, workload.start, engine.cluster.nodes, flavors_by_pool(policy, options.nodes)
    )

    def report_row(event: AnyTaskEvent) -> None:
        collector.on_event(Envelope("", "simulation", engine.time, event))

    taints = taints_of(options.nodes)
    jobs = [SimulatedJobs(simulated, pods, engine.cluster, report_row, taints)] if pods.tasks else []
    # The actors listen last, because they may answer an event with one of their own.
    engine.listeners += [*listeners, collector.on_event]
    engine.listeners += [
        each.on_event for kind in (monitor, applications, workers, placed, jobs) for each in kind
    ]
    engine.run(ActorGroup((*applications, *workers, *placed, *jobs, *monitor)))
    run = collector.result(_capacity_cores(policy, options.nodes))
    if engine.nodes is not None:
        end = max(run.start + run.duration_s, engine.nodes_changed_at)
        run = replace(run, node_groups=engine.nodes.summary(end))
    return run, [*engine.warnings, *collector.warnings.values()]


class ActorGroup(NamedTuple):
    actors: Sequence[Actor]

    def next_time(self) -> float | None:
        return earliest([actor.next_time() for actor in self.actors])

    def advance(self, time: float) -> None:
        for actor in self.actors:
            actor.advance(time)

    def dispatch(self, time: float) -> bool:
        return sum(actor.dispatch(time) for actor in self.actors) > 0


def _capacity_cores(policy: Policy, nodes: ClusterFile | None) -> float:
    """Return the cores of all grids, or 0 if the grids limit only other resources."""
    if nodes is None:
        return sum(whole_capacity(grid, policy).get("cpu", 0) for grid in policy.grids) / ONE
    on_nodes = sum(group.max * group.allocatable.get("cpu", 0) for group in nodes.node_groups)
    stated = (with_totals(grid.spec.capacity, grid.spec.flavors) for grid in policy.grids)
    return min(on_nodes, sum(capacity.get("cpu", math.inf) for capacity in stated))
