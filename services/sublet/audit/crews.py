"""A pool's workers and tasks, as far as a history has shown them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from sublet.contract.envelope import Envelope
from sublet.contract.events import Notice, TaskSubmitted
from sublet.contract.policy import Pool


@dataclass(eq=False)
class Crew:
    pool: Pool
    replicas: int | None = None
    """Unknown before its first `replica-change`."""
    from_zero: bool = False
    """Whether the history has shown it with no workers, so that none is older than the history."""
    present: int = 0
    """Workers that hold room."""
    staying: dict[str, "Worker"] = field(default_factory=dict)
    """Those that are not on their way out."""
    unseen: int = 0
    """Replicas whose pods the history has not named."""
    open: dict[str, "Task"] = field(default_factory=dict)
    """Tasks that any of its workers could run, oldest first."""
    by_depth: bool = False
    """Whether `queue-depth` replaces the count of its tasks."""
    nodes: set[str] = field(default_factory=set)
    """Where its workers have run."""


@dataclass(eq=False)
class Worker:
    name: str
    crew: Crew
    elder: bool
    """Whether it may be older than the history."""
    node: str | None = None
    dedicated: bool = False
    gang: Sequence["Worker"] = ()
    tasks: dict[str, float] = field(default_factory=dict)
    """Since when it has run each."""
    notice: Notice | None = None
    was_noticed: bool = False
    removed: bool = False
    """Whether scale-in has named it."""
    eviction: Envelope | None = None
    protected: bool = False
    """Whether a disruption budget has refused its eviction."""
    ending: bool = False
    gone: bool = False
    lost: bool = False

    @property
    def pool(self) -> Pool:
        return self.crew.pool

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

    @property
    def is_placed(self) -> bool:
        """Whether it may need workers of its own."""
        return self.asked is not None and bool(self.asked.placement or self.asked.token)
