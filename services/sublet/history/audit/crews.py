"""A pool's workers and tasks, as far as a history has shown them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sublet.api.envelope import Envelope
from sublet.api.events import Notice, TaskSubmitted
from sublet.api.policy import Pool
from sublet.history.audit.health import Health
from sublet.history.audit.terms import Requests


@dataclass(eq=False)
class Crew:
    pool: Pool
    replicas: int | None = None
    """Unknown before its first `replica-change`."""
    from_zero: bool = False
    """Whether the history has shown it with no workers, so that none is older than the history."""
    present: Counter[Requests] = field(default_factory=Counter)
    """How many workers hold room, by what their pods request."""
    staying: dict[str, "Worker"] = field(default_factory=dict)
    """Those that are not on their way out. Only `keep` and `let_go` change it."""
    staying_requests: Counter[Requests] = field(default_factory=Counter)
    requests: Requests = ()
    """What its newest pod requests."""
    gated_size: Counter[str] = field(default_factory=Counter)
    """The most that its gated pods may request, where that is known from outside the history."""
    unseen: int = 0
    """Replicas whose pods the history has not named."""
    open: dict[str, "Task"] = field(default_factory=dict)
    """Tasks that any of its workers could run, oldest first."""
    by_depth: bool = False
    """Whether `queue-depth` replaces the count of its tasks."""
    nodes: set[str] = field(default_factory=set)
    """Where its workers have run."""
    unserved: set["Worker"] = field(default_factory=set)
    """The staying workers that have no node, or whose pod has failed."""
    unfit_pod_went_at: float = -math.inf
    """When a worker last went that had failed, or had never been Ready."""
    health: Health = field(default_factory=Health)

    @property
    def granted(self) -> int:
        """A worker counts from the replica change that adds it, even before its pod is admitted."""
        return len(self.staying) + self.unseen

    @property
    def is_sized(self) -> bool:
        return bool(self.requests or self.pool.spec.worker.requests)

    def keep(self, worker: "Worker") -> None:
        if worker.name not in self.staying:
            self.staying[worker.name] = worker
            self.staying_requests[worker.requests] += 1
            if worker.node is None or worker.failure:
                self.unserved.add(worker)

    def let_go(self, worker: "Worker") -> None:
        if self.staying.pop(worker.name, None):
            self.staying_requests -= Counter([worker.requests])
            self.unserved.discard(worker)


@dataclass(eq=False)
class Worker:
    name: str
    crew: Crew
    elder: bool
    """Whether it may be older than the history."""
    node: str | None = None
    requests: Requests = ()
    ready: bool = False
    has_run: bool = False
    failure: str | None = None
    dedicated: bool = False
    gang: Sequence["Worker"] = ()
    tasks: dict[str, float] = field(default_factory=dict)
    """Since when it has run each."""
    notice: Notice | None = None
    noticed_at: float = -math.inf
    was_noticed: bool = False
    removed: bool = False
    """Whether scale-in has named it."""
    eviction: Envelope | None = None
    announced: set[str] = field(default_factory=set)
    """The tasks that it is said to have held when it was removed as idle."""
    ending_since: float = math.inf
    gone: bool = False
    lost: bool = False

    @property
    def pool(self) -> Pool:
        return self.crew.pool

    @property
    def ending(self) -> bool:
        return self.ending_since < math.inf

    @property
    def out(self) -> bool:
        return self.name not in self.crew.staying


@dataclass(eq=False)
class Task:
    name: str
    asked: TaskSubmitted | None = None
    crew: Crew | None = None
    worker: Worker | None = None
    attempt: int = 0
    finished_attempt: int = -1
    opened_at: float = math.inf
    ended_at: float | None = None
    cut_at: float = -math.inf
    """When an attempt last ended `evicted`."""
    former: frozenset[str] = frozenset()
    """The workers from which a later start has taken it."""

    @property
    def is_placed(self) -> bool:
        """Whether it may need workers of its own."""
        return self.asked is not None and bool(self.asked.placement or self.asked.token)
