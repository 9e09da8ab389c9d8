"""How many workers each pool last had, which is how many the failsafe keeps running in an outage."""

from collections import defaultdict

from sublet.controllers.framework.controller import earliest


class WorkerCounts:
    """A worker that is lost counts until the scaler has heard of it, since the scaler may be what is away."""

    def __init__(self) -> None:
        self.of: dict[str, int] = {}
        self._lost_at: defaultdict[str, list[float]] = defaultdict(list)

    def note_loss(self, pool: str, time: float) -> None:
        self._lost_at[pool].append(time)

    def due(self, heard: float) -> list[str]:
        return [pool for pool, times in self._lost_at.items() if times[0] <= heard]

    def next_due(self) -> float | None:
        return earliest([times[0] for times in self._lost_at.values()])

    def settle(self, pool: str, workers: int, due: int, heard: float) -> int:
        """Takes the workers that have a pod or a seat, and returns how many lost ones still count.

        The count never falls below what the pool is `due`, so it stands while a rollout retires a worker.
        """
        if unheard := [time for time in self._lost_at.pop(pool, ()) if time > heard]:
            self._lost_at[pool] = unheard
        self.of[pool] = max(workers, min(self.of.get(pool, 0), max(due, workers + len(unheard))))
        return min(len(unheard), self.of[pool] - workers)
