"""The balancer's stored state: the moves that are under way, and those of the last hour."""

import math
from dataclasses import dataclass, replace

from sublet.controllers.balancer.load import Load
from sublet.controllers.balancer.pods import PodIndex
from sublet.controllers.framework.messages.balancer import Move
from sublet.controllers.framework.replication import ReplicatedTable
from sublet.controllers.framework.resources import Resources
from sublet.controllers.framework.store import Store

KEPT_FOR_S = 3600
MAX_RECORDS = 20_000
OVERDUE_AFTER_S = 60
"""How long after a pod should have gone the balancer stops waiting for it."""
SETTLING_S = 60
"""How long after a pod has gone its replacement is assumed to show in readings."""


@dataclass(frozen=True, slots=True)
class MoveRecord:
    move: Move
    grid: str
    load: Load
    requests: Resources
    workload: str | None
    peers: int
    """How many pods of its workload stay on the node. If there are more later, one has come back."""
    read_at: float
    """No reading of the node up to this time can show the move."""
    due: float
    """When the pod should be terminating."""
    in_cluster: bool
    """Whether the node is in the cluster, rather than known only from its readings."""
    shows_after: float | None = None
    """Set when the move ends: the time after which a reading of the destination includes the pod."""
    stayed: bool = False
    """Whether the move ended with the pod still on its node."""

    @property
    def is_pending(self) -> bool:
        return self.shows_after is None


class MoveLog:
    def __init__(self, store: Store) -> None:
        self._records = store.table("moves", MoveRecord)
        self.pending = {key: record for key, record in self._records.items() if record.is_pending}
        self.reported = ReplicatedTable({key: record.move for key, record in self.pending.items()})

    def of_grid(self, grid: str) -> dict[str, MoveRecord]:
        """The grid's records, by the pod's `namespace/name`."""
        return {key: record for key, record in self._records.items() if record.grid == grid}

    def begin(self, key: str, record: MoveRecord) -> None:
        self._records[key] = self.pending[key] = record
        self.reported.put(key, record.move)

    def end(self, key: str, shows_after: float, *, stayed: bool = False) -> None:
        self._records[key] = replace(self.pending.pop(key), shows_after=shows_after, stayed=stayed)
        self.reported.put(key, None)

    def end_finished(self, pods: PodIndex, time: float) -> float:
        """End the moves whose pods have gone or are overdue. Return when the next one falls overdue."""
        soonest = math.inf
        for key, record in list(self.pending.items()):
            pod = pods.by_key.get(key)
            if record.in_cluster and pods.is_complete and (pod is None or pod.uid != record.move.uid):
                self.end(key, time + SETTLING_S)
            elif (limit := ((pod and pod.killed_at) or record.due) + OVERDUE_AFTER_S) > time:
                soonest = min(soonest, limit)
            elif record.in_cluster:
                self.end(key, time + SETTLING_S, stayed=not (pod and pod.killed_at))
            else:
                self.end(key, record.move.at)
        return soonest

    def forget_old(self, time: float) -> None:
        ended = [(record.move.at, key) for key, record in self._records.items() if not record.is_pending]
        for newer, (at, key) in enumerate(sorted(ended, reverse=True)):
            if newer >= MAX_RECORDS or at + KEPT_FOR_S <= time:
                del self._records[key]
