"""`sublet replay`: feeds recorded events to the controllers, on a simulated cluster."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from sublet.api import events
from sublet.api.envelope import OBSERVER_SOURCE, Envelope
from sublet.api.policy import Policy, Pool, key_of
from sublet.controllers.framework.cache import at_least
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.controller import OperatorWarning
from sublet.controllers.framework.messages.requests import ReleaseHold
from sublet.controllers.ledger.routing.slots import route, slots_in
from sublet.simulation.cluster_setup import build_engine, for_own_pods, taints_of, with_grid_label
from sublet.simulation.engine import Engine
from sublet.simulation.own_pods import pod_for
from sublet.simulation.simulate import Listener, SimulationOptions

_RUN_ON_S = 60


def replay(
    policy: Policy,
    recorded: Sequence[Envelope],
    options: SimulationOptions,
    until: float | None,
    listener: Listener,
) -> list[OperatorWarning]:
    """`recorded` must be in time order. Sublet's own events among them are not fed to the controllers."""
    if not recorded:
        return []
    if options.nodes is None:
        recorded = [with_grid_label(envelope, policy) for envelope in recorded]
    of_pods = (each.event for each in recorded if each.source == OBSERVER_SOURCE)
    policy = for_own_pods(policy, (each for each in of_pods if isinstance(each, events.TaskSubmitted)))
    engine = build_engine(policy, options.nodes, options.pod_start_s, recorded[0].time)
    engine.cluster.rename = _PodNamer(policy, recorded, engine).next_for
    engine.listeners.append(listener)
    pods = _RecordedPods(policy, engine, taints_of(options.nodes))
    engine.run(_Recording(recorded, engine, pods), recorded[-1].time + _RUN_ON_S if until is None else until)
    return list(engine.warnings)


class _RecordedPods:
    """Creates and ends the tenants' own pods as recorded. The observer writes their events anew."""

    def __init__(self, policy: Policy, engine: Engine, taints: Sequence[str]) -> None:
        self._policy = policy
        self._engine = engine
        self._taints = taints
        self._pod_of: dict[str, str] = {}

    def apply(self, event: events.TaskEvent, uid: str) -> None:
        cluster, time, task = self._engine.cluster, self._engine.time, key_of(event.tenant, event.task)
        match event:
            case events.TaskSubmitted():
                pool = self._policy.pool_keyed.get(key_of(event.tenant, str(event.pool)))
                if pool and pool.spec.selector and task not in self._pod_of:
                    name = event.task.removesuffix(f".{pool.metadata.namespace}")
                    self._pod_of[task] = key_of(pool.metadata.namespace, name)
                    pod = pod_for(event, pool, self._taints).changed(name=name, uid=uid, created_at=time)
                    cluster.put_pod(pod, time)
            case events.TaskFinished(outcome="succeeded" | "failed" | "oom" as outcome):
                if (key := self._pod_of.pop(task, "")) in cluster.pods:
                    cluster.end(key, outcome, time)
            case events.TaskEnded() if (key := self._pod_of.pop(task, "")) in cluster.pods:
                cluster.delete(key, time)


class _Recording:
    """Delivers the events of an instant together, but holds back those that follow from a decision in it."""

    def __init__(self, recorded: Sequence[Envelope], engine: Engine, pods: _RecordedPods) -> None:
        self._pods = pods
        self._events = deque(recorded)
        self._engine = engine
        self._bare_holds: set[str] = set()

    def next_time(self) -> float | None:
        return self._events[0].time if self._events else None

    def advance(self, time: float) -> None:
        while self._is_due(time) and not _follows_a_decision(self._events[0]):
            self._deliver(self._events.popleft())

    def dispatch(self, time: float) -> bool:
        due = self._is_due(time)
        while self._is_due(time) and _follows_a_decision(self._events[0]):
            self._deliver(self._events.popleft())
        self.advance(time)
        return due

    def _deliver(self, envelope: Envelope) -> None:
        """A bare hold is released by a request, which a recording shows only as its `task-ended`."""
        if envelope.source == OBSERVER_SOURCE and isinstance(envelope.event, events.TaskEvent):
            self._pods.apply(envelope.event, envelope.cause or envelope.id)
            return
        self._engine.deliver(envelope)
        match event := envelope.event:
            case events.TaskSubmitted(placement=events.Placement(bare=True)):
                self._bare_holds.add(key_of(event.tenant, event.task))
            case events.TaskEnded(outcome="succeeded" | "failed" | "cancelled" as outcome):
                if key_of(event.tenant, event.task) in self._bare_holds:
                    self._engine.request(event.tenant, ReleaseHold(event.task, outcome))

    def _is_due(self, time: float) -> bool:
        return bool(self._events) and self._events[0].time <= time


def _follows_a_decision(envelope: Envelope) -> bool:
    """An `evicted` outcome that came before the eviction was decided would make the victim look idle."""
    event = envelope.event
    is_evicted = isinstance(event, events.TaskFinished) and event.outcome == "evicted"
    return is_evicted or isinstance(event, events.Explained)


class _PodNamer:
    """Gives each new pod the name of the next worker of its pool that the recording mentions."""

    def __init__(self, policy: Policy, recorded: Sequence[Envelope], engine: Engine) -> None:
        self._engine = engine
        self._mentions: defaultdict[str, deque[tuple[float, str]]] = defaultdict(deque)
        for pool, time, worker in _mentions_in(recorded, policy):
            self._mentions[pool.target].append((time, worker))

    def next_for(self, pod: Pod) -> str | None:
        mentions = self._mentions[key_of(pod.namespace, pod.deployment or "")]
        name = None
        reserved = []
        while mentions and name is None:
            time, worker = mentions.popleft()
            existing = self._engine.cluster.pods.get(key_of(pod.namespace, worker))
            if time < self._engine.time:
                continue
            if existing is None or worker == pod.name:
                name = worker
            elif existing.gated:
                # A gated pod already has this name, and will keep it when it is admitted.
                reserved.append((time, worker))
        mentions.extendleft(reversed(reserved))
        return name


def _mentions_in(recorded: Sequence[Envelope], policy: Policy) -> Iterator[tuple[Pool, float, str]]:
    """A `task-started` names no pool, so its worker is taken to be in the pool that its task went to."""
    slots = slots_in(policy, lambda key: at_least({}, policy.pool_keyed[key]))
    pool_of: dict[str, Pool | None] = {}
    busy: dict[str, set[str]] = {}
    for envelope in recorded:
        match event := envelope.event:
            case events.TaskSubmitted():
                pool_of[key_of(event.tenant, event.task)] = route(event, slots.get(event.tenant)).pool
            case events.TaskRouted() if pool := policy.pool_keyed.get(key_of(event.tenant, event.pool)):
                pool_of[key_of(event.tenant, event.task)] = pool
            case events.WorkerChanged(state="starting"):
                if pool := policy.pool_keyed.get(key_of(event.tenant, event.pool)):
                    yield pool, envelope.time, event.worker
            case events.QueueDepth() if pool := policy.pool_keyed.get(key_of(event.tenant, event.pool)):
                # A worker may be in thousands of readings, so only the start of each busy spell counts.
                before, busy[pool.key] = busy.get(pool.key, set()), set(event.busy or ())
                yield from ((pool, envelope.time, worker) for worker in sorted(busy[pool.key] - before))
            case events.TaskStarted() if envelope.source == OBSERVER_SOURCE:
                pass
            case events.TaskStarted() if own := slots.get(event.tenant):
                pool = pool_of.get(key_of(event.tenant, event.task)) or own[0].pool
                yield pool, envelope.time, event.worker
