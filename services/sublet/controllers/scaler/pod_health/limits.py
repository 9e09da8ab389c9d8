"""Limits a pool whose pods are refused or cannot run to the capacity that it can use."""

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.model import PodLimit, PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.pool import PATIENCE_S, PoolHealth
from sublet.controllers.workloads import kind_of


@dataclass(frozen=True, slots=True)
class PodAllowance:
    """How many pods a pool can have while the API server refuses more, as under a ResourceQuota."""

    pods: int | None = None
    """`None` until the refusal has lasted for `PATIENCE_S`."""
    fewer_since: float | None = None


@dataclass
class PodLimiter:
    _cache: Cache
    allowances: MutableMapping[str, PodAllowance]

    def apply(self, state: GridState, pool: PoolInfo, health: PoolHealth, now: Now) -> Iterator[float]:
        """Set the pool's limit, and take back its seats beyond that. Yield the times when it may fall."""
        cache, workers = self._cache, pool.workers
        limit, keeps_retry_pod = UNLIMITED, False
        if (since := health.record.failing_since) is not None:
            yield since + PATIENCE_S
            if since + PATIENCE_S <= now.watermark:
                bound = [k for k, w in workers.all.items() if w.stage.is_replica and k not in workers.unbound]
                limit = 1 + sum(key not in health.starts or cache.is_busy(key) for key in bound)
                keeps_retry_pod = not (health.stable or kind_of(pool.spec).one_task_per_pod)
        is_refused, cannot_run = cache.refusal_of(pool.key), cache.shape_of(pool.key).failure
        seats = pool.empty_seats(cache.worker_pods) if is_refused or cannot_run or health.is_failing else []
        if cannot_run:
            limit, keeps_retry_pod = min(limit, workers.replicas - len(seats)), False
        if is_refused:
            allowance = self._allowance(pool.key, workers.replicas - len(seats) + len(health.gated), now)
            limit = limit if allowance.pods is None else min(limit, allowance.pods)
            if allowance.fewer_since is not None:
                yield allowance.fewer_since + PATIENCE_S
        else:
            self.allowances.pop(pool.key, None)
        pool.pod_limit = PodLimit(limit, health.is_failing, keeps_retry_pod)
        for seat in [s for s in reversed(seats) if s.allocation is None][: max(0, workers.replicas - limit)]:
            state.remove(seat, "PodRefused" if is_refused else "PodFailed", now.time)

    def _allowance(self, pool: str, pods: int, now: Now) -> PodAllowance:
        """The allowance falls only once the pool has had fewer pods for a while, so one can be replaced."""
        before = self.allowances.get(pool, PodAllowance())
        since = now.time if before.fewer_since is None else before.fewer_since
        is_settled = (before.pods is not None and pods >= before.pods) or since + PATIENCE_S <= now.watermark
        allowance = PodAllowance(pods) if is_settled else PodAllowance(before.pods, since)
        if allowance != before:
            self.allowances[pool] = allowance
        return allowance
