"""Finds a node for one more worker of a pool, and the fewest victims that free enough capacity there."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain

from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, Scope, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import NOW
from sublet.controllers.scaler.sizes import Size, at_least_zero, fits, minus

Take = Callable[[WorkerInfo], bool]
"""Starts a worker's departure if the rules allow it, and returns whether they did."""
Misses = dict[float, tuple[Mapping[str, NodeInfo], int]]
"""By due time, the nodes of which none fitted a pool's worker, and the length of `gaining_nodes` then."""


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
        self, candidates: Callable[[], Iterable[WorkerInfo]], take: Take, idle: Sequence[WorkerInfo] = ()
    ) -> NodeInfo | None:
        """Take the first candidate that frees enough alone, or else as few as suffice together.

        Candidates come best first. Idle workers lose no work, and may make up the rest. If no node is found,
        no worker is taken.
        """
        if (best := next(others := iter(candidates()), None)) is None:
            return None
        self._fitting = self.fitting_node()
        node = self._take_one(chain([best], others), take)
        return node or self._take_several([*idle, *candidates()], take)

    def fitting_node(self) -> NodeInfo | None:
        """The fullest node that fits the worker, so that empty nodes stay whole. Hot nodes come last."""
        pool, last = self._pool, self._pool.last_node
        for node, _ in pool.move_targets:
            if self._nodes.get(node.name) is node and not self._shortfall(node):
                return node
        # A node that was empty and unusable comes back as another object, and the old one is never full.
        if last is None or last.hot or self._nodes.get(last.name) is not last or self._shortfall(last):
            if self._would_miss_again():
                return None
            nodes = self._state.free_nodes.among(self._nodes, self._state.booked)
            spares = [(node.hot, node.spare(self._due, self._horizon), node.name) for node in nodes]
            self._state.nodes_searched += len(spares)
            enough = {spare for spare in {each[1] for each in spares} if fits(pool.size, spare)}
            if (best := min([each for each in spares if each[1] in enough], default=None)) is None:
                self._misses[self._due] = self._nodes, len(self._state.gaining_nodes)
                return None
            pool.last_node = self._nodes[best[2]]
        return pool.last_node

    def _would_miss_again(self) -> bool:
        """Only a node that has gained capacity since the last miss can fit now."""
        nodes, seen = self._misses.pop(self._due, (None, 0))
        gaining = self._state.gaining_nodes
        if nodes is not self._nodes or self._pool.template.peers:
            return False
        if any(node.name in self._nodes and not self._shortfall(node) for node in gaining[seen:]):
            return False
        self._misses[self._due] = self._nodes, len(gaining)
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

    def _take_one(self, candidates: Iterable[WorkerInfo], take: Take) -> NodeInfo | None:
        shared = self._shortfalls(None).items()
        for worker in candidates:
            if not all(scope in worker.scopes and fits(lack, worker.size) for scope, lack in shared):
                continue
            node = worker.node
            if node is None or node.name not in self._nodes or not fits(self._shortfall(node), worker.size):
                node = self._fitting
            if node is not None and self._take_all([worker], take, node):
                return node
        return None

    def _take_several(self, workers: list[WorkerInfo], take: Take) -> NodeInfo | None:
        for scope, lack in self._shortfalls(None).items():
            if _cover(lack, (w for w in workers if scope in w.scopes)) is None:
                return None
        # In the given order the cheapest go. Biggest first, the fewest go, and no tenant runs out too early.
        orders = (workers, sorted(workers, key=lambda worker: (worker.busy, [-x for x in worker.size])))
        for node in self._likeliest_nodes(orders):
            if found := [chosen for order in orders if (chosen := self._gather(order, take, node))]:
                chosen = self._reprieve(min(found, key=_busy), take, node)
                if self._take_all(chosen, take, node):
                    return node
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

    def _take_all(self, workers: list[WorkerInfo], take: Take, node: NodeInfo) -> bool:
        """Take all these workers if that is allowed and frees enough, and otherwise take none."""
        checkpoint = self._state.checkpoint()
        if all(map(take, workers)) and not self._shortfalls(node):
            return True
        self._state.undo(checkpoint)
        return False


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
