"""Finds a node for one more worker of a pool, and the fewest workers that must go to make room there."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, Scope, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import NOW
from sublet.controllers.scaler.sizes import Size, at_least_zero, fits, minus

Take = Callable[[WorkerInfo], bool]
"""Starts a worker's departure if the rules allow it, and says whether they did."""


class NodeSearch:
    """For room that is free from `due` on, and that leaves nobody short until `horizon`."""

    def __init__(self, room: GridState, pool: PoolInfo, due: float, horizon: float) -> None:
        self._room, self._pool, self._due, self._horizon = room, pool, due, horizon
        self._nodes = pool.reach.nodes
        if pool.peers and room.topology is not None:
            self._nodes = room.topology.feasible(pool, now=due == NOW)

    def spare_node(self) -> NodeInfo | None:
        """A node where the worker fits with no more departures than are under way."""
        return None if self._lacks(None) else self.roomy_node()

    def among(
        self, candidates: Callable[[], Iterable[WorkerInfo]], take: Take, idle: Sequence[WorkerInfo] = ()
    ) -> NodeInfo | None:
        """Take one candidate if one will do, else as few as suffice. They come best first.

        Idle workers cost nothing, and may make up the rest. On failure, nobody is taken.
        """
        if (best := next(others := iter(candidates()), None)) is None:
            return None
        roomy = self.roomy_node()
        node = self._one(chain([best], others), take, roomy)
        return node or self._several([*idle, *candidates()], take, roomy)

    def _lack(self, place: Scope) -> Size | None:
        size = self._pool.size
        spare = self._room.spare(place, self._pool.tenant, self._due, self._horizon)
        if fits(size, spare):
            return None
        return tuple([need and max(0, need - have) for need, have in zip(size, spare, strict=False)])

    def _lacks(self, node: NodeInfo | None) -> dict[Scope, Size]:
        return {place: lack for place in self._room.places(self._pool, node) if (lack := self._lack(place))}

    def roomy_node(self) -> NodeInfo | None:
        """The fullest node that has room, so that empty nodes stay whole. A hot one only if no other has."""
        pool, last = self._pool, self._pool.filling
        for node, _ in pool.bound_for:
            if self._nodes.get(node.name) is node and not self._lack(node):
                return node
        # A node that was empty and unusable comes back as another object, and the old one is never full.
        if last is None or last.hot or self._nodes.get(last.name) is not last or self._lack(last):
            nodes = self._room.vacancies.among(self._nodes, self._room.booked)
            spares = [(node.hot, node.spare(self._due, self._horizon), node.name) for node in nodes]
            enough = {spare for spare in {each[1] for each in spares} if fits(pool.size, spare)}
            if (best := min([each for each in spares if each[1] in enough], default=None)) is None:
                return None
            pool.filling = self._nodes[best[2]]
        return pool.filling

    def _one(self, candidates: Iterable[WorkerInfo], take: Take, roomy: NodeInfo | None) -> NodeInfo | None:
        shared = self._lacks(None)
        for worker in candidates:
            if not all(place in worker.places and fits(lack, worker.size) for place, lack in shared.items()):
                continue
            node = worker.node
            if node is None or node.name not in self._nodes or not fits(self._lack(node) or (), worker.size):
                node = roomy
            if node is not None and self._suffice([worker], take, node):
                return node
        return None

    def _several(self, candidates: list[WorkerInfo], take: Take, roomy: NodeInfo | None) -> NodeInfo | None:
        # In their own order the cheapest go. Biggest first, the fewest go, and no tenant runs out too early.
        orders = (candidates, sorted(candidates, key=lambda worker: (worker.busy, [-x for x in worker.size])))
        if any(
            _cover(lack, (w for w in candidates if place in w.places)) is None
            for place, lack in self._lacks(None).items()
        ):
            return None
        for node in self._likeliest_nodes(orders, roomy):
            if found := [chosen for order in orders if (chosen := self._gather(order, take, node))]:
                chosen = self._trimmed(min(found, key=_busy), take, node)
                if self._suffice(chosen, take, node):
                    return node
        return None

    def _likeliest_nodes(self, orders: Sequence[list[WorkerInfo]], roomy: NodeInfo | None) -> list[NodeInfo]:
        """Ranked by arithmetic alone: the fewest busy workers, then the best-ranked worst one."""
        rank = {worker: position for position, worker in enumerate(orders[0])}
        costs: dict[NodeInfo, tuple[int, int]] = {roomy: (0, 0)} if roomy else {}
        for order in orders:
            on_node: defaultdict[NodeInfo, list[WorkerInfo]] = defaultdict(list)
            for worker in order:
                if worker.node is not None and worker.node.name in self._nodes:
                    on_node[worker.node].append(worker)
            for node, workers in on_node.items():
                if (chosen := _cover(self._lack(node) or (), workers)) is not None:
                    cost = (_busy(chosen), max(map(rank.__getitem__, chosen), default=0))
                    costs[node] = min(cost, costs.get(node, cost))
        return sorted(costs, key=costs.__getitem__)

    def _gather(self, order: list[WorkerInfo], take: Take, node: NodeInfo) -> list[WorkerInfo] | None:
        """Who would go if candidates were taken in this order for as long as they help."""
        checkpoint, lacks = self._room.checkpoint(), self._lacks(node)
        chosen: dict[WorkerInfo, None] = {}
        for worker in chain(
            (w for w in order if w.node is node and node in lacks), (w for w in order if node not in lacks)
        ):
            if not lacks:
                break
            helps = any(place in worker.places and _eases(lack, worker) for place, lack in lacks.items())
            if helps and worker not in chosen and take(worker):
                chosen[worker], lacks = None, self._lacks(node)
        self._room.undo(checkpoint)
        return None if lacks else list(chosen)

    def _trimmed(self, chosen: list[WorkerInfo], take: Take, node: NodeInfo) -> list[WorkerInfo]:
        """Spare any that a later one has made unneeded, the costliest first."""
        if len({(worker.size, worker.stage, worker.pool) for worker in chosen}) > 1:
            for worker in chosen[-2::-1]:
                checkpoint, others = self._room.checkpoint(), [w for w in chosen if w is not worker]
                if self._suffice(others, take, node):
                    chosen = others
                self._room.undo(checkpoint)
        return chosen

    def _suffice(self, workers: list[WorkerInfo], take: Take, node: NodeInfo) -> bool:
        """Take them all, if that is allowed and makes room. Else take none."""
        checkpoint = self._room.checkpoint()
        if all(map(take, workers)) and not self._lacks(node):
            return True
        self._room.undo(checkpoint)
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
