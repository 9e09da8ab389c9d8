"""Reads one tenant's queue as a source would, for a tenant that publishes no task events."""

from collections.abc import Callable

from loadtest.faults.simulated.applications import Applications
from loadtest.stack.virtual_time import START
from sublet.api.events import QueueDepth, ReadFailure

_REPEAT_S = 5
_OUTAGE_S = (25, 40)
"""When the queue cannot be read, counted from the start of the run."""


class SimulatedPoller:
    def __init__(
        self, tenant: str, applications: Applications, publish: Callable[[QueueDepth], None]
    ) -> None:
        self._tenant = tenant
        self._applications = applications
        self._publish = publish
        self._last: QueueDepth | None = None
        self._repeat_at = 0.0

    def poll(self, now: float) -> None:
        tasks = [task for task in self._applications.open if task.tenant == self._tenant]
        workers = [task.worker for task in tasks if task.worker]
        reading = QueueDepth(tenant=self._tenant, pool=self._tenant, waiting=1, valid_for=3 * _REPEAT_S)
        if _OUTAGE_S[0] <= now - START < _OUTAGE_S[1]:
            reading = reading.model_copy(update={"failure": ReadFailure(reason="Unreachable")})
        else:
            counts = {"waiting": len(tasks) - len(workers), "running": len(workers)}
            reading = reading.model_copy(update={**counts, "busy": sorted(set(workers))})
        if reading != self._last or now >= self._repeat_at:
            self._last, self._repeat_at = reading, now + _REPEAT_S
            self._publish(reading)
