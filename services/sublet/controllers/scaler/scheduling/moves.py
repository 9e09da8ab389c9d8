"""Carries out the balancer's moves of workers, and keeps new workers off hot nodes while others have room."""

from collections.abc import Iterable

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.messages.balancer import Move
from sublet.controllers.framework.messages.departures import RoomClaim
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import OUT, PoolInfo, WorkerInfo
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.preemption.victims import VictimSelector, displaced

HEED_WITHIN_S = 120
"""An older move rests on readings that are no longer fresh."""


class WorkerMoves:
    def __init__(self, survey: GridCache, cache: Cache, grace_s: float) -> None:
        self._survey, self._room, self._cache, self._grace_s = survey, survey.room, cache, grace_s
        self._begun: dict[str, tuple[PoolInfo, Move]] = {}
        """By worker, the moves whose replacements are yet to be steered."""
        self._steered: set[Move] = set()
        self._under_notice = {key: None for key, worker in survey.workers.items() if _is_moving(worker)}
        self.see(cache.node_loads)

    def see(self, names: Iterable[str]) -> None:
        """The heat of these nodes has changed."""
        for name in names:
            if node := self._room.nodes.get(name):
                node.hot = name in self._cache.node_loads
            for pool in () if name in self._cache.node_loads else self._room.pools:
                pool.bound_for = [each for each in pool.bound_for if each[1] != name]

    def move(self, donors: VictimSelector, time: float, *, informed: bool) -> None:
        """Until the scaler is `informed` of all moves, the lack of one withdraws no notice."""
        if not (self._cache.moves or self._under_notice or self._begun):
            return
        moves = {move.worker: move for move in self._cache.moves.values() if move.worker}
        for key in list(self._under_notice):
            worker = self._survey.workers.get(key)
            if worker is None or not _is_moving(worker):
                del self._under_notice[key]
            elif informed and key not in moves:
                self._room.pardon(worker, time)
                self._begun.pop(key, None)
        for key, move in moves.items():
            if (worker := self._survey.workers.get(key)) and self._send_away(worker, move, donors, time):
                self._begun[key] = worker.pool, move
        self._steered.intersection_update(moves.values())
        self._steer()

    def _send_away(self, worker: WorkerInfo, move: Move, donors: VictimSelector, time: float) -> bool:
        """Returns whether it is on its way out for this move."""
        if _is_moving(worker):
            return True
        worker_pod = self._cache.worker_pods[worker.key]
        if move.uid not in (None, worker_pod.pod.uid) or move.at + HEED_WITHIN_S < time or worker.allocation:
            return False
        if worker.stage not in (None, "marked", "draining") or not donors.is_open(worker):
            return False
        if not worker.busy:
            return donors.remove(worker, FOR_CLAIMS, "Moved")
        self._room.depart(
            worker, displaced(RoomClaim(worker.pool.key, time, self._grace_s, move.cause, move.reason))
        )
        self._under_notice[worker.key] = None
        return True

    def _steer(self) -> None:
        """Only once a worker is about to be replaced, or any other new one would take its destination."""
        for key, (pool, move) in list(self._begun.items()):
            worker = self._survey.workers.get(key)
            if worker is None or worker.stage in OUT or not worker.busy:
                del self._begun[key]
                if move not in self._steered and (node := pool.reach.nodes.get(move.destination)):
                    self._steered.add(move)
                    pool.bound_for.append((node, move.node))


def _is_moving(worker: WorkerInfo) -> bool:
    return worker.stage == "displaced" and worker.claim is not None and worker.claim.is_move
