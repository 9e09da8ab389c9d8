"""A discrete-event engine that steps every controller from one virtual clock.

Messages take no time, and the clock moves on only when no controller has input left.
"""

import math
from collections.abc import Callable, Iterable
from itertools import count
from typing import Protocol

from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.api.envelope import Cause, Envelope
from sublet.api.events import EVENTS, DemandEvent, Event, NodeMetric
from sublet.api.policy import Policy
from sublet.controllers.framework import controller
from sublet.controllers.framework.cluster import Call
from sublet.controllers.framework.controller import Emit, Input, Now, OperatorWarning, Resync, Shard, earliest
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.requests import Replies, Request, RequestBody, Requests
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.wiring import SERVICES, listeners_of
from sublet.simulation.node_autoscaler import NodeAutoscaler

_RUNTIME_ONLY_OUTPUTS = Replies | controller.NodeReading | controller.TaskSpan


SMALL_WORLD_STEPS = 5000
"""A `step_limit` that is far more than any instant needs in a grid of a few pools."""


class LivelockError(RuntimeError):
    """The controllers keep giving each other input, so the clock would never move on."""


class Actor(Protocol):
    """Something outside Sublet that acts in virtual time, such as an application."""

    def next_time(self) -> float | None: ...

    def advance(self, time: float) -> None:
        """Publish all that happens at this instant. The controllers decide nothing before this returns."""

    def dispatch(self, time: float) -> bool:
        """Give tasks to workers, now that the notices are known. Return whether any task was given."""
        return False


class Engine:
    def __init__(
        self, policy: Policy, cluster: SimulatedCluster, start: float, nodes: NodeAutoscaler | None = None
    ) -> None:
        self.cluster = cluster
        self.nodes = nodes
        self.time = start
        self.listeners: list[Callable[[Envelope], None]] = []
        """Each listener gets every public event, in order."""
        self.step_limit = math.inf
        """How many steps one instant may take."""
        self._steps = start, 0
        self.nodes_changed_at = start
        self._windows_since_event = 0
        self.warnings: dict[OperatorWarning, None] = {}
        # Events arrive here already decoded, so the intake has nothing to do.
        services = [service for service in SERVICES.values() if service.name != "intake"]
        self.controllers = {service.name: service.controller(MemoryStore(), Shard()) for service in services}
        self.inboxes: dict[str, list[Input]] = {service.name: [Resync()] for service in services}
        self._watchers = {s.name: [self.inboxes[other.name] for other in listeners_of(s)] for s in services}
        self._inventory_readers = [self.inboxes[s.name] for s in services if s.reads_inventory]
        self._readers = {
            event: [self.inboxes[service.name] for service in services if event in service.events]
            for event in EVENTS.values()
        }
        self._deadlines = dict.fromkeys(self.controllers, math.inf)
        self._event_ids = count(1)
        self._request_ids = count()
        while cluster.changes():
            pass
        self.inboxes["observer"] += [policy, cluster.everything()]

    def leave_out(self, services: Iterable[str]) -> None:
        """Remove these services' controllers. Call this before `run`."""
        for name in services:
            del self.controllers[name]
            unread = self.inboxes.pop(name)
            for inboxes in (*self._watchers.values(), self._inventory_readers, *self._readers.values()):
                inboxes[:] = [inbox for inbox in inboxes if inbox is not unread]

    def run(self, actor: Actor, until: float = math.inf) -> None:
        """Run until the given time, or until nothing more will ever happen."""
        time = self.time
        while time <= until and time != math.inf:
            self.time = time
            self._windows_since_event += self._deadlines["observer"] <= time
            self.cluster.advance(time)
            self._scale_nodes()
            actor.advance(time)
            self.settle()
            while actor.dispatch(time):
                self.settle()
            self._scale_nodes()
            in_cluster = earliest([self.cluster.next_deadline(), self._nodes_due()])
            time = max(time, self._next_time(actor.next_time(), in_cluster, until))

    def _next_time(self, work: float | None, in_cluster: float | None, until: float) -> float:
        """Return the next instant at which anything is due, or infinity if the run is over.

        A schedule repeats for ever, so its windows alone do not keep a run going. Nor do the nodes that they
        bring, once a window has opened and closed with no event.
        """
        due = self._deadlines
        lasting = [time for name, time in due.items() if name not in ("observer", "warmer")]
        lasting.append(math.inf if work is None else work)
        passing = [math.inf if in_cluster is None else in_cluster, due["warmer"]]
        settled = self._windows_since_event > 2
        if min(lasting) == until == math.inf and (settled or min(passing) == math.inf):
            return math.inf
        return min(*lasting, *passing, due["observer"])

    def publish(self, event: DemandEvent | NodeMetric) -> None:
        """Publish an event as an application would."""
        self.deliver(self.record("simulation", event))

    def request(self, tenant: str, body: RequestBody) -> None:
        """Call the ledger as a worker would through the gateway. The events tell all that a reply would."""
        self.inboxes["ledger"].append(Requests(0, [Request(str(next(self._request_ids)), tenant, body)]))

    def deliver(self, envelope: Envelope) -> None:
        if isinstance(envelope.event, DemandEvent):
            inbox = self.inboxes["ledger"]
            if not (inbox and isinstance(batch := inbox[-1], TaskEventBatch)):
                inbox.append(batch := TaskEventBatch(0, []))
            batch.events.append((envelope.event, envelope.time, Cause(envelope.id, envelope.traceparent)))
        elif isinstance(envelope.event, NodeMetric):
            self._broadcast(envelope)

    def _broadcast(self, envelope: Envelope) -> None:
        for inbox in self._readers[type(envelope.event)]:
            inbox.append(envelope)

    def record(self, source: str, event: Event, cause: Cause | None = None) -> Envelope:
        self._windows_since_event = 0
        envelope = Envelope(str(next(self._event_ids)), source, self.time, event, *(cause or ()))
        for listener in self.listeners:
            listener(envelope)
        return envelope

    def _scale_nodes(self) -> None:
        if self.nodes is not None:
            count_before = len(self.cluster.nodes)
            self.nodes.advance(self.time)
            if len(self.cluster.nodes) != count_before:
                self.nodes_changed_at = self.time

    def _nodes_due(self) -> float | None:
        """A node that has just come or gone makes this instant due again, so that the observer sees it."""
        if self.nodes is None:
            return None
        if delta := self.cluster.changes():
            self.inboxes["observer"].append(delta)
        return self.time if delta else self.nodes.next_time()

    def settle(self) -> None:
        """Step until no controller has input. Upstream goes first, so each decides on all that is known."""
        now = Now(self.time, self.time)
        while True:
            self._count_step()
            while delta := self.cluster.changes():
                self.inboxes["observer"].append(delta)
            for name, inbox in self.inboxes.items():
                if inbox or self._deadlines[name] <= now.time:
                    self._step(name, inbox, now)
                    break
            else:
                return

    def _count_step(self) -> None:
        instant, steps = self._steps
        self._steps = self.time, (steps := steps + 1 if instant == self.time else 1)
        if steps > self.step_limit:
            raise LivelockError(
                f"The controllers have not settled after {self.step_limit} steps at one instant."
            )

    def _step(self, name: str, inbox: list[Input], now: Now) -> None:
        inputs = inbox.copy()
        inbox.clear()
        for output in self.controllers[name].step(inputs, now):
            if isinstance(output, Emit):
                self._broadcast(self.record(f"sublet/{name}", output.event, output.cause))
            elif isinstance(output, OperatorWarning):
                self.warnings[output] = None
            elif isinstance(output, Call):
                inbox.append(self.cluster.apply(output, now.time))
            elif not isinstance(output, _RUNTIME_ONLY_OUTPUTS):
                is_inventory = isinstance(output, PodInventory)
                for reader in self._inventory_readers if is_inventory else self._watchers[name]:
                    reader.append(output)
        deadline = self.controllers[name].next_deadline()
        self._deadlines[name] = math.inf if deadline is None else deadline
