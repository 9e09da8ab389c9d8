"""Times each claim until its worker has a seat. A pool's claims are alike, so the oldest is served first."""

from collections import deque
from collections.abc import Callable, Iterable

from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.scaler import Seat
from sublet.controllers.scaler.service import Scaler
from sublet.runtime.telemetry.metrics import Metric, Sample


class Reclaims:
    def __init__(self, scaler: Scaler, record: Callable[[Sample], None]) -> None:
        self._scaler, self._record = scaler, record
        self._since: dict[str, deque[float]] = {}

    def on_plan(self, new_seats: Iterable[Seat], time: float) -> None:
        for seat in new_seats:
            if since := self._since.get(seat.pool):
                grid = self._scaler.cache.policy.grid_of[tenant_of(seat.pool)]
                self._record(Sample(Metric.RECLAIM, max(0, time - since.popleft()), {"grid": grid.name}))
        self._since = {
            pool: deque([*self._since.get(pool, ()), *[time] * count][:count])
            for pool, count in self._scaler.claims().items()
        }
