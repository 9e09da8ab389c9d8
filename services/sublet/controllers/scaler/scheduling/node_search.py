"""Finds a node for one more worker of a pool, and the victims that free enough capacity there."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from sublet.controllers.scaler.cache.free_nodes import NodeRank
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, Scope, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import NOW
from sublet.controllers.scaler.preemption.victim_order import priority_of
from sublet.controllers.scaler.sizes import Size, at_least_zero, fits, minus

Take = Callable[[WorkerInfo], bool]
"""Starts a worker's departure if the rules allow it, and returns whether they did."""
Loss = Callable[[WorkerInfo], float]
"""What it costs to evict a busy worker."""
Misses = dict[tuple[float, NodeRank | None], tuple[Mapping[str, NodeInfo], int]]
"""By due time and bound on the rank, the nodes that did not fit, and the length of `gaining_nodes` then."""


class _Choice(NamedTuple):
    node: NodeInfo
    victims: list[WorkerInfo]

    @property
    def busy(self) -> list[WorkerInfo]:
        return [worker for worker in self.victims if worker.busy]


class NodeSearch:
    """Looks for capacity that is free from `due` on, and whose use breaks no booking until `horizon`."""

    def __init__(
        self, state: GridState, pool: PoolInfo, due: float, horizon: float, misses: Misses | None = None
    ) -> None:
        """A caller that searches many times in a row keeps `misses`, which saves repeating a vain search."""
        self._misses = {} if misses is None else misses
        self._state = state
        self._pool = pool
        self._due = due
        self._horizon = horizon
        self._fitting: NodeInfo | None = None
        """A node that needs no victim of its own, if only the grid or the borrow limit is short."""
        self._nodes = pool.nodes.open
        if pool.template.peers and state.topology is not None:
            self._nodes = state.topology.feasible(pool, now=due == NOW)

    def without_victims(self) -> NodeInfo | None:
        """A node where the worker fits with no more departures than are under way."""
        return None if self._shortfalls(None) else self.fitting_node()

    def with_victims(
        self,
        candidates: Callable[[], Iterable[WorkerInfo]],
        take: Take,
        idle: Sequence[WorkerInfo] = (),
        loss: Loss | None = None,
    ) -> NodeInfo | None:
        """Take the first candidate that frees enough alone, or else as few as suffice together.

        Candidates come best first. Idle workers lose no work, and may make up the rest. If no node is found,
        no worker is taken. For evictions, which have a `loss`, more victims go in place of fewer if they have
        lower priorities in the same tenant, or belong to other tenants and lose less together.
        """
        if (best := next(others := iter(candidates()), None)) is None:
            return None
        self._fitting = self.fitting_node()
        checkpoint = self._state.checkpoint()
        take = self._remembering_refusals(take)
        choice, ahead = self._take_fewest(chain([best], others), take, idle)
        if choice is not None and loss is not None and not set(ahead).issubset(choice.victims):
            self._state.undo(checkpoint)
            choice = self._with_lowest_priorities(choice, ahead, take, idle)
            choice = self._with_least_loss(choice, ahead, take, idle, loss)
            choice = self._take_all(choice.victims, take, choice.node)
        return choice.node if choice else None

    def _remembering_refusals(self, take: Take) -> Take:
        """Each way of choosing starts from the present state, and a refusal can cost a long trial."""
        start, refused = self._state.checkpoint(), set[WorkerInfo]()

        def remembering(worker: WorkerInfo) -> bool:
            if self._state.checkpoint() != start:
                return take(worker)
            if worker in refused or not take(worker):
                refused.add(worker)
            return worker not in refused

        return remembering

    def fitting_node(self) -> NodeInfo | None:
        """The fullest node of the lowest rank that fits, so that empty ones stay whole. Hot ones are last."""
        pool, last = self._pool, self._pool.last_node
        for node, _ in pool.move_targets:
            if self._nodes.get(node.name) is node and not self._shortfall(node):
                return node
        # A node that was empty and unusable comes back as another object, and the old one is never full.
        if last is None or last.hot or self._nodes.get(last.name) is not last or self._shortfall(last):
            best = self._best_node(None)
        elif (best := self._best_node(self._rank(last))) is None or best.hot:
            best = last
        pool.last_node = best or last
        return best

    def _best_node(self, below: NodeRank | None) -> NodeInfo | None:
        state, index, size = self._state, self._state.free_nodes, self._pool.size
        if not (classes := index.classes_for(self._pool, below)) or self._would_miss_again(below):
            return None
        nodes = index.among(self._nodes, state.booked, classes)
        spares = [(node, node.spare(self._due, self._horizon)) for node in nodes]
        state.nodes_searched += len(spares)
        enough = {spare for spare in {spare for _, spare in spares} if fits(size, spare)}
        ranked = [(n.hot, self._rank(n), spare, n.name) for n, spare in spares if spare in enough]
        if not ranked:
            self._misses[self._due, below] = self._nodes, len(state.gaining_nodes)
            return None
        return self._nodes[min(ranked)[-1]]

    def _rank(self, node: NodeInfo) -> NodeRank:
        return self._state.free_nodes.rank(self._pool, node)

    def _would_miss_again(self, below: NodeRank | None) -> bool:
        """Only a node that has gained capacity since the last miss can fit now."""
        nodes, seen = self._misses.pop((self._due, below), (None, 0))
        gaining = self._state.gaining_nodes
        if nodes is not self._nodes or self._pool.template.peers:
            return False
        gained = (node for node in gaining[seen:] if below is None or self._rank(node) < below)
        if any(node.name in self._nodes and not self._shortfall(node) for node in gained):
            return False
        self._misses[self._due, below] = self._nodes, len(gaining)
        return True

    def _shortfall(self, scope: Scope) -> Size:
        """What the scope lacks for the worker, or `()` if the worker fits."""
        size = self._pool.size
        spare = self._state.spare(scope, self._pool.tenant, self._due, self._horizon)
        if fits(size, spare):
            return ()
        return tuple([need and max(0, need - have) for need, have in zip(size, spare, strict=False)])

    def _shortfalls(self, node: NodeInfo | None) -> dict[Scope, Size]:
        scopes = self._state.scopes(self._pool, node)
        return {scope: lack for scope in scopes if (lack := self._shortfall(scope))}

    def _take_fewest(
        self, candidates: Iterable[WorkerInfo], take: Take, idle: Sequence[WorkerInfo]
    ) -> tuple[_Choice | None, list[WorkerInfo]]:
        """Also return the candidates that come before the last victim."""
        shared = self._shortfalls(None).items()
        ahead: list[WorkerInfo] = []
        for worker in candidates:
            is_enough = all(scope in worker.scopes and fits(lack, worker.size) for scope, lack in shared)
            node = self._node_in_place_of(worker) if is_enough else None
            if node is not None and (choice := self._take_all([worker], take, node)):
                return choice, ahead
            ahead.append(worker)
        if choice := self._take_several([*idle, *ahead], take):
            victims = set(choice.victims)
            while ahead and ahead.pop() not in victims:
                pass
        return choice, ahead

    def _node_in_place_of(self, victim: WorkerInfo) -> NodeInfo | None:
        node, fitting = victim.node, self._fitting
        if node is None or node.name not in self._nodes or not fits(self._shortfall(node), victim.size):
            return fitting
        return fitting if fitting and not fitting.hot and self._rank(fitting) < self._rank(node) else node

    def _try(self, candidates: list[WorkerInfo], take: Take, idle: Sequence[WorkerInfo]) -> _Choice | None:
        checkpoint = self._state.checkpoint()
        choice, _ = self._take_fewest(candidates, take, idle)
        self._state.undo(checkpoint)
        return choice

    def _with_lowest_priorities(
        self, choice: _Choice, candidates: list[WorkerInfo], take: Take, idle: Sequence[WorkerInfo]
    ) -> _Choice:
        """Spare each tenant's victims of the highest priority while its lower ones make up for them."""
        for tenant in dict.fromkeys(worker.pool.tenant for worker in choice.busy):
            lower = [worker for worker in candidates if worker.pool.tenant is tenant]
            while own := [worker for worker in choice.busy if worker.pool.tenant is tenant]:
                highest = max(map(priority_of, own))
                lower = [worker for worker in lower if priority_of(worker) < highest]
                others = [worker for worker in choice.busy if worker.pool.tenant is not tenant]
                if not lower or (better := self._try([*lower, *others], take, idle)) is None:
                    break
                choice = better
        return choice

    def _with_least_loss(
        self,
        choice: _Choice,
        candidates: list[WorkerInfo],
        take: Take,
        idle: Sequence[WorkerInfo],
        loss: Loss,
    ) -> _Choice:
        tenants = {worker.pool.tenant for worker in choice.busy}
        others = [worker for worker in candidates if worker.pool.tenant not in tenants]
        if not others or (rival := self._try(others, take, idle)) is None:
            return choice
        rival = self._with_lowest_priorities(rival, others, take, idle)
        return min(choice, rival, key=lambda each: sum(map(loss, each.busy)))

    def _take_several(self, workers: list[WorkerInfo], take: Take) -> _Choice | None:
        for scope, lack in self._shortfalls(None).items():
            if _cover(lack, (w for w in workers if scope in w.scopes)) is None:
                return None
        # In the given order the cheapest go. Biggest first, the fewest go, and no tenant runs out too early.
        orders = (workers, sorted(workers, key=lambda worker: (worker.busy, [-x for x in worker.size])))
        for node in self._likeliest_nodes(orders):
            if found := [chosen for order in orders if (chosen := self._gather(order, take, node))]:
                chosen = self._reprieve(min(found, key=_busy), take, node)
                if choice := self._take_all(chosen, take, node):
                    return choice
        return None

    def _likeliest_nodes(self, orders: Sequence[list[WorkerInfo]]) -> list[NodeInfo]:
        """Rank nodes by sizes alone: the fewest busy victims first, and then by their worst victim's rank."""
        rank = {worker: position for position, worker in enumerate(orders[0])}
        costs: dict[NodeInfo, tuple[int, int]] = {self._fitting: (0, 0)} if self._fitting else {}
        for order in orders:
            on_node: defaultdict[NodeInfo, list[WorkerInfo]] = defaultdict(list)
            for worker in order:
                if worker.node is not None and worker.node.name in self._nodes:
                    on_node[worker.node].append(worker)
            for node, workers in on_node.items():
                if (chosen := _cover(self._shortfall(node), workers)) is not None:
                    cost = (_busy(chosen), max(map(rank.__getitem__, chosen), default=0))
                    costs[node] = min(cost, costs.get(node, cost))
        return sorted(costs, key=costs.__getitem__)

    def _gather(self, order: list[WorkerInfo], take: Take, node: NodeInfo) -> list[WorkerInfo] | None:
        """The workers that would go if candidates were taken in this order for as long as they help."""
        checkpoint, lacks = self._state.checkpoint(), self._shortfalls(node)
        chosen: dict[WorkerInfo, None] = {}
        on_node = (worker for worker in order if worker.node is node and node in lacks)
        for worker in chain(on_node, (worker for worker in order if node not in lacks)):
            if not lacks:
                break
            helps = any(scope in worker.scopes and _eases(lack, worker) for scope, lack in lacks.items())
            if helps and worker not in chosen and take(worker):
                chosen[worker] = None
                lacks = self._shortfalls(node)
        self._state.undo(checkpoint)
        return None if lacks else list(chosen)

    def _reprieve(self, chosen: list[WorkerInfo], take: Take, node: NodeInfo) -> list[WorkerInfo]:
        """Leave out any victim that a later one has made needless, the costliest first."""
        if len({(worker.size, worker.stage, worker.pool) for worker in chosen}) > 1:
            for worker in chosen[-2::-1]:
                checkpoint, others = self._state.checkpoint(), [w for w in chosen if w is not worker]
                if self._take_all(others, take, node):
                    chosen = others
                self._state.undo(checkpoint)
        return chosen

    def _take_all(self, workers: list[WorkerInfo], take: Take, node: NodeInfo) -> _Choice | None:
        """Take all these workers if that is allowed and frees enough, and otherwise take none."""
        checkpoint = self._state.checkpoint()
        if all(map(take, workers)) and not self._shortfalls(node):
            return _Choice(node, workers)
        self._state.undo(checkpoint)
        return None


def _cover(lack: Size, workers: Iterable[WorkerInfo]) -> list[WorkerInfo] | None:
    chosen = []
    for worker in workers:
        if not any(lack):
            break
        if _eases(lack, worker):
            chosen.append(worker)
            lack = at_least_zero(minus(lack, worker.size))
    return None if any(lack) else chosen


def _eases(lack: Size, worker: WorkerInfo) -> bool:
    return any(map(min, lack, worker.size))


def _busy(workers: Iterable[WorkerInfo]) -> int:
    return sum(worker.busy for worker in workers)
