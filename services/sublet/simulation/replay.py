"""Feeds recorded events to the services, over a cluster that does as it is told."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from sublet.api.envelope import Envelope
from sublet.api.events import (
    Explained,
    Placement,
    TaskEnded,
    TaskFinished,
    TaskRouted,
    TaskStarted,
    TaskSubmitted,
    WorkerChanged,
)
from sublet.api.policy import Policy, Pool, key_of
from sublet.controllers.framework.cache import at_least
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.messages.requests import ReleaseHold
from sublet.controllers.ledger.routing.slots import route, slots_in
from sublet.simulation.cluster_setup import build_engine, with_grid_label
from sublet.simulation.engine import Engine
from sublet.simulation.simulate import Listener, SimulationOptions

_AFTERMATH_S = 60


def replay(
    policy: Policy,
    events: Sequence[Envelope],
    conditions: SimulationOptions,
    until: float | None,
    listener: Listener,
) -> list[OperatorWarning]:
    """The events come in time order. Sublet's own among them are not fed to the services."""
    if not events:
        return []
    if conditions.nodes is None:
        events = [with_grid_label(envelope, policy) for envelope in events]
    engine = build_engine(policy, conditions.nodes, conditions.pod_start_s, events[0].time)
    engine.cluster.rename = _Names(policy, events, engine).next_for
    engine.listeners.append(listener)
    engine.run(_Recording(events, engine), events[-1].time + _AFTERMATH_S if until is None else until)
    return list(engine.warnings)


class _Recording:
    """The events of one instant are read together, except those that answer a decision of that instant."""

    def __init__(self, events: Sequence[Envelope], engine: Engine) -> None:
        self._events, self._engine = deque(events), engine
        self._bare_holds: set[str] = set()

    def next_time(self) -> float | None:
        return self._events[0].time if self._events else None

    def advance(self, time: float) -> None:
        while self._is_due(time) and not _shows_a_decision(self._events[0]):
            self._deliver(self._events.popleft())

    def dispatch(self, time: float) -> bool:
        due = self._is_due(time)
        while self._is_due(time) and _shows_a_decision(self._events[0]):
            self._deliver(self._events.popleft())
        self.advance(time)
        return due

    def _deliver(self, envelope: Envelope) -> None:
        """A bare hold is released by a request, of which its `task-ended` is the only trace."""
        self._engine.deliver(envelope)
        match event := envelope.event:
            case TaskSubmitted(placement=Placement(bare=True)):
                self._bare_holds.add(key_of(event.tenant, event.task))
            case TaskEnded(outcome="succeeded" | "failed" | "cancelled" as outcome):
                if key_of(event.tenant, event.task) in self._bare_holds:
                    self._engine.request(event.tenant, ReleaseHold(event.task, outcome))

    def _is_due(self, time: float) -> bool:
        return bool(self._events) and self._events[0].time <= time


def _shows_a_decision(envelope: Envelope) -> bool:
    """Read before its eviction is decided, an `evicted` would make the victim look idle."""
    event = envelope.event
    return isinstance(event, Explained) or (isinstance(event, TaskFinished) and event.outcome == "evicted")


class _Names:
    """Gives each new pod the name of the next worker of its pool that the recording will speak of."""

    def __init__(self, policy: Policy, events: Sequence[Envelope], engine: Engine) -> None:
        self._engine = engine
        self._mentions: defaultdict[str, deque[tuple[float, str]]] = defaultdict(deque)
        for pool, time, worker in _mentions_in(events, policy):
            self._mentions[pool.target].append((time, worker))

    def next_for(self, pod: Pod) -> str | None:
        mentions, name = self._mentions[key_of(pod.namespace, pod.deployment or "")], None
        spoken_for = []
        while mentions and name is None:
            time, worker = mentions.popleft()
            namesake = self._engine.cluster.pods.get(key_of(pod.namespace, worker))
            if time < self._engine.time:
                continue
            if namesake is None or worker == pod.name:
                name = worker
            elif namesake.gated:
                # A pod that is yet to be admitted was born with this name, and will keep it.
                spoken_for.append((time, worker))
        mentions.extendleft(reversed(spoken_for))
        return name


def _mentions_in(events: Sequence[Envelope], policy: Policy) -> Iterator[tuple[Pool, float, str]]:
    """A `task-started` names no pool, so its worker is taken to be in the pool that its task went to."""
    slots = slots_in(policy, lambda pool: at_least({}, pool))
    pool_of: dict[str, Pool | None] = {}
    for envelope in events:
        match event := envelope.event:
            case TaskSubmitted():
                pool_of[key_of(event.tenant, event.task)] = route(event, slots.get(event.tenant)).pool
            case TaskRouted() if pool := policy.pool_keyed.get(key_of(event.tenant, event.pool)):
                pool_of[key_of(event.tenant, event.task)] = pool
            case WorkerChanged(state="starting"):
                if pool := policy.pool_keyed.get(key_of(event.tenant, event.pool)):
                    yield pool, envelope.time, event.worker
            case TaskStarted() if own := slots.get(event.tenant):
                yield (
                    pool_of.get(key_of(event.tenant, event.task)) or own[0].pool,
                    envelope.time,
                    event.worker,
                )
