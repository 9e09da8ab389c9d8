"""Keeps a cancelled notice alive until the idle worker that replaces its victim has really gone.

The idle worker may take a task at the last moment, and stay. If the notice had been withdrawn by then, the
claimant's grace would begin again. So a plan treats the victim as running, while the other controllers see
it in the stage `SPARED`, in which its notice keeps its deadline.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from sublet.controllers.framework.messages.departures import Departure, Trigger
from sublet.controllers.scaler.cache.model import WorkerInfo
from sublet.controllers.scaler.cache.state import GridState


def departure_to_report(
    worker: WorkerInfo, reported: Departure | None, time: float, removes_idle: bool
) -> Departure | None:
    """`removes_idle` says whether the same step has removed an idle worker."""
    departure = None if worker.stage.takes_tasks else worker.departure
    if reported is None or not (reported.stage.is_noticed or reported.stage.is_spared):
        return departure
    if departure is not None:
        return replace(departure, claim=reported.claim) if departure.stage.is_exiting else departure
    if reported.stage.is_spared:
        return reported
    return replace(reported, stage=reported.stage.after(Trigger.SPARE), since=time) if removes_idle else None


class SparedNotices:
    def __init__(self, reported: Mapping[str, Departure]) -> None:
        self._spared = {key: row for key, row in reported.items() if row.stage.is_spared}
        self._removed_at = {key: row.since for key, row in reported.items() if row.stage.is_removed}

    def track(self, key: str, reported: Departure | None) -> None:
        self._spared.pop(key, None)
        self._removed_at.pop(key, None)
        if reported is not None and reported.stage.is_spared:
            self._spared[key] = reported
        elif reported is not None and reported.stage.is_removed:
            self._removed_at[key] = reported.since

    def expired(self) -> list[str]:
        """The victims whose notices can be withdrawn, since every worker removed until then has gone."""
        oldest_removal = min(self._removed_at.values(), default=math.inf) if self._spared else 0
        return [key for key, row in self._spared.items() if row.since < oldest_removal]

    def reinstate(self, state: GridState) -> None:
        """An idle worker has stayed after all, so the spared notices run again with their old deadlines."""
        for key, row in self._spared.items():
            if row.claim is not None and (worker := state.workers.get(key)) and worker.stage.takes_tasks:
                state.serve_notice(worker, row.claim)
