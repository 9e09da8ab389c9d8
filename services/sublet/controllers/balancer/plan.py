"""One round for one grid: which pods leave which hot nodes, and why the other hot nodes stay so."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from sublet.api.policy import Grid
from sublet.api.policy.balance import MEASURED
from sublet.api.units import format_duration
from sublet.controllers.balancer.candidates import Candidate, Candidates, Ranked
from sublet.controllers.balancer.hosts import Host, closure_of, survey
from sublet.controllers.balancer.load import (
    PART,
    Load,
    above,
    describe,
    load_of,
    minus,
    overload_of,
    shares_of,
)
from sublet.controllers.balancer.memory import Entry
from sublet.controllers.balancer.pods import Pods
from sublet.controllers.balancer.readings import Gauge, Reading
from sublet.controllers.balancer.relief import is_small, needless
from sublet.controllers.balancer.vacancies import Vacancies
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import FRESH_FOR_S
from sublet.controllers.framework.messages.balancer import Move, NodeLoad, Overload

MOVING = "Moving"
TOO_FAR_APART = "ReadingsTooFarApart"
_REASONS_NAMED = 3
_BARRED = "is kept off the cool nodes by taints or selectors"
_TOO_LARGE = "fits on no cool node"
_TOO_SMALL = "uses too little to help"


@dataclass(slots=True)
class Plan:
    moves: dict[str, Entry] = field(default_factory=dict)
    """By the pod's `namespace/name`."""
    figures: dict[str, str] = field(default_factory=dict)
    """For each hot node, which mark it is above."""
    heat: dict[str, NodeLoad] = field(default_factory=dict)


class Round:
    def __init__(
        self, grid: Grid, gauge: Gauge, cache: Cache, pods: Pods, entries: Mapping[str, Entry], time: float
    ) -> None:
        self._grid, self._balance, self._cache, self._pods = grid, gauge.balance, cache, pods
        self._time, self._expired = time, gauge.expired
        self._hosts = survey(gauge, cache.nodes, entries.values())
        self._candidates = Candidates(gauge.balance, cache, pods, entries, time)
        self._lost: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries.values():
            self._lost[entry.move.node].append(entry)
        self._vacancies: dict[tuple[Overload, bool], tuple[Vacancies, str]] = {}
        self._plan = Plan()

    def plan(self) -> Plan:
        hot = [
            (overload, host)
            for host in self._hosts.values()
            if (1 if host.reading.is_first else host.reading.streak) >= self._balance.samples
            and (overload := overload_of(host.reading.load, host.high))
        ]
        # One kind after the other, so that the vacancies for each are counted after all earlier moves.
        for overload in PART:
            for host in sorted((host for kind, host in hot if kind == overload), key=_hottest_first):
                name, reading = host.node.name, host.reading
                self._plan.figures[name] = figures = describe(reading.load, host.high, reading.size)
                reason, outlook = self._cool(host, overload)
                message = f"Node {name} is hot ({figures}){outlook}."
                self._plan.heat[name] = NodeLoad(self._grid.name, reason, message)
        for name, host in self._hosts.items():
            reading = host.reading
            if self._balance.samples > 1 and reading.is_after_gap and overload_of(reading.load, host.high):
                message = _too_far_apart(reading, host.high, self._balance.samples)
                self._plan.heat[name] = NodeLoad(self._grid.name, TOO_FAR_APART, message)
        return self._plan

    def _cool(self, host: Host, overload: Overload) -> tuple[str, str]:
        """Plan its moves. Returns a reason, and the end of a sentence."""
        moving, lost = (MOVING, ", and pods are leaving it"), self._lost[host.node.name]
        if any(host.reading.at <= entry.read_at for entry in lost):
            return moving
        if host.node.lock is not None:
            return "Held", " and stays so: it is held for a task"
        vacancies, lack = self._vacancies_for(overload, host.in_cluster)
        ranked, leaving = self._candidates.on(host)
        load, moves = minus(host.reading.load, leaving), sum(entry.is_pending for entry in lost)
        over = above(load, host.high, overload)
        staying: Counter[str] = Counter()
        order = _eviction_order(ranked, over[0]) if over and vacancies.hosts else []
        spared: set[str] | None = None
        for position, each in enumerate(order):
            if moves >= self._balance.max_evictions_per_node or not over:
                break
            relief = load_of(each.reading.usage, prod=each.prod)
            if not any(map(relief.__getitem__, over)):
                continue
            if isinstance(found := self._place(each, relief, host, vacancies), str):
                staying[found] += 1
                continue
            if spared is None and is_small(relief, host, over):
                spared = needless(self._movable(order[position:], host, vacancies), load, host, over)
            if spared and each.key in spared:
                staying[_TOO_SMALL] += 1
                continue
            self._move(found[0], host, vacancies.book(*found), overload)
            load, moves, spared = minus(load, relief), moves + 1, None
            over = above(load, host.high, overload)
        if moves or not over:
            return moving
        return _why_none_moves(staying) if vacancies.hosts else ("NoCoolNode", f" and stays so: {lack}")

    def _place(
        self, pod: Ranked, relief: Load, host: Host, vacancies: Vacancies
    ) -> tuple[Candidate, int] | str:
        """Returns the pod with the vacancy that could take it, or why it cannot move. Nothing is booked."""
        if isinstance(candidate := self._candidates.consider(pod, relief, host), str):
            return candidate
        if not (nodes := vacancies.welcoming(candidate)):
            return _BARRED
        vacancy = vacancies.find(candidate, nodes)
        return _TOO_LARGE if vacancy is None else (candidate, vacancy)

    def _movable(self, pods: list[Ranked], host: Host, vacancies: Vacancies) -> Iterator[Candidate]:
        for pod in pods:
            found = self._place(pod, load_of(pod.reading.usage, prod=pod.prod), host, vacancies)
            if not isinstance(found, str):
                yield found[0]

    def _move(self, candidate: Candidate, host: Host, destination: Host, overload: Overload) -> None:
        self._candidates.spend(candidate.workload)
        entry = self._plan.moves[candidate.key] = self._entry(candidate, host, destination, overload)
        self._lost[host.node.name].append(entry)

    def _entry(self, candidate: Candidate, host: Host, destination: Host, overload: Overload) -> Entry:
        named, pod, node, time = candidate.reading, candidate.pod, host.node.name, self._time
        route = (node, destination.node.name)
        move = Move(named.namespace, named.name, named.uid, *route, overload, time, host.reading.cause)
        workload = candidate.workload
        going = 1 + sum(each.move.at == time and each.workload == workload for each in self._lost[node])
        return Entry(
            replace(move, uid=pod.uid, worker=candidate.worker, grace_s=pod.grace_s) if pod else move,
            self._grid.name,
            candidate.load,
            candidate.requests,
            workload,
            peers=self._candidates.peers(workload, node) - going,
            read_at=max(time, host.reading.at),
            due=time + (self._grid.spec.grace if candidate.worker else 0),
            in_cluster=host.in_cluster,
        )

    def _vacancies_for(self, overload: Overload, in_cluster: bool) -> tuple[Vacancies, str]:
        """With what to say if there are none. A cluster's pod cannot go to a node that is not in it."""
        if (overload, in_cluster) not in self._vacancies:
            cool = [
                host
                for host in self._hosts.values()
                if host.in_cluster == in_cluster and host.is_cool(overload, self._balance)
            ]
            closures = sorted({closure for host in cool if (closure := closure_of(host.node))})
            lack = f"every cool node is {' or '.join(closures)}" if cool else "no node is under its low marks"
            lack += self._unread()
            vacancies = Vacancies((h for h in cool if not closure_of(h.node)), self._cache, self._pods)
            self._vacancies[overload, in_cluster] = vacancies, lack
        return self._vacancies[overload, in_cluster]

    def _unread(self) -> str:
        """A clause that names the grid's nodes which might be cool, if only they had a fresh reading."""
        cache = self._cache
        unread = self._expired.keys() | {
            name
            for name, node in cache.nodes.items()
            if name not in self._hosts and (grid := cache.grid_with(node)) and grid.name == self._grid.name
        }
        if not unread:
            return ""
        which = (
            f"{len(unread)} nodes, such as {min(unread)}, have"
            if len(unread) > 1
            else f"node {min(unread)} has"
        )
        return f", and {which} no usable reading from the last {format_duration(FRESH_FOR_S)}"


def _too_far_apart(reading: Reading, high: Load, samples: int) -> str:
    figures, gap = describe(reading.load, high, reading.size), format_duration(reading.gap_s)
    return (
        f"Node {reading.node.name} is hot ({figures}) and stays so: its last two readings are {gap} apart, "
        f"and a move needs {samples} in a row that are less than {format_duration(FRESH_FOR_S)} apart. "
        "Send readings more often, or set balance.samples to 1."
    )


def _hottest_first(host: Host) -> tuple[int, str]:
    return -max(shares_of(minus(host.reading.load, host.high), host.reading.size)), host.node.name


def _eviction_order(ranked: list[Ranked], over: int) -> list[Ranked]:
    """Batch before prod, lowest priority first, and then the one that helps most."""
    name = MEASURED[over % 3]
    return sorted(ranked, key=lambda pod: (pod.prod, pod.priority, -pod.reading.usage.get(name, 0), pod.key))


def _why_none_moves(staying: Counter[str]) -> tuple[str, str]:
    reason = "NothingHelps" if staying[_TOO_SMALL] else "NothingMovable"
    if staying[_BARRED] or staying[_TOO_LARGE]:
        reason = "NothingFits"
    first = sorted(
        staying, key=lambda why: (why not in (_BARRED, _TOO_LARGE, _TOO_SMALL), -staying[why], why)
    )
    whys = [f"each of {staying[why]} pods {why}" if staying[why] > 1 else f"one pod {why}" for why in first]
    said = "; ".join(whys[:_REASONS_NAMED]) or "its reading names no pod that adds to that load"
    return reason, f" and stays so: {said}"
