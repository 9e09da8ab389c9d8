"""The moves that are under way, and those of the last hour."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sublet.controllers.balancer.load import Load
from sublet.controllers.balancer.pods import Pods
from sublet.controllers.framework.messages.balancer import Move
from sublet.controllers.framework.resources import Resources
from sublet.controllers.framework.store import Store

KEPT_FOR_S = 3600
MOST_KEPT = 20_000
PATIENCE_S = 60
"""How long a pod may outstay its time before the balancer stops waiting for it."""
SETTLES_IN_S = 60
"""How long after a pod has gone its replacement is taken to show in readings."""


@dataclass(frozen=True, slots=True)
class Entry:
    move: Move
    grid: str
    load: Load
    requests: Resources
    workload: str | None
    peers: int
    """The pods of its workload that it leaves on the node. If there are more later, one has come back."""
    read_at: float
    """No reading of the node up to this time can show the move."""
    due: float
    """When the pod should be terminating."""
    in_cluster: bool
    shows_after: float | None = None
    """Once it is over: the time after which a reading of the destination includes it."""
    stayed: bool = False

    @property
    def is_pending(self) -> bool:
        return self.shows_after is None


class Memory:
    def __init__(self, store: Store) -> None:
        self._entries = store.table("moves", Entry)
        self.pending = {key: entry for key, entry in self._entries.items() if entry.is_pending}
        self._news: dict[str, Move | None] = {}

    def of_grid(self, grid: str) -> dict[str, Entry]:
        """By the pod's `namespace/name`."""
        return {key: entry for key, entry in self._entries.items() if entry.grid == grid}

    def begin(self, key: str, entry: Entry) -> None:
        self._entries[key] = self.pending[key] = entry
        self._news[key] = entry.move

    def end(self, key: str, shows_after: float, *, stayed: bool = False) -> None:
        self._entries[key] = replace(self.pending.pop(key), shows_after=shows_after, stayed=stayed)
        self._news[key] = None

    def follow(self, pods: Pods, time: float) -> float:
        """End the moves whose pods have gone, or will not go. Returns when to look again."""
        soonest = math.inf
        for key, entry in list(self.pending.items()):
            pod = pods.keyed.get(key)
            if entry.in_cluster and pods.is_complete and (pod is None or pod.uid != entry.move.uid):
                self.end(key, time + SETTLES_IN_S)
            elif (limit := ((pod and pod.killed_at) or entry.due) + PATIENCE_S) > time:
                soonest = min(soonest, limit)
            elif entry.in_cluster:
                self.end(key, time + SETTLES_IN_S, stayed=not (pod and pod.killed_at))
            else:
                self.end(key, entry.move.at)
        return soonest

    def forget_old(self, time: float) -> None:
        for key in list(self._old(time)):
            del self._entries[key]

    def _old(self, time: float) -> Iterator[str]:
        over = [(entry.move.at, key) for key, entry in self._entries.items() if not entry.is_pending]
        for newer, (at, key) in enumerate(sorted(over, reverse=True)):
            if newer >= MOST_KEPT or at + KEPT_FOR_S <= time:
                yield key

    def take_news(self, *, everything: bool) -> dict[str, Move | None]:
        news, self._news = self._news, {}
        return {key: entry.move for key, entry in self.pending.items()} if everything else news
