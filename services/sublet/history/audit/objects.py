"""The auditor's records of pools, workers and tasks, as far as events have shown them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sublet.api.envelope import Envelope
from sublet.api.events import Notice, QueueDepth, TaskSubmitted
from sublet.api.policy import GridSpec, PoolSpec
from sublet.history.audit.health import AuditedHealth
from sublet.history.audit.own_pods import AuditedPod, AuditedPodQueue
from sublet.history.audit.quotas import CountedPod, Requests


class DescribedNode(NamedTuple):
    """What is known of a node from outside the history."""

    allocatable: dict[str, int]
    labels: dict[str, str]


@dataclass(eq=False)
class AuditedPool:
    key: str
    name: str
    spec: PoolSpec
    grid: GridSpec
    replicas: int | None = None
    """Unknown before its first `replica-change`."""
    from_zero: bool = False
    """Whether the pool has been seen with no workers, so that none is older than the history."""
    present: Counter[CountedPod] = field(default_factory=Counter)
    """The number of workers that hold resources, by their shapes."""
    staying: dict[str, "AuditedWorker"] = field(default_factory=dict)
    """The workers that are not being removed. Only `add_staying` and `remove_staying` change this."""
    staying_shapes: Counter[CountedPod] = field(default_factory=Counter)
    being_removed: dict["AuditedWorker", None] = field(default_factory=dict)
    """The workers that a scale-down has named, and whose pods are not yet terminating."""
    requests: Requests = ()
    """The requests of its newest pod."""
    gated_size: Counter[str] = field(default_factory=Counter)
    """The most that its gated pods may request, where that is known from outside the history."""
    unseen: int = 0
    """The number of replicas whose pods no event has named."""
    open: dict[str, "AuditedTask"] = field(default_factory=dict)
    """Tasks that any of its workers could run, oldest first."""
    by_depth: bool = False
    """Whether `queue-depth` replaces the count of its tasks."""
    named_busy: dict[str, float] = field(default_factory=dict)
    """Since when each worker has been in the `busy` of every reading, unless its work can be handed over."""
    failing_since: float = math.inf
    """Since when every reading of its queue has failed."""
    nodes: set[str] = field(default_factory=set)
    """Where its workers have run."""
    unserved: set["AuditedWorker"] = field(default_factory=set)
    """The staying workers that have no node, or whose pod has failed."""
    bad_pod_deleted_at: float = -math.inf
    """When a worker that had failed, or had never been Ready, was last deleted."""
    most_workers: int = 0
    reports_starts: bool = False
    """Whether a `task-started` has named one of its workers."""
    health: AuditedHealth = field(default_factory=AuditedHealth)
    pods: AuditedPodQueue | None = None
    """Only a Pool with a selector has this."""

    @property
    def next_pod(self) -> AuditedPod | None:
        return self.pods.first if self.pods else None

    @property
    def tasks(self) -> int:
        """The open tasks that want a worker. The task of an own pod that is leaving wants no other."""
        return len(self.open) if self.pods is None else len(self.staying) + len(self.pods.waiting)

    @property
    def has_run(self) -> bool:
        """Whether a pod like its next has been Ready."""
        return (pod.pod_set.health if (pod := self.next_pod) else self.health).has_run

    @property
    def is_on_trial(self) -> bool:
        """The first pod of a kind is a trial, and the others wait until it is Ready."""
        return not self.has_run and bool(pod.pod_set.staying if (pod := self.next_pod) else self.granted)

    @property
    def suitable_nodes(self) -> set[str]:
        """Where pods like its next have run."""
        return pod.pod_set.nodes if (pod := self.next_pod) and pod.pod_set.nodes else self.nodes

    @property
    def tenant(self) -> str:
        return self.spec.tenant

    @property
    def granted(self) -> int:
        """A worker counts from the replica change that adds it, even before its pod is admitted."""
        return len(self.staying) + self.unseen

    @property
    def wanted(self) -> int:
        """The workers that its known tasks and its minimum ask for."""
        spec = self.spec
        workers = max(spec.min_replicas, math.ceil(self.tasks / spec.tasks_for_a_worker))
        return workers if spec.max_replicas is None else min(workers, spec.max_replicas)

    @property
    def may_want_more(self) -> bool:
        """Whether it may want workers although no task is known to be open."""
        return self.by_depth or bool(self.spec.fallback_replicas)

    def note_reading(self, event: QueueDepth, time: float) -> None:
        self.by_depth = True
        self.failing_since = min(self.failing_since, time) if event.failure else math.inf
        if event.failure is None:
            busy = () if event.rebalances else event.busy or ()
            self.named_busy = {name: self.named_busy.get(name, time) for name in busy}

    @property
    def is_sized(self) -> bool:
        return bool(self.requests or self.spec.worker.requests or self.pods)

    def add_staying(self, worker: "AuditedWorker") -> None:
        if worker.name not in self.staying:
            self.staying[worker.name] = worker
            self.most_workers = max(self.most_workers, len(self.staying))
            self.staying_shapes[worker.shape] += 1
            if worker.pod:
                worker.pod.pod_set.staying += 1
            if worker.node is None or worker.failure:
                self.unserved.add(worker)

    def remove_staying(self, worker: "AuditedWorker") -> None:
        if self.staying.pop(worker.name, None):
            self.staying_shapes -= Counter([worker.shape])
            self.unserved.discard(worker)
            if worker.pod:
                worker.pod.pod_set.staying -= 1


@dataclass(eq=False)
class AuditedWorker:
    name: str
    pool: AuditedPool
    preexisting: bool
    """Whether the worker may have existed before the first event."""
    known_since: float = -math.inf
    node: str | None = None
    requests: Requests = ()
    flavor: str | None = None
    ready: bool = False
    has_run: bool = False
    failure: str | None = None
    dedicated: bool = False
    gang: Sequence["AuditedWorker"] = ()
    tasks: dict[str, float] = field(default_factory=dict)
    """When each of its running tasks started."""
    has_worked: bool = False
    was_leaving: bool = False
    """Whether it has ever been told to take no more tasks."""
    notice: Notice | None = None
    noticed_at: float = -math.inf
    was_noticed: bool = False
    removed: bool = False
    """Whether a scale-down has named it."""
    eviction: Envelope | None = None
    announced: set[str] = field(default_factory=set)
    """The tasks that an eviction event listed after the worker was removed as idle."""
    ending_since: float = math.inf
    gone: bool = False
    lost: bool = False
    pod: AuditedPod | None = None
    """For a tenant's own pod, what its submission has said."""
    has_seat: bool = False
    """For a tenant's own pod, whether Sublet has admitted it. It may have had no gate, or been released."""

    @property
    def is_preemptible(self) -> bool:
        return self.pod is None or self.pod.terms.preemptible

    @property
    def shape(self) -> CountedPod:
        return CountedPod(self.requests, self.flavor)

    @property
    def ending(self) -> bool:
        return self.ending_since < math.inf

    @property
    def is_departing(self) -> bool:
        return self.name not in self.pool.staying


@dataclass(eq=False)
class AuditedTask:
    name: str
    submission: TaskSubmitted | None = None
    pool: AuditedPool | None = None
    worker: AuditedWorker | None = None
    attempt: int = 0
    finished_attempt: int = -1
    opened_at: float = math.inf
    ended_at: float | None = None
    evicted_at: float = -math.inf
    """When an attempt last ended `evicted`."""
    former: frozenset[str] = frozenset()
    """The workers that ran it before another worker started it again."""
    pod: AuditedPod | None = None

    @property
    def is_placed(self) -> bool:
        """Whether it may need workers of its own."""
        if self.pod is not None:
            return self.pod.terms.gang is not None
        return self.submission is not None and bool(self.submission.placement or self.submission.token)
