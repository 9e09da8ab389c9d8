"""Tells a tenant's own pods why they wait, in the Events that `kubectl describe pod` shows.

Pods that are told the same share a topic, so a new message costs nothing until it is posted. Topics take
turns within one rate limit, and one that has been quiet goes first.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Call, CallResult, PostEvent
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import PodWait
from sublet.controllers.framework.reconciler import Reconciler
from sublet.controllers.framework.timers import Timers

EVENTS_PER_S = 20
PATIENCE_S = 2
"""A pod that is admitted sooner is told nothing."""
REPEAT_AFTER_S = 1800
"""Kubernetes deletes an Event after an hour."""
UPDATE_AFTER_S = 10
UPDATES_PER_S = 2
"""A new message follows the last after `UPDATE_AFTER_S`, or later if a tenant's pods would pass this rate."""

_OTHER_GATES = PodWait(
    "OtherSchedulingGates", "Sublet looks for room once the pod's other scheduling gates have been removed."
)


class _TopicKey(NamedTuple):
    pods_of: str
    """The key of a pod set, a gang or a Pool."""
    word: PodWait | None = None
    """What to say, unless the scaler's report has that."""


@dataclass(slots=True)
class _Topic:
    word: PodWait | None
    changed_at: float = -math.inf
    untold: OrderedDict[str, float] = field(default_factory=OrderedDict)
    """By pod, since when it has waited, or when to try again after a failure."""
    told: OrderedDict[str, float] = field(default_factory=OrderedDict)
    """By pod, when it was last told. Both are in the order of their times."""


class WaitEvents(Reconciler):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._topics: dict[_TopicKey, _Topic] = {}
        self._pods = Counter[str]()
        """By tenant, how many pods its topics have."""
        self._timers = Timers[_TopicKey](fifo=True)
        self._turns = OrderedDict[_TopicKey, None]()
        """The topics that have an Event to post. The others have a timer, if they have anything to say."""
        self._in_flight: dict[Call, tuple[_TopicKey, str]] = {}
        self._second_ends_at = -math.inf
        self._allowance = 0

    def observe(self, changes: CacheChanges, now: Now) -> None:
        cache, changed = self._cache, dict[_TopicKey, None]()
        for pod, before in changes.worker_pods.items():
            seen = cache.worker_pods.get(pod)
            old, new = self._topics_of(before), self._topics_of(seen)
            is_same_pod = before and seen and before.pod.uid == seen.pod.uid
            for key in old:
                if not (is_same_pod and key in new):
                    self._leave(key, pod)
                    changed[key] = None
            for key in new:
                if not (is_same_pod and key in old):
                    self._join(key, pod, now)
                    changed[key] = None
        for pods_of in changes.pod_waits:
            topic, word = self._topics.get(key := _TopicKey(pods_of)), cache.pod_waits.get(pods_of)
            if topic and topic.word != word:
                topic.word, topic.changed_at, changed[key] = word, now.time, None
        for key in changed:
            self._schedule(key)

    def awaits(self, call: Call) -> bool:
        return call in self._in_flight

    def on_result(self, result: CallResult, now: Now) -> None:
        key, pod = self._in_flight.pop(result.call)
        if result.outcome == "failed" and (topic := self._topics.get(key)) and pod in topic.told:
            del topic.told[pod]
            topic.untold[pod] = now.time + UPDATE_AFTER_S
            self._schedule(key)

    def reconcile(self, now: Now) -> Iterator[PostEvent]:
        for key in self._timers.pop_due(now.watermark):
            self._turns[key] = None
            self._turns.move_to_end(key, last=False)
        if self._turns and self._second_ends_at <= now.watermark:
            self._second_ends_at, self._allowance = now.time + 1, EVENTS_PER_S
        while self._turns and self._allowance:
            key, _ = self._turns.popitem(last=False)
            due, pod = self._next_of(key)
            if due > now.time:
                self._timers.set(key, due)
            else:
                self._turns[key] = None
                self._allowance -= 1
                yield from self._tell(key, pod, now)

    def next_due(self) -> float | None:
        if not self._cache.pool_summaries:
            return None  # Nobody reads the Events of a simulation, and they would keep it going for ever.
        return self._second_ends_at if self._turns else self._timers.next_due()

    def _topics_of(self, seen: WorkerPod | None) -> list[_TopicKey]:
        if seen is None or seen.own is None or seen.pod.killed_at is not None:
            return []
        mistakes = (PodWait("InvalidAnnotation", each, is_hopeless=True) for each in seen.own.mistakes)
        keys = [_TopicKey(seen.pool, word) for word in mistakes]
        if seen.pod.gated and seen.pod.has_other_gates:
            keys.append(_TopicKey(seen.pool, _OTHER_GATES))
        elif seen.pod.gated and seen.own.pod_set is None:
            keys.append(_TopicKey(seen.pool, _too_many_sets(seen.pool)))
        elif seen.pod.gated:
            keys.append(_TopicKey(seen.waits_as))
        return keys

    def _join(self, key: _TopicKey, pod: str, now: Now) -> None:
        if key not in self._topics:
            self._topics[key] = _Topic(key.word or self._cache.pod_waits.get(key.pods_of))
        self._topics[key].untold[pod] = now.time
        self._pods[tenant_of(pod)] += 1

    def _leave(self, key: _TopicKey, pod: str) -> None:
        self._topics[key].untold.pop(pod, None)
        self._topics[key].told.pop(pod, None)
        self._pods[tenant_of(pod)] -= 1

    def _schedule(self, key: _TopicKey) -> None:
        if not (self._topics[key].untold or self._topics[key].told):
            del self._topics[key]
            self._timers.cancel(key)
            self._turns.pop(key, None)
        elif key not in self._turns:
            self._timers.set(key, self._next_of(key)[0])

    def _next_of(self, key: _TopicKey) -> tuple[float, str]:
        """Return when the topic's next Event is due, and its pod."""
        topic, firsts = self._topics[key], [(math.inf, "")]
        if topic.word and topic.untold:
            pod, since = next(iter(topic.untold.items()))
            firsts.append((since + (0 if topic.word.is_hopeless else PATIENCE_S), pod))
        if topic.word and topic.told:
            pod, told_at = next(iter(topic.told.items()))
            update_s = max(UPDATE_AFTER_S, self._pods[tenant_of(pod)] / UPDATES_PER_S)
            wait_s = min(update_s, REPEAT_AFTER_S) if told_at < topic.changed_at else REPEAT_AFTER_S
            firsts.append((told_at + wait_s, pod))
        return min(firsts)

    def _tell(self, key: _TopicKey, pod_key: str, now: Now) -> Iterator[PostEvent]:
        topic, pod = self._topics[key], self._cache.worker_pods[pod_key].pod
        word = topic.word
        assert word is not None
        topic.untold.pop(pod_key, None)
        topic.told[pod_key] = now.time
        topic.told.move_to_end(pod_key)
        call = PostEvent("Pod", pod.namespace, pod.name, pod.uid, word.reason, word.message, word.is_hopeless)
        if call not in self._in_flight:
            self._in_flight[call] = key, pod_key
            yield call


def _too_many_sets(pool: str) -> PodWait:
    return PodWait(
        "TooManyPodSets",
        f"Pods of very many different sizes, constraints or images already wait in Pool {name_of(pool)}. "
        "Sublet looks for room for this pod once some of those have been admitted.",
    )
