"""Plans one round for one grid: which pods leave which hot nodes, and why the other hot nodes stay hot."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from sublet.api.policy.balance import MEASURED
from sublet.api.units import format_duration
from sublet.controllers.balancer.candidates import MoveCandidate, MoveFilter
from sublet.controllers.balancer.destinations import Destinations
from sublet.controllers.balancer.load import INDEXES, Load, above, describe, minus, overload_of, shares_of
from sublet.controllers.balancer.moves import MoveRecord
from sublet.controllers.balancer.readings import LoadReading
from sublet.controllers.balancer.reprieve import is_small, reprieved
from sublet.controllers.balancer.snapshot import GridSnapshot, NodeUsage
from sublet.controllers.framework import slices
from sublet.controllers.framework.controller import FRESH_FOR_S
from sublet.controllers.framework.messages.balancer import Move, NodeLoad, Overload

MOVING = "Moving"
TOO_FAR_APART = "ReadingsTooFarApart"
_REASONS_NAMED = 3
_INFEASIBLE = "is kept off the cool nodes by taints or selectors"
_TOO_LARGE = "fits on no cool node"
_TOO_SMALL = "uses too little to help"


class RoundPlanner:
    def __init__(self, snapshot: GridSnapshot) -> None:
        self._snapshot = snapshot
        self._balance = snapshot.readings.balance
        self._filter = MoveFilter(snapshot)
        self._moves_from: defaultdict[str, list[MoveRecord]] = defaultdict(list)
        for record in snapshot.records.values():
            self._moves_from[record.move.node].append(record)
        self._destinations: dict[tuple[Overload, bool], tuple[Destinations, str]] = {}
        self.moves: dict[str, MoveRecord] = {}
        """By the pod's `namespace/name`."""
        self.figures: dict[str, str] = {}
        """By hot node, a description of the threshold that it exceeds."""
        self.loads: dict[str, NodeLoad] = {}

    def plan(self) -> Iterator[slices.Pause]:
        pods = len(self._snapshot.nodes)
        hot = [
            (overload, source)
            for source in self._snapshot.nodes.values()
            if (1 if source.reading.is_first else source.reading.hot_streak) >= self._balance.samples
            and (overload := overload_of(source.reading.load, source.high))
        ]
        # Handle one kind at a time, so that the destinations for each reflect all earlier moves.
        for overload in INDEXES:
            for source in sorted((source for kind, source in hot if kind == overload), key=_hottest_first):
                if pods >= slices.PODS_PER_SLICE:
                    pods = 0
                    yield slices.PAUSE
                name = source.node.name
                reading = source.reading
                pods += 1 + len(reading.pods)
                self.figures[name] = figures = describe(reading.load, source.high, reading.size)
                reason, outlook = self._plan_moves(source, overload)
                message = f"Node {name} is hot ({figures}){outlook}."
                self.loads[name] = NodeLoad(self._snapshot.grid.name, reason, message)
        for name, source in self._snapshot.nodes.items():
            reading = source.reading
            if self._balance.samples > 1 and reading.is_after_gap and overload_of(reading.load, source.high):
                message = _too_far_apart(reading, source.high, self._balance.samples)
                self.loads[name] = NodeLoad(self._snapshot.grid.name, TOO_FAR_APART, message)

    def _plan_moves(self, source: NodeUsage, overload: Overload) -> tuple[str, str]:
        """Plan a hot node's moves. Return a reason code, and the end of the sentence that explains it."""
        moving = (MOVING, ", and pods are leaving it")
        earlier = self._moves_from[source.node.name]
        if any(source.reading.at <= record.read_at for record in earlier):
            return moving
        if source.node.lock is not None:
            return "Held", " and stays so: it is held for a task"
        destinations, lack = self._destinations_for(overload, source.in_cluster)
        candidates, leaving = self._filter.pods_on(source)
        load = minus(source.reading.load, leaving)
        moves = sum(record.is_pending for record in earlier)
        over = above(load, source.high, overload)
        staying: Counter[str] = Counter()
        order = _eviction_order(candidates, over[0]) if over and destinations.nodes else []
        spared: set[str] | None = None
        for position, each in enumerate(order):
            if moves >= self._balance.max_evictions_per_node or not over:
                break
            if not any(map(each.load.__getitem__, over)):
                continue
            if isinstance(found := self._place(each, source, destinations), str):
                staying[found] += 1
                continue
            if spared is None and is_small(each.load, source, over):
                later = order[position:]
                movable = (pod for pod in later if isinstance(self._place(pod, source, destinations), int))
                spared = reprieved(movable, load, source, over)
            if spared and each.key in spared:
                staying[_TOO_SMALL] += 1
                continue
            self._move(each, source, destinations.book(each, found).node.name, overload)
            load = minus(load, each.load)
            moves += 1
            spared = None
            over = above(load, source.high, overload)
        if moves or not over:
            return moving
        return _why_none_moves(staying) if destinations.nodes else ("NoCoolNode", f" and stays so: {lack}")

    def _place(self, candidate: MoveCandidate, source: NodeUsage, destinations: Destinations) -> int | str:
        """Return the bit of the pod's destination, or why the pod cannot move. Nothing is booked."""
        if why := self._filter.why_not(candidate, source):
            return why
        if not (nodes := destinations.feasible(candidate, source.node)):
            return _INFEASIBLE
        bit = destinations.find(candidate, nodes)
        return _TOO_LARGE if bit is None else bit

    def _move(self, candidate: MoveCandidate, source: NodeUsage, target: str, overload: Overload) -> None:
        named = candidate.reading
        node = source.node.name
        time = self._snapshot.time
        workload = candidate.workload
        cause = source.reading.cause
        move = Move(named.namespace, named.name, named.uid, node, target, overload, time, cause)
        if pod := candidate.pod:
            move = replace(move, uid=pod.uid, worker=candidate.worker, grace_s=pod.grace_s)
        going = 1 + sum(each.move.at == time and each.workload == workload for each in self._moves_from[node])
        self.moves[candidate.key] = record = MoveRecord(
            move,
            self._snapshot.grid.name,
            candidate.load,
            candidate.requests,
            workload,
            peers=self._filter.peers(workload, node) - going,
            read_at=max(time, source.reading.at),
            due=time + (self._snapshot.grid.spec.grace if candidate.worker else 0),
            in_cluster=source.in_cluster,
        )
        self._moves_from[node].append(record)
        self._filter.recent_moves[workload] += 1

    def _destinations_for(self, overload: Overload, in_cluster: bool) -> tuple[Destinations, str]:
        """Return the cool nodes, and what to say if there are none. A cluster's pod stays in the cluster."""
        if (overload, in_cluster) not in self._destinations:
            nodes = (each for each in self._snapshot.nodes.values() if each.in_cluster == in_cluster)
            cool = [each for each in nodes if each.is_cool(overload, self._balance)]
            closures = sorted({closure for each in cool if (closure := each.node.why_closed)})
            lack = f"every cool node is {' or '.join(closures)}" if cool else "no node is under its low marks"
            lack += self._describe_unread()
            destinations = Destinations((each for each in cool if not each.node.why_closed), self._snapshot)
            self._destinations[overload, in_cluster] = destinations, lack
        return self._destinations[overload, in_cluster]

    def _describe_unread(self) -> str:
        """A clause that names the grid's nodes that might be cool, but have no fresh reading."""
        cache = self._snapshot.cache
        unread = set(self._snapshot.readings.expired)
        for name in cache.nodes.keys() - self._snapshot.nodes.keys():
            if (grid := cache.grid_with(cache.nodes[name])) and grid.name == self._snapshot.grid.name:
                unread.add(name)
        if not unread:
            return ""
        first = min(unread)
        which = f"{len(unread)} nodes, such as {first}, have" if len(unread) > 1 else f"node {first} has"
        return f", and {which} no usable reading from the last {format_duration(FRESH_FOR_S)}"


def _too_far_apart(reading: LoadReading, high: Load, samples: int) -> str:
    figures = describe(reading.load, high, reading.size)
    gap = format_duration(reading.gap_s)
    return (
        f"Node {reading.node.name} is hot ({figures}) and stays so: its last two readings are {gap} apart, "
        f"and a move needs {samples} in a row that are less than {format_duration(FRESH_FOR_S)} apart. "
        "Send readings more often, or set balance.samples to 1."
    )


def _hottest_first(source: NodeUsage) -> tuple[int, str]:
    return -max(shares_of(minus(source.reading.load, source.high), source.reading.size)), source.node.name


def _eviction_order(pods: list[MoveCandidate], over: int) -> list[MoveCandidate]:
    """Batch before prod, lowest priority first, and then the one that helps most."""
    name = MEASURED[over % 3]
    return sorted(pods, key=lambda pod: (pod.prod, pod.priority, -pod.reading.usage.get(name, 0), pod.key))


def _why_none_moves(staying: Counter[str]) -> tuple[str, str]:
    reason = "NothingHelps" if staying[_TOO_SMALL] else "NothingMovable"
    if staying[_INFEASIBLE] or staying[_TOO_LARGE]:
        reason = "NothingFits"
    blockers = (_INFEASIBLE, _TOO_LARGE, _TOO_SMALL)
    named = sorted(staying, key=lambda why: (why not in blockers, -staying[why], why))[:_REASONS_NAMED]
    clauses = [f"each of {n} pods {why}" if (n := staying[why]) > 1 else f"one pod {why}" for why in named]
    summary = "; ".join(clauses) or "its reading names no pod that adds to that load"
    return reason, f" and stays so: {summary}"
