"""The auditor's records of the pods that a Pool's selector has. Each is one task, and later its worker."""

import math
from collections import Counter
from dataclasses import dataclass, field

from sublet.api.events import PodTerms, TaskSubmitted
from sublet.history.audit.health import AuditedHealth
from sublet.history.audit.quotas import Requests, exact


@dataclass(eq=False)
class AuditedPodSet:
    """What the pods that are alike have shown."""

    nodes: set[str] = field(default_factory=set)
    health: AuditedHealth = field(default_factory=AuditedHealth)
    staying: int = 0


@dataclass(eq=False)
class AuditedGang:
    """The pods that have had one gang's name, since the name was last unused."""

    name: str
    size: int
    open: set[str] = field(default_factory=set)
    """The names of those whose tasks have not ended."""
    admitted: set[str] = field(default_factory=set)
    """Those of them that have become workers."""
    succeeded: int = 0
    lost_at: float = -math.inf
    """When one of them last ended otherwise."""


@dataclass(frozen=True, eq=False)
class AuditedPod:
    name: str
    uid: str | None
    terms: PodTerms
    priority: int
    requests: Requests
    submitted_at: float
    pod_set: AuditedPodSet
    gang: AuditedGang | None


class AuditedPodQueue:
    """The pods of one Pool."""

    def __init__(self) -> None:
        self.waiting: dict[str, AuditedPod] = {}
        """Those that are no workers yet, oldest first."""
        self.sizes: Counter[Requests] = Counter()
        """The waiting pods by their requests, as is the next."""
        self.unpreemptible: Counter[Requests] = Counter()
        self.in_gangs = 0
        """How many of the waiting pods belong to a gang."""
        self._by_priority: dict[int, dict[str, AuditedPod]] = {}
        self._sets: dict[object, AuditedPodSet] = {}
        self._gangs: dict[str, AuditedGang] = {}

    @property
    def first(self) -> AuditedPod | None:
        """The pod that is to be admitted next: by priority, and then by age."""
        return next(iter(self._by_priority[max(self._by_priority)].values())) if self.waiting else None

    @property
    def largest(self) -> Requests:
        """No waiting pod requests more of anything than this."""
        most: Counter[str] = Counter()
        for requests in self.sizes:
            most |= Counter(dict(requests))
        return tuple(sorted(most.items()))

    def submit(self, event: TaskSubmitted, uid: str | None, time: float) -> AuditedPod:
        terms = event.own_pod or PodTerms()
        requests = tuple(sorted(exact(event.requests | {"pods": 1}).items()))
        gang = None
        if terms.gang and terms.gang_size:
            gang = self._gangs.setdefault(terms.gang, AuditedGang(terms.gang, terms.gang_size))
            gang.open.add(event.task)
        pod_set = self._sets.setdefault(terms.pod_set or requests, AuditedPodSet())
        pod = AuditedPod(event.task, uid, terms, event.priority, requests, time, pod_set, gang)
        if former := self.waiting.get(pod.name):
            self._stop_waiting(former)
        self.waiting[pod.name] = self._by_priority.setdefault(pod.priority, {})[pod.name] = pod
        self._count(pod, +1)
        return pod

    def admit(self, pod: AuditedPod) -> None:
        self._stop_waiting(pod)
        if pod.gang:
            pod.gang.admitted.add(pod.name)

    def end(self, pod: AuditedPod, time: float, *, has_succeeded: bool) -> None:
        self._stop_waiting(pod)
        if gang := pod.gang:
            gang.open.discard(pod.name)
            gang.admitted.discard(pod.name)
            gang.succeeded += has_succeeded
            gang.lost_at = gang.lost_at if has_succeeded else time
            if not gang.open and self._gangs.get(gang.name) is gang:
                del self._gangs[gang.name]

    def _stop_waiting(self, pod: AuditedPod) -> None:
        if self.waiting.get(pod.name) is pod:
            del self.waiting[pod.name], self._by_priority[pod.priority][pod.name]
            if not self._by_priority[pod.priority]:
                del self._by_priority[pod.priority]
            self._count(pod, -1)

    def _count(self, pod: AuditedPod, sign: int) -> None:
        self.in_gangs += sign * (pod.terms.gang is not None)
        for counts in (self.sizes,) if pod.terms.preemptible else (self.sizes, self.unpreemptible):
            counts[pod.requests] += sign
            if not counts[pod.requests]:
                del counts[pod.requests]
