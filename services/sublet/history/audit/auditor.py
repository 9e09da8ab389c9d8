"""Applies events to the model one at a time, runs the checks on each, and keeps the first breach."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from sublet.api import events
from sublet.api.envelope import Envelope
from sublet.api.policy import Policy, key_of
from sublet.api.policy.flavors import flavor_of
from sublet.api.units import Quantities
from sublet.history.audit.breaches import EXACT, Breach, Suspicion, Tolerance
from sublet.history.audit.checks import capacity, evictions, own_pods, placements
from sublet.history.audit.checks.epochs import EpochCheck
from sublet.history.audit.checks.overdue import OverdueCheck
from sublet.history.audit.checks.steadiness import SteadinessCheck
from sublet.history.audit.checks.waits import WaitCheck
from sublet.history.audit.model import AuditModel
from sublet.history.audit.objects import AuditedPool, AuditedWorker, DescribedNode
from sublet.history.audit.quotas import exact

_PoolEvent = events.ReplicaChange | events.WorkerChanged | events.Notice | events.Eviction | events.TaskPlaced


class Auditor:
    def __init__(self, policy: Policy, tolerance: Tolerance = EXACT) -> None:
        self.model = AuditModel(policy, tolerance)
        self.breach: Breach | None = None
        self.seen: Counter[str] = Counter()
        """The number of events by name, without duplicates."""
        self.repeats = 0
        self.unknown_pools: set[str] = set()
        """Pools that events name but the policy lacks. Their events are skipped."""
        self._epochs = EpochCheck(tolerance.skew_s)
        self._waits = WaitCheck(self.model)
        self._overdue = OverdueCheck(self.model)
        self._steadiness = SteadinessCheck(self.model)
        self._seen_events: dict[tuple[str, str, str], events.Event] = {}
        self._pending: list[tuple[Suspicion, float, Breach]] = []
        """Unresolved suspicions, each with the deadline for its excuse and the breach that it would be."""
        self._position = -1

    def set_policy(self, policy: Policy) -> None:
        """Use a policy that came into force at some time since the last event."""
        self.model.set_policy(policy)

    def expect(self, pool: str, requests: Quantities) -> None:
        """State how much the pool's gated pods may request, since no event describes them."""
        self.model.pools[pool].gated_size = Counter(exact(requests))

    def describe_node(self, name: str, allocatable: Quantities, labels: Mapping[str, str]) -> None:
        """State a node that never changes, has no taint and runs only workers. State all nodes or none."""
        flavors = [flavor for grid in self.model.quotas.policy.grids for flavor in grid.spec.flavors]
        self.model.described[name] = DescribedNode(exact(allocatable), dict(labels))
        self.model.flavor_of_node[name] = flavor_of(labels, flavors)

    def read(
        self, envelopes: Iterable[Envelope], edits: Iterable[tuple[float, Policy]] = ()
    ) -> Breach | None:
        """Check a whole history, which must be in time order, and return its first breach.

        Each of the `edits` is a later policy, with the time at which it was applied.
        """
        later = sorted(edits, key=lambda edit: edit[0])
        for envelope in envelopes:
            while later and later[0][0] <= envelope.time + self.model.tolerance.skew_s:
                self.set_policy(later.pop(0)[1])
            if self.observe(envelope):
                break
        return self.finish()

    def observe(self, envelope: Envelope) -> Breach | None:
        """Check one event. Return the first breach so far, which may be that of an earlier event."""
        self._position += 1
        event = envelope.event
        identity = (envelope.source, envelope.id, envelope.event.name)
        if self._seen_events.get(identity) == event:
            self.repeats += 1
        elif self.breach is None:
            self._seen_events[identity] = event
            self.seen[event.name] += 1
            self._resolve_suspicions(envelope.time)
            for suspicion in self._check(envelope):
                self._suspect(suspicion, envelope)
            self._resolve_suspicions(self.model.time)
        return self.breach

    def finish(self) -> Breach | None:
        """End the history, so that a suspicion that still has no excuse becomes a breach."""
        self._resolve_suspicions(math.inf)
        return self.breach

    def _suspect(self, suspicion: Suspicion, envelope: Envelope) -> None:
        skew_s = self.model.tolerance.skew_s
        can_wait = suspicion.unless is not None and (skew_s or suspicion.wait_s is not None)
        due = self.model.time + skew_s + (suspicion.wait_s or 0) if can_wait else -math.inf
        breach = Breach(suspicion.rule, suspicion.message, envelope, self._position)
        self._pending.append((suspicion, due, breach))

    def _resolve_suspicions(self, time: float) -> None:
        if self._pending and self.breach is None:
            self._pending = [
                (suspicion, due, breach)
                for suspicion, due, breach in self._pending
                if due < self.model.time or not (suspicion.unless and suspicion.unless())
            ]
            if self._pending and self._pending[0][1] < time:
                self.breach = self._pending[0][2]

    def _check(self, envelope: Envelope) -> Iterator[Suspicion]:
        model = self.model
        event = envelope.event
        if envelope.time > model.time:
            yield from self._waits.on_time(envelope.time)
            yield from self._overdue.on_time(envelope.time)
            yield from placements.on_time(model, envelope.time)
            self._steadiness.on_time(envelope.time)
            model.advance_to(envelope.time)
        yield from self._epochs.observe(envelope)
        model.apply(envelope)
        if isinstance(event, events.HoldChanged):
            model.apply_hold(event)
            yield from placements.on_hold(model, event)
        elif isinstance(event, events.Reservation):
            yield from model.reservations.observe(event, model.time)
            if model.reservations.changed_at.get(event.tenant) == model.time:
                model.disturbed_at = model.time
        elif isinstance(event, _PoolEvent):
            if (pool := model.pool_named(event.tenant, event.pool)) is not None:
                yield from self._check_pool_event(pool, envelope)
            elif event.pool is not None:
                self.unknown_pools.add(f"{event.tenant}/{event.pool}")

    def _check_pool_event(self, pool: AuditedPool, envelope: Envelope) -> Iterator[Suspicion]:
        model = self.model
        match event := envelope.event:
            case events.ReplicaChange():
                model.apply_replica_change(pool, event)
                yield from capacity.on_growth(model, pool, event)
                for name in event.remove:
                    worker = model.worker_named(pool, name)
                    yield from evictions.on_removal(model, worker)
                    yield from evictions.on_removal_by_readings(model, worker, event.reason)
                yield from self._waits.on_resize(pool, event)
            case events.WorkerChanged():
                known = model.workers.get(key_of(event.tenant, event.worker))
                worker = model.worker_named(pool, event.worker, starting=event.state == "starting")
                yield from self._check_worker(worker, event)
                if worker is not known and not worker.ending:
                    yield from self._check_admission(worker, envelope)
            case events.Notice():
                worker = model.worker_named(pool, event.worker)
                yield from evictions.on_notice(model, worker, event)
                yield from placements.on_notice(model, worker, event)
                yield from own_pods.on_victim(model, worker, event)
                yield from self._waits.on_notice(worker, event)
                model.apply_notice(worker, event)
            case events.Eviction() if event.reason == events.REMOVED_AS_IDLE:
                yield from evictions.on_late_start(model.worker_named(pool, event.worker), event)
            case events.Eviction():
                worker = model.worker_named(pool, event.worker)
                yield from evictions.on_eviction(model, worker, event)
                yield from own_pods.on_victim(model, worker, event)
                yield from self._steadiness.on_eviction(worker, event)
                model.apply_eviction(worker, envelope)
            case events.TaskPlaced():
                yield from placements.on_placed(model, event)

    def _check_admission(self, worker: AuditedWorker, envelope: Envelope) -> Iterator[Suspicion]:
        """The cause of a worker's events is its seat, or its UID if Sublet has not admitted the pod."""
        worker.has_seat = worker.pod is not None and envelope.cause != worker.pod.uid
        if worker.has_seat:
            yield from own_pods.on_admission(self.model, worker)
        if worker.has_seat or worker.pool.pods is None:
            yield from capacity.on_admission(self.model, worker)
        else:
            self.model.disturbed_at = self.model.intruded_at = self.model.time

    def _check_worker(self, worker: AuditedWorker, event: events.WorkerChanged) -> Iterator[Suspicion]:
        old_node = None if worker.gone else worker.node
        was_ending = worker.ending
        was_ready = worker.ready
        if old_node is not None:
            self._waits.count_on_node(worker, old_node, -1)
        self.model.apply_worker_change(worker, event)
        if event.reason == "NodeLost" and old_node is not None:
            self._waits.forget_node(old_node)
        if (new_node := None if worker.gone else worker.node) is not None:
            self._waits.count_on_node(worker, new_node, +1)
            if new_node != old_node:
                yield from placements.on_binding(self.model, worker, new_node)
        if worker.ready and not was_ready:
            self._overdue.on_ready(event.tenant)
        if worker.ending and not was_ending:
            yield from evictions.on_ending(self.model, worker)
            yield from self._steadiness.on_ending(worker)
