"""Divides the nodes among the gangs and holds that one plan admits, in the order of their admission."""

from collections.abc import Callable, Iterable, Iterator
from heapq import nsmallest
from typing import Any, NamedTuple

from sublet.controllers.framework.cache import Cache
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.gangs.displacement import Displacement, reserved_demand
from sublet.controllers.scaler.gangs.pending import Nodes, PendingGang
from sublet.controllers.scaler.sizes import how_many


class DrainCost(NamedTuple):
    """What it takes to empty a node. A node that compares as less is empty sooner."""

    is_held: bool = False
    """Whether a hold has it, which may be one that is later in the queue."""
    has_blocking_pods: bool = False
    """Pods that are not workers may never end."""
    seconds: float = 0
    busy_workers: int = 0


_EMPTY = DrainCost()


class NodeAssignments:
    def __init__(self, state: GridState, cache: Cache, granted: Iterable[NodeInfo], time: float) -> None:
        self._state = state
        self._cache = cache
        self._time = time
        self._held = set(granted)
        self.off_limits = {w.node for w in state.dedicated.values() if not (w.ready or w.departure)}
        """Nodes that no hold may take, since a gang is starting there or an earlier task waits for them."""
        self.holds: dict[PendingGang, list[NodeInfo]] = {}
        self.gangs: dict[PendingGang, Nodes] = {}
        """The other admitted gangs, each with its feasible nodes that no hold has."""
        self._unlocked: dict[tuple[str, str], Nodes] = {}
        """The same by shape, since many gangs may ask for the same."""

    def add_gang(self, gang: PendingGang, feasible: Nodes) -> bool:
        """Return whether holds leave the gang enough nodes. If not, no later hold gets any of its nodes."""
        if (unlocked := self._unlocked.get(gang.shape)) is None:
            observed = self._cache.nodes
            unlocked = {
                name: node
                for name, node in feasible.items()
                if not (node.held or node in self._held or (name in observed and observed[name].lock))
            }
            if not gang.domains(unlocked):
                self.off_limits.update(feasible.values())
                return False
            self._unlocked[gang.shape] = unlocked
        self.off_limits.update(booking.node for booking in gang.bookings)
        self.gangs[gang] = unlocked
        gang.stand_in.nodes.suitable = feasible
        return True

    def add_hold(self, hold: PendingGang, nodes: list[NodeInfo]) -> None:
        self.holds[hold] = nodes
        self._held.update(nodes)
        self._unlocked.clear()

    def choices(
        self, hold: PendingGang, feasible: Nodes, locked: list[NodeInfo] | None, excluded: set[str]
    ) -> Iterator[list[NodeInfo]]:
        """Yield sets of nodes for a hold, best first. The caller may add to `excluded` between two of them.

        The hold keeps the nodes that it has `locked`, unless others are empty by now. Next come two tries
        with the nodes that are empty soonest, and one with the smallest nodes.
        """

        def available() -> Nodes:
            return {name: n for name, n in feasible.items() if name not in excluded and self._is_available(n)}

        if locked and all(map(self._is_available, locked)):
            if any(self._drain_cost(node)._replace(is_held=False) != _EMPTY for node in locked):
                idle = {name: n for name, n in available().items() if self._is_empty_at_once(n)}
                if nodes := _best(hold, idle, self._soonest_empty):
                    yield nodes
            yield locked
        for rank in (self._soonest_empty, self._soonest_empty, self._smallest):
            if nodes := _best(hold, available(), rank):
                yield nodes

    def needed_by_reservations(self, hold: PendingGang, nodes: list[NodeInfo]) -> set[str]:
        """If other tenants' reserved workers cannot do without these nodes, return those that they need."""
        if pools := list(self._crowded_out(hold, nodes, self._held)):
            return {name for pool in pools for name in pool.nodes.suitable}
        # Each pool would fit on the other nodes by itself, but other reserved workers may fill those.
        held = dict.fromkeys([*nodes, *(node for each in self.holds.values() for node in each)])
        others = [w for node in held for w in node.workers.values() if w.pool.tenant is not hold.pool.tenant]
        stranded = Displacement(hold.pool.tenant.quota, {*held, *self._held}).stranded(others)
        return {node.name for node in nodes if any(w.pool in stranded for w in node.workers.values())}

    def needed_by_gangs(self, nodes: list[NodeInfo]) -> set[str]:
        """If earlier gangs cannot do without these nodes, return all that those gangs can use."""
        lost = {*nodes, *self._held}
        needed = set[str]()
        for gang, feasible in self.gangs.items():
            if not gang.domains({name: node for name, node in feasible.items() if node not in lost}):
                needed.update(feasible)
        return needed

    def always_crowds_out(self, hold: PendingGang, feasible: Nodes) -> bool:
        """Whether the hold would displace reserved workers even on its smallest nodes, with no other hold."""
        return any(self._crowded_out(hold, _best(hold, feasible, self._smallest), ()))

    def _crowded_out(
        self, hold: PendingGang, nodes: list[NodeInfo], held: Iterable[NodeInfo]
    ) -> Iterator[PoolInfo]:
        """Other tenants' pools whose reserved workers would not fit without these nodes and the held ones."""
        holder = hold.pool.tenant
        for pool in self._state.pools:
            if pool.tenant is holder or not (reserved := reserved_demand(pool, holder.quota)):
                continue
            lost = {n: how_many(pool.size, n.size) for n in (*held, *nodes) if n.name in pool.nodes.suitable}
            if any(map(lost.get, nodes)) and pool.nodes.max_workers - sum(lost.values()) < reserved:
                yield pool

    def _is_available(self, node: NodeInfo) -> bool:
        if node in self._held or node in self.off_limits:
            return False
        if node.bookings and any(bookings[0].due < FOR_CLAIMS for bookings in node.bookings.values()):
            return False
        return not (node.departures and any(worker.stage.is_noticed for worker in node.workers.values()))

    def _is_empty_at_once(self, node: NodeInfo) -> bool:
        return not any(worker.busy for worker in node.workers.values()) and self._drain_cost(node) == _EMPTY

    def _soonest_empty(self, node: NodeInfo) -> tuple[object, ...]:
        """A tie goes to the smaller node, which costs the tenant less of its share."""
        return self._drain_cost(node), node.size, len(node.workers), node.name

    def _smallest(self, node: NodeInfo) -> tuple[object, ...]:
        return node.size, self._drain_cost(node), len(node.workers), node.name

    def _drain_cost(self, node: NodeInfo) -> DrainCost:
        has_blocking_pods = bool(self._cache.nodes[node.name].blocking_pods)
        if not (node.workers or node.held or has_blocking_pods):
            return _EMPTY
        left = [self._seconds_left(w) for w in node.workers.values() if w.busy and not w.stage.is_exiting]
        return DrainCost(node.held, has_blocking_pods, max(left, default=0), len(left))

    def _seconds_left(self, worker: WorkerInfo) -> float:
        """Assume that a task takes its pool's typical time, and that a late one will be as late again."""
        typical_s = worker.pool.demand.typical_s
        elapsed_s = self._time - worker.activity.since
        return abs(typical_s - elapsed_s) if typical_s and worker.activity.tasks else typical_s


def _best(hold: PendingGang, nodes: Nodes, rank: Callable[[NodeInfo], Any]) -> list[NodeInfo]:
    """The lowest-ranking nodes within one topology domain. A set of nodes ranks as its worst node does."""
    hosts = hold.spec.placement.hosts or 1
    choices = [nsmallest(hosts, domain.values(), key=rank) for domain in hold.domains(nodes)]
    return min(choices, key=lambda choice: rank(choice[-1]), default=[])
