"""Deadlines for a controller, which has no clock and never sleeps.

A controller returns `Timers.next_due()` from `next_deadline`. The runtime steps it when the watermark has
reached that time, and the step handles the keys that `Timers.pop_due(now.watermark)` yields. Timers are not
stored, so a controller sets them again from its tables when it starts.

A deadline that a tenant's own events could call off goes in `TenantTimers`, which wait for that tenant.
"""

import heapq
import math
from collections.abc import Callable, Hashable, Iterator
from itertools import count, repeat
from typing import Generic, TypeVar

from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.keys import tenant_of

Key = TypeVar("Key", bound=Hashable)
Pace = Callable[[str, Iterator[str]], Iterator[str]]
"""Is given a tenant and its keys that are due, and draws as many as this step has time for."""

_SPARE_ENTRIES = 100
"""The heap is rebuilt once its obsolete entries outnumber the live ones by this many."""


class Timers(Generic[Key]):
    """At most one deadline for each key. Every operation takes amortised logarithmic time.

    Equal deadlines fire in the order of their keys, which survives a restart. With `fifo` they fire in the
    order in which they were set, and keys need not be comparable.
    """

    def __init__(self, *, fifo: bool = False) -> None:
        self._live: dict[Key, tuple[float, int, Key]] = {}
        self._heap: list[tuple[float, int, Key]] = []
        self._serials: Iterator[int] = count() if fifo else repeat(0)

    def __contains__(self, key: Key) -> bool:
        return key in self._live

    def __len__(self) -> int:
        return len(self._live)

    def set(self, key: Key, due: float | None) -> None:
        """Replace the key's deadline. `None` or infinity cancels it."""
        if due is None or due == math.inf:
            self.cancel(key)
        elif (entry := (due, next(self._serials), key)) != self._live.get(key):
            self._live[key] = entry
            heapq.heappush(self._heap, entry)
            if len(self._heap) > 2 * len(self._live) + _SPARE_ENTRIES:
                self._heap = sorted(self._live.values())

    def cancel(self, key: Key) -> None:
        self._live.pop(key, None)

    def next_due(self) -> float | None:
        while self._heap:
            entry = self._heap[0]
            if self._live.get(entry[2]) is entry:
                return entry[0]
            heapq.heappop(self._heap)
        return None

    def pop_due(self, time: float) -> Iterator[Key]:
        """Remove and yield each key that is due by `time`, earliest first. The loop may change timers."""
        return self._pop_due(time) if self._heap and self._heap[0][0] <= time else iter(())

    def _pop_due(self, time: float) -> Iterator[Key]:
        while (due := self.next_due()) is not None and due <= time:
            key = heapq.heappop(self._heap)[2]
            del self._live[key]
            yield key


class TenantTimers:
    """Timers by `tenant/name`, of which each fires once its own tenant's watermark has reached it.

    A tenant whose timer falls due while it lags is held apart, and no longer counts for `next_due`. It needs
    no deadline, because the runtime steps a controller whenever a lagging tenant's watermark moves. So is a
    tenant that a `Pace` has cut short, for which the controller must ask for another step.
    """

    def __init__(self, *, fifo: bool = False) -> None:
        self._fifo = fifo
        self._of: dict[str, Timers[str]] = {}
        self._firsts = Timers[str](fifo=fifo)
        """The first deadline of each tenant that is not held."""
        self._held: dict[str, None] = {}
        self._now = Now(0, 0)

    def __contains__(self, key: str) -> bool:
        return key in self._of.get(tenant_of(key), ())

    def set(self, key: str, due: float | None) -> None:
        if (timers := self._of.get(tenant := tenant_of(key))) is None:
            if due is None:
                return
            timers = self._of[tenant] = Timers(fifo=self._fifo)
        timers.set(key, due)
        if tenant not in self._held:
            self._schedule(tenant)

    def cancel(self, key: str) -> None:
        if self._of:
            self.set(key, None)

    def next_due(self) -> float | None:
        return self._firsts.next_due()

    def pop_due(self, now: Now, pace: Pace | None = None) -> Iterator[str]:
        """Like `Timers.pop_due`, but tenant by tenant, and without the timers that must wait."""
        self._now = now
        return self._pop_due(now, pace) if self._of else iter(())

    def _pop_due(self, now: Now, pace: Pace | None) -> Iterator[str]:
        self._held.update(dict.fromkeys(self._firsts.pop_due(now.watermark)))
        for tenant in list(self._held):
            keys = self._of[tenant].pop_due(now.watermark_of(tenant))
            yield from pace(tenant, keys) if pace else keys
            if (due := self._of[tenant].next_due()) is None or due > now.watermark:
                del self._held[tenant]
                self._schedule(tenant)

    def _schedule(self, tenant: str) -> None:
        if (due := self._of[tenant].next_due()) is None:
            del self._of[tenant]
        elif self._now.watermark_of(tenant) < due <= self._now.watermark:
            self._held[tenant] = due = None
        self._firsts.set(tenant, due)
