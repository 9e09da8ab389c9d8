"""A worker's notice takes a while, in which its move can lose its point."""

from collections.abc import Iterator, Mapping

from sublet.controllers.balancer.candidates import fixed_worker, pool_of
from sublet.controllers.balancer.hosts import Host, closure_of, survey
from sublet.controllers.balancer.load import above, overload_of
from sublet.controllers.balancer.memory import Entry
from sublet.controllers.balancer.pods import Pods
from sublet.controllers.balancer.readings import Gauge
from sublet.controllers.framework.cache import Cache


def pointless(gauge: Gauge, cache: Cache, pods: Pods, entries: Mapping[str, Entry]) -> Iterator[str]:
    """The keys of the moves to give up. A node with no reading, as after a restart, is no reason to."""
    noticed = {
        key: (entry, worker)
        for key, entry in entries.items()
        if entry.is_pending
        and (worker := entry.move.worker) is not None
        and worker in cache.worker_pods
        and cache.worker_pods[worker].pod.killed_at is None
    }
    hosts = survey(gauge, cache.nodes, entries.values()) if noticed else {}
    for key, (entry, worker) in noticed.items():
        source, destination = hosts.get(entry.move.node), hosts.get(entry.move.destination)
        if (
            not _is_allowed(entry, worker, cache)
            or (source and not above(source.reading.load, source.high, entry.move.reason))
            or (destination and _is_overfull(destination, entry, pods))
        ):
            yield key


def _is_allowed(entry: Entry, worker: str, cache: Cache) -> bool:
    source, destination = cache.nodes.get(entry.move.node), cache.nodes.get(entry.move.destination)
    if not (source and destination) or source.lock is not None or closure_of(destination):
        return False
    pool = pool_of(cache, worker)
    return not fixed_worker(cache, worker) and cache.suits(destination, pool, pool.spec.token)


def _is_overfull(host: Host, entry: Entry, pods: Pods) -> bool:
    """With all that is coming, this move included."""
    free = host.free(pods)
    return bool(overload_of(host.load, host.ceiling)) or any(free[name] < 0 for name in entry.requests)
