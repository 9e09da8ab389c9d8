"""Describes an event as it affects a task, worker, pool or node, given the view from before the event."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import tzinfo
from typing import Literal, NamedTuple, get_args

from sublet.adapters.display.text import duration, listed, number, timestamp
from sublet.api import events
from sublet.api.envelope import Envelope
from sublet.api.events import Event, Eviction, HoldChanged, Notice, TaskEvent, WorkerChanged
from sublet.api.policy import key_of
from sublet.controllers.framework.messages.balancer import Overload
from sublet.history.state.view import InstallationView
from sublet.history.state.workers import TrackedWorker

SubjectKind = Literal["task", "worker", "pool", "node"]


class Subject(NamedTuple):
    kind: SubjectKind
    tenant: str | None
    """This is `None` for a node, and for a moved pod that is not a worker."""
    name: str

    @property
    def key(self) -> str:
        return key_of(self.tenant or "", self.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" + (f" of tenant {self.tenant}" if self.tenant else "")


class Sentence(NamedTuple):
    text: str
    plural: str | None = None
    """The text that follows "12 workers" when the same is said of several workers in a row."""
    workers: int = 1


def subjects_of(event: Event, view: InstallationView) -> Iterator[Subject]:
    """Yield every task, worker, pool and node that the event names or affects."""
    tenant = getattr(event, "tenant", None)
    workers = [*filter(None, [getattr(event, "worker", None)]), *getattr(event, "remove", ())]
    tasks = [event.task] if isinstance(event, TaskEvent) else list(getattr(event, "tasks", ()))
    nodes = [*filter(None, [getattr(event, "node", None)]), *getattr(event, "nodes", ())]
    if isinstance(event, Notice | Eviction | WorkerChanged):
        tasks += view.tasks.on_worker.get(key := key_of(tenant or "", event.worker), ())
        nodes += [known.node] if (known := view.workers.known.get(key)) and known.node else []
    if isinstance(event, Notice | Eviction | events.ReplicaChange | events.QueueDepth) and event.pool:
        yield Subject("pool", tenant, event.pool)
    if isinstance(event, WorkerChanged) and event.failure:
        yield Subject("pool", tenant, event.pool)
    if isinstance(event, events.Reservation) and event.overdue_pool:
        yield Subject("pool", tenant, event.overdue_pool)
    yield from (Subject("task", tenant, name) for name in dict.fromkeys(tasks))
    yield from (Subject("worker", tenant, name) for name in workers)
    yield from (Subject("node", None, name) for name in dict.fromkeys(nodes))


@dataclass
class EventDescriber:
    view: InstallationView
    zone: tzinfo

    def describe(self, subject: Subject, envelope: Envelope) -> Sentence | None:
        event = envelope.event
        time = envelope.time
        if subject.kind in ("pool", "node"):
            return self._of_pool_or_node(event)
        text = self._of_task(subject, event, time) if subject.kind == "task" else self._of_worker(event, time)
        return Sentence(text) if text else None

    def _of_task(self, subject: Subject, event: Event, time: float) -> str | None:
        task = self.view.tasks.known.get(subject.key)
        worker = getattr(event, "worker", None)
        began = task.running.get(worker) if task and worker else task.started_at if task else None
        after = "" if began is None else f" after {duration(time - began)}"
        match event:
            case events.TaskSubmitted():
                return _submission(event)
            case events.TaskRouted():
                return f"Attempt {event.attempt} was routed to pool {event.pool}. {event.message}"
            case events.TaskStarted():
                return self._start(subject, event, time)
            case Notice():
                return f"Its worker {event.worker} {self._notice(event)}"
            case Eviction():
                lost = "" if began is None else f" It lost {duration(time - began)} of work."
                return f"It was {_eviction(event)}{lost}"
            case WorkerChanged(state="gone") if not (task and task.is_pod):
                return f"Its worker {event.worker} went while it ran{after}. {event.message}"
            case events.TaskFinished():
                return f"Its attempt{f' on {worker}' if worker else ''} ended{after}: {event.outcome}."
            case events.TaskEnded():
                return f"It ended: {event.outcome}. {event.message}"
        return _placement(event)

    def _start(self, subject: Subject, event: events.TaskStarted, time: float) -> str:
        task = self.view.tasks.known.get(subject.key)
        worker = self.view.workers.known.get(key_of(event.tenant, event.worker))
        again = " again" if task and task.state != "running" and task.started_at is not None else ""
        node = f", on {node_of(worker)}" if worker and worker.node else ""
        wait = f", after waiting {duration(time - task.since)}" if task and task.state == "waiting" else ""
        return f"It started{again} on worker {event.worker}{node}{wait}."

    def _of_worker(self, event: Event, time: float) -> str | None:
        match event:
            case WorkerChanged():
                where = f" It is on {event.node}{_of_flavor(event.flavor)}."
                return event.message + (where if event.reason == "Bound" else "")
            case events.TaskStarted():
                return f"It took task {event.task}."
            case events.TaskFinished():
                return f"Its attempt at task {event.task} ended: {event.outcome}."
            case events.ReplicaChange():
                return f"It was among the idle workers that pool {event.pool} gave up. {event.message}"
            case Notice():
                return f"It {self._notice(event)}"
            case Eviction():
                tasks = self.view.tasks.on_worker.get(key_of(event.tenant or "", event.worker), {})
                losses = [
                    f"{duration(time - each.running[event.worker])} of task {each.name}"
                    for each in tasks.values()
                ]
                return f"It was {_eviction(event)}" + (f" It lost {listed(losses)}." if losses else "")
        return None

    def _of_pool_or_node(self, event: Event) -> Sentence | None:
        match event:
            case events.ReplicaChange():
                # The text says "asked for", because a ResourceQuota may keep the pods from being created.
                change = event.replicas - event.previous
                plural = f"were {'asked for' if change > 0 else 'given up'}. {event.message}"
                text = f"Its replicas went from {event.previous:,} to {event.replicas:,}. {event.message}"
                return Sentence(text, plural if change else None, abs(change))
            case Notice():
                what = self._notice(event)
                return Sentence(f"Worker {event.worker} {what}", f"of {event.tenant} {what}")
            case Eviction():
                many = (
                    f"of {event.tenant} were evicted {_by(event)}. {event.message}" if event.tenant else None
                )
                who = f"Worker {event.worker}" if event.tenant else f"Pod {event.namespace}/{event.worker}"
                return Sentence(f"{who} was {_eviction(event)}", many)
            case events.Reservation():
                return Sentence(f"It had waited longer than promised ({event.reason}). {event.message}")
            case WorkerChanged(state="starting" | "ready", failure=str()):
                return Sentence(f"Worker {event.worker} could not run. {event.message}")
            case WorkerChanged(state="ready" | "gone"):
                what = f"of {event.tenant} {'became ready' if event.state == 'ready' else 'went'}."
                return Sentence(f"Worker {event.worker} {what}", what)
            case events.QueueDepth() if event.failure != self.view.read_failure(
                key_of(event.tenant, event.pool)
            ):
                if (why := event.failure) is None:
                    return Sentence("Its queue could be read again.")
                return Sentence(f"Its queue could not be read ({why.reason}). {why.message}".strip())
            case HoldChanged():
                return Sentence(f"The hold of {event.tenant}/{event.task} was {event.state}. {event.message}")
        return None

    def _notice(self, event: Notice) -> str:
        if event.state == "withdrawn":
            return f"had the notice withdrawn. {event.message}"
        until = timestamp(event.deadline.timestamp(), self.zone)
        source = f" from {author_of(event)}" if event.department else ""
        return f"got notice{source} until {until}. {event.message}"


def _submission(event: events.TaskSubmitted) -> str:
    details = [f"priority {event.priority}"] if event.priority else []
    details += [f"a request for {number(amount)} {name}" for name, amount in event.requests.items()]
    details += [f"the token {event.token}"] if event.token else []
    if pod := event.own_pod:
        details += [f"the gang {pod.gang}"] if pod.gang else []
        details += [] if pod.preemptible else ["a pod that is not preemptible"]
    if placement := event.placement:
        details += [f"the select {placement.select}"] if placement.select else []
        details += [f"{placement.count} workers together"] if placement.count > 1 else []
        details += ["nodes to itself"] if placement.exclusive else []
    return "It was submitted" + (f", with {listed(details)}." if details else ".")


def _placement(event: Event) -> str | None:
    match event:
        case events.TaskPlaced():
            return f"It was placed on {listed(dict.fromkeys(event.nodes))}. {event.message}"
        case HoldChanged():
            nodes = f" of {listed(event.nodes)}" if event.nodes else ""
            return f"Its hold{nodes} was {event.state}. {event.message}"
    return None


def _by(event: Eviction) -> str:
    return f"by {author_of(event)} ({event.reason})"


def _eviction(event: Eviction) -> str:
    pod = f" for the pod {event.claimant_pod}" if event.claimant_pod else ""
    return f"evicted {_by(event)} from node {event.node}{pod}. {event.message}"


def _of_flavor(flavor: str | None) -> str:
    return f" of flavor {flavor}" if flavor else ""


def node_of(worker: TrackedWorker) -> str:
    return f"node {worker.node}{_of_flavor(worker.shape.flavor)}"


def author_of(event: Notice | Eviction) -> str:
    """Name who takes the worker away: the claimant, the balancer, or else Sublet itself."""
    if event.department:
        return f"{event.claimant} for department {event.department}"
    return event.claimant or ("the balancer" if event.reason in get_args(Overload) else "Sublet")
