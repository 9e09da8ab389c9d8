"""Carries out the balancer's moves of workers, and tells the node search which nodes are hot."""

from collections.abc import Iterable

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.messages.balancer import Move
from sublet.controllers.framework.messages.departures import CapacityClaim
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.preemption.victims import VictimSelector

MOVE_EXPIRES_AFTER_S = 120
"""An older move rests on node metrics that are no longer fresh."""


class WorkerMoves:
    def __init__(self, grid: GridCache, cache: Cache) -> None:
        self._state = grid.state
        self._cache = cache
        self._grace_s = grid.policy.spec.grace
        self._begun: dict[str, tuple[PoolInfo, Move]] = {}
        """By worker, the moves whose replacements have yet to be steered to their destinations."""
        self._steered: set[Move] = set()
        self._under_notice = {key: None for key, worker in grid.state.workers.items() if _is_moving(worker)}
        self._sync_nodes(cache.node_loads)

    def sync(self, changes: CacheChanges) -> None:
        self._sync_nodes([*changes.node_loads, *(changes.nodes if self._cache.node_loads else ())])

    def on_seat(self, pool: PoolInfo, node: NodeInfo) -> None:
        if target := next((each for each in pool.move_targets if each[0] is node), None):
            pool.move_targets.remove(target)

    def start(self, victims: VictimSelector, time: float, *, knows_moves: bool) -> None:
        """Until a full report has arrived from the balancer, a missing move withdraws no notice."""
        if not (self._cache.moves or self._under_notice or self._begun):
            return
        moves = {move.worker: move for move in self._cache.moves.values() if move.worker}
        for key in list(self._under_notice):
            worker = self._state.workers.get(key)
            if worker is None or not _is_moving(worker):
                del self._under_notice[key]
            elif knows_moves and key not in moves:
                self._state.cancel_departure(worker, time)
                self._begun.pop(key, None)
        for key, move in moves.items():
            if (worker := self._state.workers.get(key)) and self._depart(worker, move, victims, time):
                self._begun[key] = worker.pool, move
        self._steered.intersection_update(moves.values())
        self._steer_replacements()

    def _sync_nodes(self, names: Iterable[str]) -> None:
        for name in names:
            is_hot = name in self._cache.node_loads
            if node := self._state.nodes.get(name):
                node.hot = is_hot
            for pool in () if is_hot else self._state.pools:
                pool.move_targets = [each for each in pool.move_targets if each[1] != name]

    def _depart(self, worker: WorkerInfo, move: Move, victims: VictimSelector, time: float) -> bool:
        """Return whether the worker is on its way out for this move."""
        if _is_moving(worker):
            return True
        uid = self._cache.worker_pods[worker.key].pod.uid
        if move.uid not in (None, uid) or move.at + MOVE_EXPIRES_AFTER_S < time or worker.allocation:
            return False
        if not worker.pool.is_preemptible:
            return False
        if worker.stage.has_notice or not (worker.stage.is_replica and victims.is_candidate(worker)):
            return False
        if not worker.busy:
            return victims.remove(worker, "Moved")
        self._state.displace(
            worker, CapacityClaim(worker.pool.key, time, self._grace_s, move.cause, move.reason)
        )
        self._under_notice[worker.key] = None
        return True

    def _steer_replacements(self) -> None:
        """Wait until a worker is about to be replaced, or any other new worker would take its destination."""
        for key, (pool, move) in list(self._begun.items()):
            worker = self._state.workers.get(key)
            if worker is None or worker.stage.is_exiting or not worker.busy:
                del self._begun[key]
                for part in () if move in self._steered else pool.whole.parts:
                    if node := part.nodes.open.get(move.destination):
                        self._steered.add(move)
                        part.move_targets.append((node, move.node))


def _is_moving(worker: WorkerInfo) -> bool:
    return worker.stage.is_displaced and worker.claim is not None and worker.claim.is_move
