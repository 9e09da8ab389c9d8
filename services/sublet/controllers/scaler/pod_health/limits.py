"""Limits the pools whose pods are refused or cannot run to the room that they can use."""

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.pool import PATIENCE_S, PoolHealth
from sublet.controllers.workloads import kind_of


@dataclass(frozen=True, slots=True)
class Allowance:
    """How many pods a pool can have while more are refused."""

    pods: int | None = None
    """`None` until the refusal has lasted."""
    fewer_since: float | None = None


class PodLimits:
    def __init__(self, cache: Cache, allowances: MutableMapping[str, Allowance]) -> None:
        self._cache, self.allowances = cache, allowances

    def apply(
        self, room: GridState, pool: PoolInfo, health: PoolHealth, heard: float, time: float
    ) -> Iterator[float]:
        """Set the pool's limit, and take back its seats beyond that. Yields when the limit may fall."""
        cache = self._cache
        pool.pod_limit, pool.keeps_retry_pod = UNLIMITED, False
        pool.is_failing = health.is_failing
        if (since := health.record.failing_since) is not None:
            yield since + PATIENCE_S
            if since + PATIENCE_S <= heard:
                bound = [w.key for w in pool.workers.values() if w.is_replica and w.key not in pool.unbound]
                pool.pod_limit = 1 + sum(key not in health.starts or cache.is_busy(key) for key in bound)
                pool.keeps_retry_pod = not (health.has_sound_pod or kind_of(pool.spec).one_task_per_pod)
        is_refused, is_hopeless = cache.refusal_of(pool.key), cache.shape_of(pool.key).failure
        seats = empty_seats(pool, cache) if is_refused or is_hopeless or pool.is_failing else []
        if is_hopeless:
            pool.pod_limit, pool.keeps_retry_pod = min(pool.pod_limit, pool.replicas - len(seats)), False
        if is_refused:
            yield from self._limit_to(pool.replicas - len(seats) + len(health.gated), pool, heard, time)
        else:
            self.allowances.pop(pool.key, None)
        for seat in [seat for seat in seats[::-1] if seat.allocation is None][
            : max(0, pool.replicas - pool.pod_limit)
        ]:
            room.send_off(seat, "PodRefused" if is_refused else "PodFailed", time)

    def _limit_to(self, pods: int, pool: PoolInfo, heard: float, time: float) -> Iterator[float]:
        """The limit falls only once the pool has had fewer pods for a while, so that one can be replaced."""
        before = self.allowances.get(pool.key, Allowance())
        since = time if before.fewer_since is None else before.fewer_since
        if (before.pods is not None and pods >= before.pods) or since + PATIENCE_S <= heard:
            allowance = Allowance(pods)
        else:
            allowance = Allowance(before.pods, since)
            yield since + PATIENCE_S
        if allowance != before:
            self.allowances[pool.key] = allowance
        if allowance.pods is not None:
            pool.pod_limit = min(pool.pod_limit, allowance.pods)


def empty_seats(pool: PoolInfo, cache: Cache) -> list[WorkerInfo]:
    return [each for each in pool.unbound.values() if each.is_replica and each.key not in cache.worker_pods]
