"""Notices a pool whose new workers keep being removed for room before they are Ready.

Shares depend a little on the workers that run, so a new worker can cost its pool the share that it was seated
for, and its removal can bring the share back. Such a pool's next worker counts as busy until it takes a task.
"""

from collections.abc import Container
from dataclasses import dataclass

from sublet.controllers.framework.store import keep_only
from sublet.controllers.scaler.cache.model import WorkerInfo

LOSSES_IN_A_ROW = 5
WITHIN_S = 10
"""Two losses are in a row if they are this close, and the second worker began after the first had gone."""
PROTECTED_FOR_S = 300


@dataclass(slots=True)
class _Losses:
    count: int
    last_at: float


class Thrashing:
    def __init__(self) -> None:
        self._of_pool: dict[str, _Losses] = {}

    def on_gone(self, worker: WorkerInfo, time: float) -> None:
        departure = worker.departure
        if worker.ready or not (
            departure and departure.stage.is_removed and departure.reason == "RoomNeeded"
        ):
            return
        losses = self._of_pool.get(worker.pool.key)
        if losses is None or time > losses.last_at + WITHIN_S:
            self._of_pool[worker.pool.key] = _Losses(1, time)
        else:
            losses.count += worker.idle_since >= losses.last_at
            losses.last_at = time

    def protects(self, pool: str, time: float) -> bool:
        """Whether a worker of this pool that begins now counts as busy."""
        losses = self._of_pool.get(pool)
        return losses is not None and losses.count >= LOSSES_IN_A_ROW and time <= losses.last_at + WITHIN_S

    def keep_only(self, pools: Container[str]) -> None:
        keep_only(pools, self._of_pool)
