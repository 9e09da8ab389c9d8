"""A simulated monitor that publishes `node-metric` while some task's `select` depends on node metrics."""

import math

from sublet.api.envelope import Envelope
from sublet.api.events import NodeMetric, Placement, TaskEnded, TaskFinished, TaskSubmitted
from sublet.api.policy import Policy, key_of
from sublet.api.selection import Selection, compiled
from sublet.api.selection_tokens import READINGS
from sublet.controllers.framework.controller import FRESH_FOR_S
from sublet.controllers.framework.resources import ONE
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.reserver.matcher import NodeMatcher
from sublet.controllers.reserver.metrics import MetricStore
from sublet.simulation.actors.tasks import ends_task
from sublet.simulation.engine import Actor, Engine

EVERY_S = FRESH_FOR_S / 3


class NodeMonitor(Actor):
    """While no node matches, the monitor pauses until the cluster changes, so a week's wait takes no time."""

    def __init__(self, policy: Policy, engine: Engine) -> None:
        self._policy = policy
        self._engine = engine
        self._selects: dict[str, Selection] = {}
        self._due = math.inf
        self._unmatched_version: int | None = None

    def next_time(self) -> float | None:
        if not self._selects or self._unmatched_version == self._engine.cluster.scheduler.version:
            return None
        return max(self._due, self._engine.time)

    def advance(self, time: float) -> None:
        if self._engine.nodes is None or (due := self.next_time()) is None or due > time:
            return
        cluster = self._engine.cluster
        readings = MetricStore(MemoryStore())
        for node, values in self._engine.nodes.values():
            used = cluster.scheduler.load_on(node.name)
            usage = {name: used.get(name, 0) / ONE for name in node.allocatable}
            self._engine.publish(metric := NodeMetric(node=node.name, usage=usage, values=values))
            readings.add(metric, time, time)
        matchers = (NodeMatcher(each, cluster.nodes, readings.by_node) for each in self._selects.values())
        any_match = any(matcher.evaluate(len(cluster.nodes), time)[0] for matcher in matchers)
        self._due = time + EVERY_S
        self._unmatched_version = None if any_match else cluster.scheduler.version

    def on_event(self, envelope: Envelope) -> None:
        match event := envelope.event:
            case TaskSubmitted(placement=Placement(select=str(select))) if self._engine.nodes:
                selection = compiled(select)
                if isinstance(selection, Selection) and any(use.field in READINGS for use in selection.uses):
                    self._selects[key_of(event.tenant, event.task)] = selection
                    self._due = envelope.time
                    self._unmatched_version = None
            case TaskEnded() | TaskFinished() if self._selects:
                if ends_task(event, self._policy.tenant_named[event.tenant]):
                    self._selects.pop(key_of(event.tenant, event.task), None)
