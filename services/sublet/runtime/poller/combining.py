"""Adds up the readings of a pool's sources, and finds the pods of the busy consumers. It does no I/O."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from sublet.adapters.sources import Consumer, Reading, SourceError
from sublet.api.events import MOST_BUSY_WORKERS, QueueDepth, ReadFailure
from sublet.runtime.poller.pools import PolledPool

_LARGEST_COUNT = 2**53 - 1
_MOST_WORKERS = 2**31 - 1
_LONGEST_MESSAGE = 1024
_LONGEST_NAME = 512
"""The rest of a consumer's name is not searched."""
_WORD = re.compile(r"[A-Za-z0-9]+")


class PodMatcher:
    """A pool's pods, as a mapping from each name to its IP address."""

    def __init__(self, addresses: Mapping[str, str | None]) -> None:
        self._names = frozenset(addresses)
        self._lengths = {len(name) for name in addresses}
        counts = Counter(addresses.values())
        # Pods on the host's network share an address, which then says nothing.
        self._pod_at = {at: name for name, at in addresses.items() if at and counts[at] == 1}

    def pods_of(self, consumer: Consumer) -> set[str]:
        """Return every pod that the consumer may be, since taking a busy one for idle would lose work."""
        named = {pod for name in consumer.names for pod in self._named_in(name)}
        at_address = self._pod_at.get((consumer.address or "").removeprefix("::ffff:"))
        return named or ({at_address} if at_address else set())

    def _named_in(self, name: str) -> frozenset[str]:
        """A pod's name counts only as whole words, so `web-1` is in `celery@web-1` and not in `web-10`."""
        starts = (word.start() for word in _WORD.finditer(name, endpos=_LONGEST_NAME))
        return self._names.intersection(
            name[start : start + length]
            for start in starts
            for length in self._lengths
            if not name[start + length : start + length + 1].isalnum()
        )


def combine(
    pool: PolledPool,
    outcomes: Sequence[Reading | SourceError],
    pods: PodMatcher,
    last_waiting: int,
    valid_for: float,
) -> QueueDepth:
    """There is one outcome for each of the pool's sources. `last_waiting` is from the last good event."""
    readings = [each for each in outcomes if isinstance(each, Reading)]
    waiting = min(sum(each.waiting for each in readings), _LARGEST_COUNT)
    counted = [each.running for each in readings if each.running is not None]
    running = min(sum(counted), _LARGEST_COUNT) if counted else None
    if cause := first_failure(pool, outcomes):
        total = min(waiting + (running or 0), _LARGEST_COUNT)
        failure = ReadFailure(reason=cause.reason, message=cause.message[:_LONGEST_MESSAGE], counted=total)
        return QueueDepth(
            tenant=pool.tenant,
            pool=pool.name,
            waiting=max(1, last_waiting),
            valid_for=valid_for,
            failure=failure,
        )
    if pool.counts_only:
        return QueueDepth(tenant=pool.tenant, pool=pool.name, waiting=waiting, running=running)
    busy, is_complete = _busy_pods(readings, pods)
    naming = {
        spec.kind for spec, each in zip(pool.sources, readings, strict=True) if each.consumers is not None
    }
    limits = [each.most_workers for each in readings if each.most_workers]
    return QueueDepth(
        tenant=pool.tenant,
        pool=pool.name,
        waiting=waiting,
        running=running,
        busy=busy,
        others_idle=is_complete,
        rebalances=naming == {"kafka"},
        max_workers=min(sum(limits), _MOST_WORKERS) if len(limits) == len(readings) else None,
        valid_for=valid_for,
    )


def first_failure(pool: PolledPool, outcomes: Sequence[Reading | SourceError]) -> SourceError | None:
    """Return the first error, with the name of its source's field in the message."""
    for index, (spec, outcome) in enumerate(zip(pool.sources, outcomes, strict=True)):
        if isinstance(outcome, SourceError):
            field = "" if pool.counts_only else f"sources[{index}].{spec.kind}: "
            return SourceError(outcome.reason, field + outcome.message)
    return None


def _busy_pods(readings: Sequence[Reading], pods: PodMatcher) -> tuple[list[str], bool]:
    """Return the pods that are known to be busy, and whether all the others are known to be idle."""
    consumers = [consumer for each in readings for consumer in each.consumers or () if consumer.is_busy]
    matches = [pods.pods_of(consumer) for consumer in consumers[:MOST_BUSY_WORKERS]]
    busy = sorted(set[str]().union(*matches))
    is_complete = (
        all(each.consumers is not None for each in readings)
        and all(matches)
        and max(len(consumers), len(busy)) <= MOST_BUSY_WORKERS
    )
    return busy[:MOST_BUSY_WORKERS], is_complete
