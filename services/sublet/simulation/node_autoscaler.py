"""A simulated node autoscaler: nodes come slowly when pods wait, and go when they are empty."""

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
    name, allocatable = f"{group.name}-{number}", {"pods": 110 * ONE} | thousandths(group.allocatable)
    return Node(name, allocatable, group.labels | {HOSTNAME: name}, taints)


@dataclass(slots=True)
class _Machine:
    node: Node
    asked_at: float
    up: bool = False
    empty_since: float | None = None


@dataclass(slots=True)
class _Fleet:
    """The machines of one group, and what they have cost."""

    group: NodeGroup
    machines: list[_Machine] = field(default_factory=list)
    made: int = 0
    peak: int = 0
    returned_s: float = 0
    """What was billed for machines that are gone."""

    def next_node(self) -> Node:
        return node_of(self.group, self.made + 1)

    def order(self, time: float) -> _Machine:
        machine = _Machine(self.next_node(), time)
        self.machines.append(machine)
        self.made += 1
        self.peak = max(self.peak, len(self.machines))
        return machine

    def give_back(self, machine: _Machine, time: float) -> None:
        self.machines.remove(machine)
        self.returned_s += time - machine.asked_at

    def due(self, machine: _Machine) -> float:
        """When it is to come up, or to go."""
        if not machine.up:
            return machine.asked_at + self.group.startup
        if machine.empty_since is None or sum(each.up for each in self.machines) <= self.group.min:
            return math.inf
        return machine.empty_since + self.group.empty_for

    def hours(self, until: float) -> float:
        return (self.returned_s + sum(max(until - each.asked_at, 0) for each in self.machines)) / HOUR_S


class NodeAutoscaler:
    def __init__(self, cluster: SimulatedCluster, groups: Sequence[NodeGroup], start: float) -> None:
        self._cluster, self._start = cluster, start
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
            if not (machine.up and self._is_spare(machine.node.name)):
                machine.empty_since = None
            elif machine.empty_since is None:
                machine.empty_since = time
            elif fleet.due(machine) <= time:
                self._cluster.remove_node(machine.node.name, time)
                fleet.give_back(machine, time)
        self._order_for_waiting_pods(time)
        self._seen_version = self._version()
        self._due = min((fleet.due(machine) for fleet, machine in self._machines()), default=math.inf)

    def values(self) -> list[tuple[Node, dict[str, float]]]:
        """Each node that is up, with what it measures."""
        return [(machine.node, fleet.group.values) for fleet, machine in self._machines() if machine.up]

    def node_hours(self, until: float) -> dict[str, float]:
        return {fleet.group.name: fleet.hours(until) for fleet in self._fleets}

    def summary(self, until: float) -> list[NodeGroupHours]:
        """`until` is no earlier than the last node's removal."""
        run_hours = (until - self._start) / HOUR_S
        return [
            NodeGroupHours(fleet.group.name, fleet.hours(until), fleet.peak, fleet.peak * run_hours)
            for fleet in self._fleets
        ]

    def _version(self) -> int:
        """Only waiting pods and empty nodes matter here."""
        return self._cluster.scheduler.version - self._cluster.scheduler.shuffles

    def _machines(self) -> Iterator[tuple[_Fleet, _Machine]]:
        return ((fleet, machine) for fleet in self._fleets for machine in fleet.machines.copy())

    def _is_spare(self, name: str) -> bool:
        return self._cluster.scheduler.is_empty(name) and self._cluster.nodes[name].lock is None

    def _bring_up(self, machine: _Machine, time: float) -> None:
        machine.up = True
        self._cluster.put_node(machine.node, time)

    def _order_for_waiting_pods(self, time: float) -> None:
        """First fit, largest pod first, onto the nodes that are booting and then onto new ones."""
        coming: list[tuple[Node, Resources]] = [
            (each.node, {}) for _, each in self._machines() if not each.up
        ]
        unpinned = (needs for needs in self._cluster.scheduler.waiting.values() if needs.pin is None)
        for needs, alike in groupby(sorted(unpinned, key=_size, reverse=True)):
            # A node that has no room for one pod has none for the next of its kind.
            index = 0
            for _ in alike:
                while index < len(coming) and not needs.met_by(*coming[index]):
                    index += 1
                if index == len(coming):
                    if (fleet := self._fleet_for(needs)) is None:
                        break
                    coming.append((fleet.order(time).node, {}))
                used = coming[index][1]
                for name, amount in needs.requests.items():
                    used[name] = used.get(name, 0) + amount

    def _fleet_for(self, needs: SchedulingNeeds) -> _Fleet | None:
        growable = (fleet for fleet in self._fleets if len(fleet.machines) < fleet.group.max)
        return next((fleet for fleet in growable if needs.met_by(fleet.next_node(), {})), None)


def _size(needs: SchedulingNeeds) -> tuple[int, int]:
    return (needs.requests.get("cpu", 0), needs.requests.get("memory", 0))
