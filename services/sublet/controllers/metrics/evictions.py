"""Counts evictions and the work that they cost, and measures how long a reclaim takes."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import get_args

from sublet.api.envelope import Envelope
from sublet.api.events import REMOVED_AS_IDLE, Eviction
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Input
from sublet.controllers.framework.keys import pool_of, tenant_of
from sublet.controllers.framework.messages.balancer import Overload
from sublet.controllers.framework.messages.departures import Departure
from sublet.controllers.framework.messages.scaler import Seat
from sublet.controllers.metrics.catalog import Metric, Sample
from sublet.controllers.metrics.grids import labels_of

_REASONS = ("Reclaim", "Hold", "Rollout", REMOVED_AS_IDLE, *get_args(Overload))


class EvictionCounter:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._evictions: Counter[tuple[str, str]] = Counter()
        self._lost_s: defaultdict[str, float] = defaultdict(float)
        self._at_stake: dict[str, tuple[str, float]] = {}
        """The pool and the work of each evicted worker whose pod still runs. A budget may yet refuse."""

    def on_step(self, inputs: Sequence[Input], departures: Mapping[str, Departure], time: float) -> None:
        for each in inputs:
            if isinstance(each, Envelope) and isinstance(each.event, Eviction):
                self._on_eviction(each.event, time)
        for key, (pool, work_s) in list(self._at_stake.items()):
            worker_pod = self._cache.worker_pods.get(key)
            if worker_pod is None or worker_pod.pod.killed_at is not None:
                self._lost_s[pool] += work_s
            elif key in departures and departures[key].stage.is_exiting:
                continue
            del self._at_stake[key]

    def _on_eviction(self, eviction: Eviction, time: float) -> None:
        cache = self._cache
        node = cache.nodes.get(eviction.node)
        grid = cache.policy.grid_of.get(eviction.tenant or "") or (cache.grid_with(node) if node else None)
        if grid is not None and eviction.reason in _REASONS:
            self._evictions[grid.name, eviction.reason] += 1
        key = key_of(eviction.tenant or "", eviction.worker)
        if (worker_pod := cache.worker_pods.get(key)) and (activity := cache.activity_of(key)):
            # Both are upper bounds: one includes earlier losses, and one dates all tasks by the oldest.
            work_s = min(activity.work_at(time), len(activity.tasks) * (time - activity.since))
            self._at_stake[key] = worker_pod.pool, max(0, work_s)

    def samples(self) -> Iterator[Sample]:
        policy = self._cache.policy
        for grid in policy.grids:
            for reason in _REASONS:
                labels = {"grid": grid.name, "reason": reason}
                yield Sample(Metric.EVICTIONS, self._evictions[grid.name, reason], labels)
        for pool in policy.pools:
            yield Sample(Metric.LOST_WORK, self._lost_s.get(pool.key, 0), labels_of(pool, policy))


class ReclaimTimer:
    """Times each claim until it gets a seat. A pool's claims are alike, so the oldest counts as served."""

    def __init__(self, cache: Cache, record: Callable[[Sample], None]) -> None:
        self._cache = cache
        self._record = record
        self._claimed_at: dict[str, deque[float]] = {}

    def on_plan(self, new_seats: Iterable[Seat], open_claims: Mapping[str, int], time: float) -> None:
        for seat in new_seats:
            if times := self._claimed_at.get(pool_of(seat.pool)):
                grid = self._cache.policy.grid_of[tenant_of(seat.pool)]
                self._record(Sample(Metric.RECLAIM, max(0, time - times.popleft()), {"grid": grid.name}))
        self._claimed_at = {
            pool: deque([*self._claimed_at.get(pool, ()), *[time] * count][:count])
            for pool, count in open_claims.items()
        }
