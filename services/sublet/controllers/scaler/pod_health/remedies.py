"""Acts on pods that are refused or cannot run: limits their pool, and removes them to try new ones."""

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Failure
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PodLimit, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import EVER, NOW
from sublet.controllers.scaler.pod_health.pool import PATIENCE_S, PodStart, PoolHealth
from sublet.controllers.scaler.sizes import fits
from sublet.controllers.workloads import kind_of

UNSCHEDULABLE_FOR_S = 15
RETRY_AFTER_S = 60
"""When a failing pool's last failed pod is recreated, if other pods run and so its node may be at fault."""
RETRY_ALONE_AFTER_S = 300
LONGEST_RETRY_S = 3600


@dataclass
class FailedPodReplacer:
    """Serves one pool. Its public methods yield the times at which there will be more to do."""

    _cache: Cache
    _health: PoolHealth
    _failed_on: set[str] = field(default_factory=set)
    """The nodes on which the pool's pods have failed, while it has no stable pod."""

    def judge_unschedulable(self, grid: GridCache, pool: PoolInfo, now: Now) -> Iterator[float]:
        """An elastic grid is left alone, since an unschedulable pod is what brings it a node."""
        for worker in () if grid.elastic else pool.whole.unbound():
            start = self._health.starts.get(worker.key)
            if start is None or start.unschedulable_since is None or not worker.stage.is_replica:
                continue
            yield (due := start.unschedulable_since + UNSCHEDULABLE_FOR_S)
            if due <= now.watermark and grid.fits_its_node(worker):
                failure = start.seen.pod.failure or Failure("Unschedulable", "")
                self._health.fail(worker.key, failure, now.time)
            elif due <= now.watermark and worker.is_replaceable:
                # The node has changed since it was chosen, which is no fault of the template.
                grid.state.remove(worker, "Unschedulable", now.time)

    def replace_failed(self, grid: GridCache, pool: PoolInfo, now: Now) -> Iterator[float]:
        """A failing pool keeps one failed pod. Any other is removed, as is one of an older template."""
        health, state, kind = self._health, grid.state, kind_of(pool.spec)
        self._stop_blaming_nodes(grid, pool)
        if pool.template.rolling or not kind.has_rollouts:
            for worker in list(filter(self._is_outdated_and_failed, pool.whole.workers())):
                state.remove(worker, "Outdated", now.time)
        failed = {
            each: start
            for key, start in health.failed.items()
            if (each := state.workers.get(key)) and each.stage.is_replica and start.ready_since is None
            # A gang of Jobs has no other pod to retry with, and to place it again would evict again.
            if not (each.allocation and kind.one_task_per_pod and health.is_failing)
            if not self._cache.is_busy(key)
        }
        kept = min(failed, key=lambda w: failed[w].failed_at) if health.is_failing and failed else None
        for worker, start in failed.items():
            moves = _is_worth_moving(worker, must_be_free=health.is_failing)
            yield (due := start.failed_at + self._wait_s(start, is_kept=worker is kept, moves=moves))
            if due <= now.watermark:
                if moves:
                    grid.nodes.avoid_node_of(worker, now.time)
                if worker is kept:
                    health.count_retry()
                reason = "Unschedulable" if start.seen.pod.unschedulable else "PodFailed"
                state.remove(worker, reason, now.time)

    def _wait_s(self, start: PodStart, *, is_kept: bool, moves: bool) -> float:
        health, unschedulable = self._health, start.seen.pod.unschedulable
        if not is_kept:
            return 0 if unschedulable and not health.is_failing else PATIENCE_S
        if unschedulable and moves:
            return 0
        first_s = RETRY_AFTER_S if health.stable or unschedulable else RETRY_ALONE_AFTER_S
        return min(first_s << min(health.record.retries, 6), LONGEST_RETRY_S)

    def _stop_blaming_nodes(self, grid: GridCache, pool: PoolInfo) -> None:
        """Pods that failed on several nodes and ran on none had a fault of their own, now mended."""
        if not self._health.stable:
            workers = filter(None, map(grid.state.workers.get, self._health.failed))
            self._failed_on.update(worker.node.name for worker in workers if worker.node)
            return
        if len(self._failed_on) > 1:
            grid.nodes.stop_avoiding(pool)
        self._failed_on.clear()

    def _is_outdated_and_failed(self, worker: WorkerInfo) -> bool:
        cache, seen = self._cache, self._cache.worker_pods.get(worker.key)
        if seen is None or not (worker.stage.is_replica and seen.pod.failure):
            return False
        return not (seen.pod.ready or seen.pod.ended or cache.is_busy(worker.key)) and cache.is_outdated(seen)


def _is_worth_moving(worker: WorkerInfo, *, must_be_free: bool) -> bool:
    """Whether the worker's node may be at fault, and its pool has another node to try."""
    pool, node = worker.pool, worker.node
    if node is None:
        return False
    neighbours = (each for each in node.workers.values() if each.pool.key == pool.key and each is not worker)
    if worker.key not in pool.workers.unbound and any(each.ready for each in neighbours):
        return False
    others = ((p.size, each) for p in pool.whole.parts for each in p.nodes.open.values() if each is not node)
    return any(fits(size, each.spare(NOW, EVER) if must_be_free else each.size) for size, each in others)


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
        cache, whole = self._cache, pool.whole
        limit, keeps_retry_pod = UNLIMITED, False
        if (since := health.record.failing_since) is not None and pool.pods is None:
            yield since + PATIENCE_S
            if since + PATIENCE_S <= now.watermark:
                replicas = (worker for worker in whole.workers() if worker.stage.is_replica)
                bound = [each.key for each in replicas if each.key not in each.pool.workers.unbound]
                limit = 1 + sum(key not in health.starts or cache.is_busy(key) for key in bound)
                keeps_retry_pod = not (health.stable or kind_of(pool.spec).one_task_per_pod)
        is_refused, cannot_run = cache.refusal_of(pool.key), cache.shape_of(pool.key).failure
        seats = whole.empty_seats() if is_refused or cannot_run or health.is_failing else []
        if cannot_run:
            limit, keeps_retry_pod = min(limit, whole.replicas - len(seats)), False
        if is_refused:
            allowance = self._allowance(pool.key, whole.replicas - len(seats) + len(health.gated), now)
            limit = limit if allowance.pods is None else min(limit, allowance.pods)
            if allowance.fewer_since is not None:
                yield allowance.fewer_since + PATIENCE_S
        else:
            self.allowances.pop(pool.key, None)
        for part in whole.parts:
            part.pod_limit = PodLimit(limit, health.is_failing, keeps_retry_pod)
        for seat in [s for s in reversed(seats) if s.allocation is None][: max(0, whole.replicas - limit)]:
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
