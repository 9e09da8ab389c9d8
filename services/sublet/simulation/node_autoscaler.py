"""A simulated Cluster Autoscaler: it boots nodes for pending pods, and removes nodes that stay empty."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.adapters.cluster.simulated.scheduler import SchedulingNeeds
from sublet.adapters.files.cluster import NodeGroup
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import HOSTNAME, Taint
from sublet.controllers.framework.resources import ONE, Resources, thousandths
from sublet.simulation.results.model import NodeGroupHours

HOUR_S = 3600


def node_of(group: NodeGroup, number: int) -> Node:
    taints = tuple(Taint(t.key, t.value, t.effect) for t in group.taints if t.effect != "PreferNoSchedule")
    name = f"{group.name}-{number}"
    allocatable = {"pods": 110 * ONE} | thousandths(group.allocatable)
    return Node(name, allocatable, group.labels | {HOSTNAME: name}, taints)


@dataclass(slots=True)
class _Machine:
    node: Node
    requested_at: float
    up: bool = False
    empty_since: float | None = None


@dataclass(slots=True)
class _Fleet:
    """The machines of one node group, and what they have cost."""

    group: NodeGroup
    machines: list[_Machine] = field(default_factory=list)
    created: int = 0
    peak: int = 0
    removed_s: float = 0
    """The seconds that were billed for machines that are gone."""

    def next_node(self) -> Node:
        return node_of(self.group, self.created + 1)

    def order(self, time: float) -> _Machine:
        machine = _Machine(self.next_node(), time)
        self.machines.append(machine)
        self.created += 1
        self.peak = max(self.peak, len(self.machines))
        return machine

    def remove(self, machine: _Machine, time: float) -> None:
        self.machines.remove(machine)
        self.removed_s += time - machine.requested_at

    def due(self, machine: _Machine) -> float:
        """Return when the machine finishes booting or, once it is up, when it is removed."""
        if not machine.up:
            return machine.requested_at + self.group.startup
        if machine.empty_since is None or sum(each.up for each in self.machines) <= self.group.min:
            return math.inf
        return machine.empty_since + self.group.empty_for

    def hours(self, until: float) -> float:
        return (self.removed_s + sum(max(until - each.requested_at, 0) for each in self.machines)) / HOUR_S


class NodeAutoscaler:
    def __init__(self, cluster: SimulatedCluster, groups: Sequence[NodeGroup], start: float) -> None:
        self._cluster = cluster
        self._start = start
        self._fleets = [_Fleet(group) for group in groups]
        self._seen_version: int | None = None
        self._due = math.inf
        for fleet in self._fleets:
            for _ in range(fleet.group.min):
                self._bring_up(fleet.order(start), start)

    def next_time(self) -> float | None:
        return None if self._due == math.inf else self._due

    def advance(self, time: float) -> None:
        """With a `startup` or an `emptyFor` of zero, `next_time` may be this same time."""
        if time < self._due and self._version() == self._seen_version:
            return
        for fleet, machine in self._machines():
            if not machine.up and fleet.due(machine) <= time:
                self._bring_up(machine, time)
        for fleet, machine in self._machines():
            if not (machine.up and self._is_removable(machine.node.name)):
                machine.empty_since = None
            elif machine.empty_since is None:
                machine.empty_since = time
            elif fleet.due(machine) <= time:
                self._cluster.remove_node(machine.node.name, time)
                fleet.remove(machine, time)
        self._scale_up(time)
        self._seen_version = self._version()
        self._due = min((fleet.due(machine) for fleet, machine in self._machines()), default=math.inf)

    def values(self) -> list[tuple[Node, dict[str, float]]]:
        """Return each node that is up, with the custom metrics of its group."""
        return [(machine.node, fleet.group.values) for fleet, machine in self._machines() if machine.up]

    def summary(self, until: float) -> list[NodeGroupHours]:
        """`until` must be no earlier than the removal of the last node."""
        run_hours = (until - self._start) / HOUR_S
        return [
            NodeGroupHours(fleet.group.name, fleet.hours(until), fleet.peak, fleet.peak * run_hours)
            for fleet in self._fleets
        ]

    def _version(self) -> int:
        """Count the scheduler's changes that can affect pending pods or empty nodes."""
        return self._cluster.scheduler.version - self._cluster.scheduler.shuffles

    def _machines(self) -> Iterator[tuple[_Fleet, _Machine]]:
        return ((fleet, machine) for fleet in self._fleets for machine in fleet.machines.copy())

    def _is_removable(self, name: str) -> bool:
        return self._cluster.scheduler.is_empty(name) and self._cluster.nodes[name].lock is None

    def _bring_up(self, machine: _Machine, time: float) -> None:
        machine.up = True
        self._cluster.put_node(machine.node, time)

    def _scale_up(self, time: float) -> None:
        """Pack pending pods first-fit, largest first, onto booting nodes and then onto new ones."""
        booting: list[tuple[Node, Resources]] = [(m.node, {}) for _, m in self._machines() if not m.up]
        unpinned = (needs for needs in self._cluster.scheduler.waiting.values() if needs.pin is None)
        for needs, alike in groupby(sorted(unpinned, key=_size, reverse=True)):
            # A node that does not fit one pod will not fit the next identical pod either.
            index = 0
            for _ in alike:
                while index < len(booting) and not needs.met_by(*booting[index]):
                    index += 1
                if index == len(booting):
                    if (fleet := self._fleet_for(needs)) is None:
                        break
                    booting.append((fleet.order(time).node, {}))
                used = booting[index][1]
                for name, amount in needs.requests.items():
                    used[name] = used.get(name, 0) + amount

    def _fleet_for(self, needs: SchedulingNeeds) -> _Fleet | None:
        growable = (fleet for fleet in self._fleets if len(fleet.machines) < fleet.group.max)
        return next((fleet for fleet in growable if needs.met_by(fleet.next_node(), {})), None)


def _size(needs: SchedulingNeeds) -> tuple[int, int]:
    return (needs.requests.get("cpu", 0), needs.requests.get("memory", 0))
