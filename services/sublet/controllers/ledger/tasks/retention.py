"""Limits how long ended tasks are kept. They are kept to filter duplicate events and to serve results."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from sublet.api import exact_json
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.ledger.tasks.record import TaskRecord

RETENTION_S = 3600
MOST_ENDED = 2_000_000
MOST_DROPPED = 100_000
MOST_RESULT_BYTES = 2**30

_BucketKey = tuple[str, bool]
"""A tenant, and whether the bucket is for its dropped tasks."""


@dataclass(slots=True)
class _Bucket:
    sizes: OrderedDict[str, int] = field(default_factory=OrderedDict)
    """The size of each task's result, oldest first."""
    result_bytes: int = 0


class EndedTasks:
    """The limits apply to each bucket, so a flood pushes out only tasks of its own tenant and kind."""

    def __init__(self) -> None:
        self.by_age: OrderedDict[str, TaskRecord] = OrderedDict()
        self._buckets: defaultdict[_BucketKey, _Bucket] = defaultdict(_Bucket)
        self._grown: dict[_BucketKey, None] = {}

    def add(self, key: str, task: TaskRecord) -> None:
        bucket = self._buckets[bucket_key := _bucket_key(key, task)]
        result = task.ending.result if task.ending else None
        size = bucket.sizes[key] = 0 if result is None else len(exact_json.dumps(result))
        bucket.result_bytes += size
        self.by_age[key] = task
        self._grown[bucket_key] = None

    def remove(self, key: str) -> None:
        bucket = self._buckets[bucket_key := _bucket_key(key, self.by_age.pop(key))]
        bucket.result_bytes -= bucket.sizes.pop(key)
        if not bucket.sizes:
            del self._buckets[bucket_key]

    def surplus(self, time: float, most_old: int) -> Iterator[str]:
        """Yield the tasks that are too old or too many. The caller must remove each one at once."""
        for _ in range(min(most_old, len(self.by_age))):
            if self.by_age[key := next(iter(self.by_age))].last_seen + RETENTION_S >= time:
                break
            yield key
        while self._grown:
            bucket = self._buckets.get(bucket_key := self._grown.popitem()[0])
            most = MOST_DROPPED if bucket_key[1] else MOST_ENDED
            while bucket and (len(bucket.sizes) > most or bucket.result_bytes > MOST_RESULT_BYTES):
                yield next(iter(bucket.sizes))


def _bucket_key(key: str, task: TaskRecord) -> _BucketKey:
    """Any producer can invent tenant names, so all unknown tenants share one bucket."""
    dropped = task.state == "dropped"
    invented = dropped and task.ending is not None and task.ending.reason == "UnknownTenant"
    return "" if invented else tenant_of(key), dropped
