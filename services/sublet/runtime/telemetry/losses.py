"""Counts the evictions that the scaler hears of, and the work that they cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from sublet.api.envelope import Envelope
from sublet.api.events import REMOVED_AS_IDLE, Eviction
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Input
from sublet.controllers.framework.messages.balancer import Overload
from sublet.controllers.framework.messages.departures import Departure
from sublet.runtime.telemetry.figures import labels_of
from sublet.runtime.telemetry.metrics import Metric, Sample

_REASONS = ("Reclaim", "Hold", "Rollout", REMOVED_AS_IDLE, *get_args(Overload))


class Losses:
    def __init__(self, known: Cache) -> None:
        self._known = known
        self._evictions: Counter[tuple[str, str]] = Counter()
        self._lost_s: defaultdict[str, float] = defaultdict(float)
        self._at_stake: dict[str, tuple[str, float]] = {}
        """By worker, its pool and its work. A disruption budget may yet refuse the eviction."""

    def on_step(self, inputs: Sequence[Input], departures: Mapping[str, Departure], time: float) -> None:
        for each in inputs:
            if isinstance(each, Envelope) and isinstance(each.event, Eviction):
                self._on_eviction(each.event, time)
        for key, (pool, work_s) in list(self._at_stake.items()):
            worker_pod = self._known.worker_pods.get(key)
            if worker_pod is None or worker_pod.pod.killed_at is not None:
                self._lost_s[pool] += work_s
            elif key in departures and departures[key].stage.is_exiting:
                continue
            del self._at_stake[key]

    def _on_eviction(self, eviction: Eviction, time: float) -> None:
        known = self._known
        node = known.nodes.get(eviction.node)
        grid = known.policy.grid_of.get(eviction.tenant or "") or (known.grid_with(node) if node else None)
        if grid is not None and eviction.reason in _REASONS:
            self._evictions[grid.name, eviction.reason] += 1
        key = key_of(eviction.tenant or "", eviction.worker)
        if (worker_pod := known.worker_pods.get(key)) and (activity := known.activity.get(key)):
            # Either can be too much: one includes earlier losses, and one takes all tasks for the oldest.
            work_s = min(activity.work_at(time), len(activity.tasks) * (time - activity.since))
            self._at_stake[key] = worker_pod.pool, max(0, work_s)

    def samples(self) -> Iterator[Sample]:
        policy = self._known.policy
        for grid in policy.grids:
            for reason in _REASONS:
                labels = {"grid": grid.name, "reason": reason}
                yield Sample(Metric.EVICTIONS, self._evictions[grid.name, reason], labels)
        for pool in policy.pools:
            yield Sample(Metric.LOST_WORK, self._lost_s.get(pool.key, 0), labels_of(pool, policy))
