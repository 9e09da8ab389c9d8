"""Limits how long ended tasks are kept. They are kept to filter duplicate events and to serve results."""

from collections import Counter
from collections.abc import Iterator

from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.timers import Timers
from sublet.controllers.ledger.tasks.by_age import KeysByAge, remove_key
from sublet.controllers.ledger.tasks.gang_store import add_count
from sublet.controllers.ledger.tasks.record import TaskRecord, TaskSummary

RETENTION_S = 3600
MOST_ENDED = 2_000_000
MOST_DROPPED = 100_000

_BucketKey = tuple[str, bool]
"""A tenant, and whether the bucket is for its dropped tasks."""
_INVENTED = ("", True)
"""Any producer can invent tenant names, so all unknown tenants share one bucket."""


class EndedTasks:
    """The limits apply to each bucket, so a flood pushes out only tasks of its own tenant and kind."""

    def __init__(self) -> None:
        self.size_bytes: Counter[str] = Counter()
        self._buckets: dict[_BucketKey, KeysByAge] = {}
        self._checks: Timers[_BucketKey] = Timers()
        """No task of a bucket is surplus before this time."""

    def add(self, key: str, task: TaskRecord | TaskSummary, size: int) -> None:
        dropped = task.state == "dropped"
        is_invented = dropped and task.ending is not None and task.ending.reason == "UnknownTenant"
        bucket_key = _INVENTED if is_invented else (tenant_of(key), dropped)
        if (bucket := self._buckets.get(bucket_key)) is None:
            bucket = self._buckets[bucket_key] = KeysByAge()
        bucket[key] = task.last_seen
        self.size_bytes[bucket_key[0]] += size
        if len(bucket) == 1 or len(bucket) > _most_in(bucket_key):
            self._checks.set(bucket_key, -1)

    def sort(self) -> None:
        for bucket in self._buckets.values():
            bucket.sort()

    def resize(self, key: str, change: int) -> _BucketKey | None:
        """Follow a change in a task's size, and return its bucket if it has one."""
        for bucket_key in ((tenant := tenant_of(key), False), (tenant, True), _INVENTED):
            if key in self._buckets.get(bucket_key, ()):
                add_count(self.size_bytes, bucket_key[0], change)
                return bucket_key
        return None

    def remove(self, key: str, size: int) -> None:
        bucket_key = self.resize(key, -size)
        assert bucket_key is not None
        remove_key(self._buckets[bucket_key], key)
        if not self._buckets[bucket_key]:
            del self._buckets[bucket_key]
            self._checks.cancel(bucket_key)

    def least_needed(self, tenant: str) -> str | None:
        """The tenant's oldest dropped task, or else its oldest ended one."""
        bucket = self._buckets.get((tenant, True)) or self._buckets.get((tenant, False))
        return bucket.oldest() if bucket else None

    def surplus(self, now: Now, most: int) -> Iterator[str]:
        """Yield up to `most` tasks that are too old or too many. The caller must remove each one at once."""
        for bucket_key in list(self._checks.pop_due(now.watermark)):
            bucket, watermark = self._buckets[bucket_key], now.watermark_of(bucket_key[0])
            while (key := bucket.oldest()) is not None:
                due = -1 if len(bucket) > _most_in(bucket_key) else bucket[key] + RETENTION_S
                if due >= watermark or not most:
                    self._checks.set(bucket_key, due)
                    break
                most -= 1
                yield key


def _most_in(bucket_key: _BucketKey) -> int:
    return MOST_DROPPED if bucket_key[1] else MOST_ENDED
