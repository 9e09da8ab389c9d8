"""Takes away the pods that cannot run, so that their room is lent or a new pod is tried in it."""

from collections.abc import Iterator

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Failure
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.calendar import EVER, NOW
from sublet.controllers.scaler.pod_health.pool import PATIENCE_S, PodStart, PoolHealth
from sublet.controllers.scaler.sizes import fits
from sublet.controllers.workloads import kind_of

UNSCHEDULABLE_FOR_S = 15
RETRY_AFTER_S, RETRY_ALONE_AFTER_S, LONGEST_RETRY_S = 60, 300, 3600
"""When a failing pool's last pod is made again. If other pods run, its node may be at fault."""


class Replacements:
    """Of one pool. Its methods yield the times at which there will be more to do."""

    def __init__(self, cache: Cache, health: PoolHealth) -> None:
        self._cache, self._health = cache, health
        self._failed_on: set[str] = set()
        """The nodes on which its pods have failed, while it has no sound one."""

    def judge_unschedulable(
        self, survey: GridCache, pool: PoolInfo, heard: float, time: float
    ) -> Iterator[float]:
        """In an elastic grid, an unschedulable pod is what brings a node."""
        for worker in () if survey.elastic else list(pool.unbound.values()):
            start = self._health.starts.get(worker.key)
            if start is None or start.unschedulable_since is None or not worker.is_replica:
                continue
            yield (due := start.unschedulable_since + UNSCHEDULABLE_FOR_S)
            if due <= heard and survey.has_room(worker):
                self._health.fail(
                    worker.key, start.worker_pod.pod.failure or Failure("Unschedulable", ""), time
                )
            elif due <= heard:
                # Its node has changed since it was chosen, which is no fault of the template.
                survey.room.send_off(worker, "Unschedulable", time)

    def replace_failed(self, survey: GridCache, pool: PoolInfo, heard: float, time: float) -> Iterator[float]:
        """A failing pool keeps one failed pod. Any other makes way, as does one of an older template."""
        health = self._health
        self._clear_nodes_of_blame(survey, pool)
        for worker in self._outdated_and_failed(pool):
            survey.room.send_off(worker, "Outdated", time)
        failed = {
            each: start
            for key, start in health.failed.items()
            if (each := survey.workers.get(key)) and each.is_replica and start.ready_since is None
            # A gang of Jobs has no other pod to retry with, and to place it again would evict again.
            if not (
                self._cache.is_busy(key)
                or (each.allocation and kind_of(pool.spec).one_task_per_pod and health.is_failing)
            )
        }
        kept = min(failed, key=lambda w: failed[w].failed_at) if health.is_failing and failed else None
        for worker, start in failed.items():
            moves = _is_worth_moving(worker, must_be_free=health.is_failing)
            yield (due := start.failed_at + self._wait_s(start, is_kept=worker is kept, moves=moves))
            if due <= heard:
                if moves:
                    survey.shun_node_of(worker, time)
                if worker is kept:
                    health.note_retry()
                reason = "Unschedulable" if start.worker_pod.pod.unschedulable else "PodFailed"
                survey.room.send_off(worker, reason, time)

    def _wait_s(self, start: PodStart, *, is_kept: bool, moves: bool) -> float:
        health, unschedulable = self._health, start.worker_pod.pod.unschedulable
        if not is_kept:
            return 0 if unschedulable and not health.is_failing else PATIENCE_S
        if unschedulable and moves:
            return 0
        first_s = RETRY_AFTER_S if health.has_sound_pod or unschedulable else RETRY_ALONE_AFTER_S
        return min(first_s << min(health.record.retries, 6), LONGEST_RETRY_S)

    def _clear_nodes_of_blame(self, survey: GridCache, pool: PoolInfo) -> None:
        """Pods that failed on several nodes and ran on none had a fault of their own, which is now mended."""
        if not self._health.has_sound_pod:
            workers = filter(None, map(survey.workers.get, self._health.failed))
            self._failed_on.update(worker.node.name for worker in workers if worker.node)
            return
        if len(self._failed_on) > 1:
            survey.stop_shunning(pool)
        self._failed_on.clear()

    def _outdated_and_failed(self, pool: PoolInfo) -> list[WorkerInfo]:
        cache = self._cache
        return [
            worker
            for worker in (
                pool.workers.values() if pool.rolling or not kind_of(pool.spec).has_rollouts else ()
            )
            if worker.is_replica
            and (worker_pod := cache.worker_pods.get(worker.key))
            and worker_pod.pod.failure
            if not (worker_pod.pod.ready or worker_pod.pod.ended or cache.is_busy(worker.key))
            and cache.is_outdated(worker_pod)
        ]


def _is_worth_moving(worker: WorkerInfo, *, must_be_free: bool) -> bool:
    """Whether its node may be at fault, and its pool has another to try."""
    pool, node = worker.pool, worker.node
    if node is None:
        return False
    neighbours = (each for each in node.workers.values() if each.pool is pool and each is not worker)
    if worker.key not in pool.unbound and any(each.ready for each in neighbours):
        return False
    others = (each for each in pool.reach.nodes.values() if each is not node)
    return any(fits(pool.size, each.spare(NOW, EVER) if must_be_free else each.size) for each in others)
