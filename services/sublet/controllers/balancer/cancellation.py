"""Finds the moves of workers to cancel, because conditions have changed during the worker's notice."""

from collections.abc import Iterator

from sublet.controllers.balancer.candidates import pool_of, why_worker_stays
from sublet.controllers.balancer.load import above, overload_of
from sublet.controllers.balancer.moves import MoveRecord
from sublet.controllers.balancer.pods import PodIndex
from sublet.controllers.balancer.snapshot import GridSnapshot, NodeUsage, why_closed
from sublet.controllers.framework.cache import Cache


def obsolete_moves(snapshot: GridSnapshot) -> Iterator[str]:
    """Yield the moves' keys. A node that has no reading, as after a restart, is no reason to cancel."""
    for key, record in snapshot.records.items():
        if not record.is_pending or (worker := record.move.worker) is None:
            continue
        if (
            worker_pod := snapshot.cache.worker_pods.get(worker)
        ) is None or worker_pod.pod.killed_at is not None:
            continue
        source = snapshot.nodes.get(record.move.node)
        destination = snapshot.nodes.get(record.move.destination)
        if (
            not _is_allowed(record, worker, snapshot.cache)
            or (source and not above(source.reading.load, source.high, record.move.reason))
            or (destination and _is_overfull(destination, record, snapshot.pods))
        ):
            yield key


def _is_allowed(record: MoveRecord, worker: str, cache: Cache) -> bool:
    source = cache.nodes.get(record.move.node)
    destination = cache.nodes.get(record.move.destination)
    if not (source and destination) or source.lock is not None or why_closed(destination):
        return False
    pool = pool_of(cache, worker)
    return not why_worker_stays(cache, worker) and cache.suits(destination, pool, pool.spec.token)


def _is_overfull(usage: NodeUsage, record: MoveRecord, pods: PodIndex) -> bool:
    """Whether the node is over a limit once all incoming pods are counted, this move's included."""
    free = usage.free(pods)
    return bool(overload_of(usage.load, usage.ceiling)) or any(free[name] < 0 for name in record.requests)
