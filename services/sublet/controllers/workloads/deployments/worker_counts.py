"""Tracks each pool's number of workers, which is how many the failsafe keeps running in an outage."""

from collections import defaultdict


class WorkerCounts:
    """A lost worker counts until the watermark passes its loss, since the scaler may be what is down."""

    def __init__(self) -> None:
        self.by_pool: dict[str, int] = {}
        self._lost_at: defaultdict[str, list[float]] = defaultdict(list)

    def note_loss(self, pool: str, time: float) -> None:
        self._lost_at[pool].append(time)

    def pop_due(self, watermark: float) -> list[str]:
        return [pool for pool, times in self._lost_at.items() if times[0] <= watermark]

    def next_due(self) -> float | None:
        return min(times[0] for times in self._lost_at.values()) if self._lost_at else None

    def update(self, pool: str, workers: int, entitled: int, watermark: float) -> int:
        """Update the count from the workers with a pod or a seat, and return how many lost ones still count.

        The count does not fall below `entitled`, so it holds steady while a rollout replaces a worker.
        """
        if recent := [time for time in self._lost_at.pop(pool, ()) if time > watermark]:
            self._lost_at[pool] = recent
        justified = max(entitled, workers + len(recent))
        self.by_pool[pool] = max(workers, min(self.by_pool.get(pool, 0), justified))
        return min(len(recent), self.by_pool[pool] - workers)
