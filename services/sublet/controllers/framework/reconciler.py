"""The building blocks of the actuator, in the style of a Kubernetes controller.

A reconciler compares the cached state of the cluster with what is wanted, and returns the calls that close
the gap. It is level-triggered: a call is repeated until its effect shows in the cache.
"""

from abc import abstractmethod
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from typing import Protocol

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Call, CallResult
from sublet.controllers.framework.controller import Now, Output
from sublet.controllers.framework.timers import Timers

RETRY_AFTER_S = 1
EXPECT_EFFECT_WITHIN_S = 5
CALLS_IN_FLIGHT = 1000
"""For one tenant and one reconciler. More would only time out while they wait for the API server."""


class Reconciler(Protocol):
    """In each step the actuator calls `observe`, then `on_result` for each result, and then `reconcile`."""

    def observe(self, changes: CacheChanges, now: Now) -> None:
        """Note what the changes to the cache have made worth another look."""

    def awaits(self, call: Call) -> bool:
        """Whether this reconciler has made the call, and so is to get its result."""

    def on_result(self, result: CallResult, now: Now) -> Iterable[Output] | None: ...

    def reconcile(self, now: Now) -> Iterable[Output]:
        """Return the calls to make now. The actuator skips this while its input is stale."""

    def next_due(self) -> float | None: ...


class CallTracker:
    """Allows one call in flight for each key, and says when to repeat a call that has had no effect."""

    def __init__(self, expect_effect_within_s: float = EXPECT_EFFECT_WITHIN_S) -> None:
        self._expect_effect_within_s = expect_effect_within_s
        self._latest: dict[str, Call] = {}
        self._key_of: dict[Call, str] = {}
        self._in_flight: set[str] = set()
        self._retries = Timers[str](fifo=True)
        self.next_due = self._retries.next_due
        self.pop_due = self._retries.pop_due

    def latest(self, key: str) -> Call | None:
        return self._latest.get(key)

    def awaits(self, call: Call) -> bool:
        return bool(self._key_of) and call in self._key_of

    def is_pending(self, key: str) -> bool:
        """Whether the key's latest call is in flight, or is not yet due to be repeated."""
        return key in self._in_flight or key in self._retries

    def ensure(self, key: str, call: Call | None) -> list[Call]:
        """Return the call if it should be made now. `None` means that the key needs no more calls."""
        if key in self._in_flight:
            return []
        if call is None:
            self.forget(key)
            return []
        if key in self._retries and self._latest.get(key) == call:
            return []
        self._retries.cancel(key)
        self._latest[key] = call
        self._key_of[call] = key
        self._in_flight.add(key)
        return [call]

    def finish(self, result: CallResult, time: float) -> str:
        """Record the result of a call, and return the call's key."""
        key = self._key_of.pop(result.call)
        self._in_flight.remove(key)
        has_failed = result.outcome in ("refused", "failed")
        self._retries.set(key, time + (RETRY_AFTER_S if has_failed else self._expect_effect_within_s))
        return key

    def forget(self, key: str) -> None:
        if key not in self._in_flight:
            self._latest.pop(key, None)
            self._retries.cancel(key)


class KeyedReconciler(Reconciler):
    """A reconciler with a work queue. A subclass enqueues keys in `observe`, and defines `_next_call`."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._queue: dict[str, None] = {}
        self._in_flight: Counter[str] = Counter()
        self._held_back: defaultdict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
        """The keys that wait for calls in flight. Both go by the tenant or namespace that begins a key."""
        self._outputs: list[Output] = []

    def awaits(self, call: Call) -> bool:
        return self._calls.awaits(call)

    def on_result(self, result: CallResult, now: Now) -> None:
        key = self._calls.finish(result, now.time)
        self._in_flight[owner := _owner_of(key)] -= 1
        if not self._in_flight[owner]:
            del self._in_flight[owner]
        self._queue[key] = None
        self._after_result(key, result, now)

    def reconcile(self, now: Now) -> list[Output]:
        for key in self._calls.pop_due(now.watermark):
            self._queue[key] = None
        if not (self._queue or self._outputs):
            return []
        keys, self._queue = self._queue, {}
        for key in keys:
            owner = _owner_of(key)
            if owner in self._held_back or self._in_flight.get(owner, 0) >= CALLS_IN_FLIGHT:
                self._held_back[owner][key] = None
            else:
                self._ensure(key, owner, now)
        for owner, held in list(self._held_back.items()):
            while held and self._in_flight[owner] < CALLS_IN_FLIGHT:
                self._ensure(held.popitem(last=False)[0], owner, now)
            if not held:
                del self._held_back[owner]
        outputs, self._outputs = self._outputs, []
        return outputs

    def next_due(self) -> float | None:
        return self._calls.next_due()

    def _ensure(self, key: str, owner: str, now: Now) -> None:
        if calls := self._calls.ensure(key, self._next_call(key, now)):
            self._in_flight[owner] += 1
            self._outputs += calls

    def _enqueue(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._queue[key] = None

    @abstractmethod
    def _next_call(self, key: str, now: Now) -> Call | None:
        """Return the call that the key needs, or `None` if the cluster is as it should be."""

    def _after_result(self, key: str, result: CallResult, now: Now) -> None:
        """A subclass overrides this if it must remember the outcome of a call."""


def _owner_of(key: str) -> str:
    return key.partition("/")[0]
