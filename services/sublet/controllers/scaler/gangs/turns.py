"""Goes through the gangs that wait, in order, and says which have their turn and why others do not."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain, filterfalse

from sublet.api.events import Placement
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.gangs import GangDelay
from sublet.controllers.framework.messages.scaler import ANY_NODE
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo
from sublet.controllers.scaler.gangs.admission import PATIENCE_S, Admission, Turn
from sublet.controllers.scaler.gangs.allotment import Allotment
from sublet.controllers.scaler.gangs.applicant import Applicant, Nodes
from sublet.controllers.scaler.gangs.candidates import Candidates
from sublet.controllers.scaler.gangs.holds import Holds, drain_due
from sublet.controllers.scaler.gangs.sites import Sites
from sublet.controllers.scaler.sizes import Size, plus, times

_WHY = {
    "Paused": "Its pool is paused.",
    "PodFailed": "Its pool's pods cannot run. It goes on once one of them is Ready.",
    "ElasticGrid": "Its grid has become elastic.",
    "Yielded": "It has given way to other work, and will try again.",
    "NotEvaluated": "The reserver has not yet said which nodes match its select.",
    "NoNode": "Too few nodes suit its pool and token, and are large enough.",
    "NoMatch": "Too few of the nodes that suit it match its select with fresh readings.",
    "MaxReplicas": "Its pool's maxReplicas leaves too few workers beside its other placed tasks.",
    "NodesHeld": "The nodes that suit it are held, or kept for a task that goes before it.",
    "NodesReserved": "Another tenant's reserved workers could run nowhere else than on its nodes.",
    "AwaitingTurn": Turn.NEXT.value,
    "BehindOthers": Turn.BEHIND.value,
    "BeyondShare": Turn.NOT_YET.value,
}
_REASONS = {Turn.NEXT: "AwaitingTurn", Turn.BEHIND: "BehindOthers", Turn.NOT_YET: "BeyondShare"}


class Turns:
    """Lasts for one plan."""

    def __init__(
        self,
        cache: Cache,
        allocations: Sites,
        holds: Holds,
        candidates: Candidates,
        admission: Admission,
        allotment: Allotment,
        time: float,
    ) -> None:
        self._cache, self._allocations, self._holds, self._candidates = cache, allocations, holds, candidates
        self._admission, self._allotment, self._time = admission, allotment, time
        self._stuck_lines: set[str] = set()
        self.awaited: Counter[PoolInfo] = Counter()
        """By pool, the workers of those that have their turn."""
        self.locked_out: dict[Applicant, Nodes] = {}
        """The candidates of each gang that is inside its reservation, and for which holds leave too few."""
        self.reserved: set[Applicant] = set()
        self.delays: dict[str, GangDelay] = {}
        self.wake_at: list[float] = []

    def take(self, lines: Iterable[list[Applicant]], having_turns: Iterable[Applicant]) -> None:
        """Each tenant's go in its own order. Among tenants, reservations go first, then the overdue."""
        # A task that a hold evicts must not go before it, or they would take turns at the node for ever.
        pressing = dict.fromkeys(filter(self._is_pressing, having_turns))
        others = [
            chain(
                [hold for hold in pressing if hold.host.tenant is line[0].host.tenant],
                filterfalse(pressing.__contains__, line),
            )
            for line in lines
        ]
        heads = [head for line in others if (head := self._head(line))]
        heapq.heapify(heads)
        while heads:
            _, applicant, rest = heapq.heappop(heads)
            self._explain(applicant, reason := self._consider(applicant))
            if reason not in ("AwaitingTurn", "BehindOthers") and (head := self._head(rest)):
                heapq.heappush(heads, head)

    def _is_pressing(self, applicant: Applicant) -> bool:
        allocation = self._allocations.of.get(applicant.key)
        return allocation is not None and (due := drain_due(allocation)) is not None and due <= self._time

    def _explain(self, applicant: Applicant, reason: str | None) -> None:
        if reason is not None:
            self.delays[applicant.key] = GangDelay(reason, _WHY[reason])
            self._stuck_lines.update([applicant.line] if reason != "Yielded" else [])
        elif applicant.found_no_room:
            self._stuck_lines.add(applicant.line)

    def _head(
        self, line: Iterator[Applicant]
    ) -> tuple[tuple[object, ...], Applicant, Iterator[Applicant]] | None:
        if (applicant := next((each for each in line if each.line not in self._stuck_lines), None)) is None:
            return None
        reserved = self._admission.is_reserved(applicant.host.tenant, times(*self._least(applicant)))
        rank = (not reserved, not self._is_pressing(applicant), not self._is_overdue(applicant))
        return (*rank, *applicant.order), applicant, line

    def _overdue_at(self, applicant: Applicant) -> float:
        return max(
            applicant.gang.since + PATIENCE_S, self._allocations.owed_until.get(applicant.host.tenant.name, 0)
        )

    def _is_overdue(self, applicant: Applicant) -> bool:
        return self._overdue_at(applicant) <= self._time

    def _least(self, applicant: Applicant) -> tuple[Size, int]:
        """The size and the number of its workers, or of its nodes at their smallest."""
        placement = applicant.gang.placement
        if not placement.exclusive:
            return applicant.host.size, placement.count
        return self._candidates.of(applicant, self._time).smallest, placement.hosts or 1

    def _nodes_for(self, applicant: Applicant, *, selected: bool = True) -> Nodes:
        return self._candidates.of(applicant, self._time, selected=selected).nodes

    def _consider(self, applicant: Applicant) -> str | None:
        """Give it its turn, or say why not."""
        host, exclusive = applicant.host, applicant.gang.placement.exclusive
        if (reason := self._obstacle(applicant)) is None:
            size, count = self._least(applicant)
            turn = self._judge(applicant, size, count)
            if turn is Turn.NEXT:
                self._admission.commit(host.tenant, times(size, count))
            reason = _REASONS.get(turn)
        if reason is None:
            reason = (self._lock if exclusive else self._muster)(applicant, turn)
        if reason is None:
            self.awaited[host] += applicant.workers
        elif not self._is_overdue(applicant):
            self.wake_at.append(self._overdue_at(applicant))
        return reason

    def _obstacle(self, applicant: Applicant) -> str | None:
        host, select, most = applicant.host, applicant.gang.placement.select, applicant.host.spec.max_replicas
        if host.paused:
            return "Paused"
        if host.pod_limit.is_failing and applicant.workers and host.pod_limit.pods < UNLIMITED:
            return "PodFailed"
        if ANY_NODE in host.nodes.suitable and applicant.gang.placement != Placement(
            count=applicant.workers or 1
        ):
            return "ElasticGrid"
        if applicant.rests_until > self._time:
            self.wake_at.append(applicant.rests_until)
            return "Yielded"
        if self._kept(applicant) is None and not applicant.domains(self._nodes_for(applicant), self._cache):
            unselected = self._nodes_for(applicant, selected=False)
            if select is None or not applicant.domains(unselected, self._cache):
                return "NoNode"
            return "NoMatch" if select in self._allocations.matches else "NotEvaluated"
        if most is not None and host.workers.dedicated + self.awaited[host] + applicant.workers > most:
            return "MaxReplicas"
        return None

    def _judge(self, applicant: Applicant, size: Size, count: int) -> Turn:
        overdue = self._is_overdue(applicant)
        return self._admission.judge(
            applicant.host.tenant, size, count, overdue=overdue, has_turn=applicant.has_turn
        )

    def _grant_turn(self, applicant: Applicant, turn: Turn, whole: Size) -> None:
        self._admission.commit(applicant.host.tenant, whole)
        applicant.beyond_share = turn is Turn.OVERDUE and (applicant.beyond_share or not applicant.has_turn)
        if turn is Turn.RESERVED:
            self.reserved.add(applicant)

    def _muster(self, applicant: Applicant, turn: Turn) -> str | None:
        nodes = self._nodes_for(applicant)
        self._grant_turn(applicant, turn, times(applicant.host.size, applicant.workers))
        if self._allotment.give_to_gang(applicant, nodes):
            return None
        if turn is Turn.RESERVED:
            self.locked_out[applicant] = nodes
        return "NodesHeld"

    def _lock(self, applicant: Applicant, least_turn: Turn) -> str | None:
        allotment, tenant, candidates = self._allotment, applicant.host.tenant, self._nodes_for(applicant)
        reason, shunned = "NodesHeld", set[str]()
        for nodes in allotment.choices(applicant, candidates, self._kept(applicant), shunned):
            whole = reduce(plus, [node.size for node in nodes])
            turn = self._judge(applicant, tuple([amount // len(nodes) for amount in whole]), len(nodes))
            if not turn.has_come:
                reason = "BeyondShare"
            elif turn is not Turn.RESERVED and (needed := allotment.needed_by_reservations(tenant, nodes)):
                reason = "NodesReserved"
                shunned |= needed
            elif needed := allotment.needed_by_gangs(nodes):
                reason = "NodesHeld"
                shunned |= needed
            elif self._holds.would_break_a_claim(nodes):
                self._admission.commit(tenant, whole)
                return "AwaitingTurn"
            else:
                self._grant_turn(applicant, turn, whole)
                allotment.give_to_hold(applicant, nodes)
                return None
        if least_turn is Turn.RESERVED and (timeout := applicant.gang.placement.drain_timeout) is not None:
            if (due := applicant.gang.since + timeout) <= self._time:
                self.locked_out[applicant] = candidates
            else:
                self.wake_at.append(due)
        # One that could not lock its candidates anyway must not keep them from others.
        if reason == "NodesHeld" and (
            least_turn is Turn.RESERVED or not allotment.would_crowd_out(applicant, candidates)
        ):
            allotment.speak_for(node for name, node in candidates.items() if name not in shunned)
        return reason

    def _kept(self, applicant: Applicant) -> list[NodeInfo] | None:
        """The nodes that it has locked. Its own draining changes their readings, so `select` is not asked."""
        if (allocation := self._allocations.of.get(applicant.key)) is None:
            return None
        suited = self._nodes_for(applicant, selected=False)
        return (
            [suited[name] for name in allocation.hosts]
            if all(name in suited for name in allocation.hosts)
            else None
        )
