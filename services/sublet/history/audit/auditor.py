"""Takes events one at a time, puts each before the checks, and keeps the first charge that stands."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from sublet.api.envelope import Envelope
from sublet.api.events import (
    REMOVED_AS_IDLE,
    Event,
    Eviction,
    Hold,
    Notice,
    ReplicaChange,
    Reservation,
    TaskPlaced,
    WorkerChanged,
)
from sublet.api.policy import Policy
from sublet.api.units import Quantities
from sublet.history.audit import evictions, placements, room
from sublet.history.audit.crews import Crew, Worker
from sublet.history.audit.epochs import Epochs
from sublet.history.audit.findings import EXACT, Breach, Charge, Leeway
from sublet.history.audit.overdue import Overdue
from sublet.history.audit.picture import Picture
from sublet.history.audit.terms import exact
from sublet.history.audit.waits import Waits


def audit(policy: Policy, envelopes: Iterable[Envelope], leeway: Leeway = EXACT) -> Breach | None:
    """The first breach among events that are in time order."""
    return Auditor(policy, leeway).read(envelopes)


class Auditor:
    def __init__(self, policy: Policy, leeway: Leeway = EXACT) -> None:
        self.picture = Picture(policy, leeway)
        self.breach: Breach | None = None
        self.seen: Counter[str] = Counter()
        """Events by name, each once."""
        self.repeats = 0
        self.strangers: set[str] = set()
        """Pools that the policy does not have, whose events are passed over."""
        self._epochs, self._waits = Epochs(leeway.skew_s), Waits(self.picture)
        self._overdue = Overdue(self.picture)
        self._heard: dict[tuple[str, str, str], Event] = {}
        self._pending: list[tuple[Charge, float, Breach]] = []
        self._position = -1

    def adopt(self, policy: Policy) -> None:
        """The policy has changed since the last event."""
        self.picture.adopt(policy)

    def expect(self, pool: str, requests: Quantities) -> None:
        """The pool's gated pods, which no event describes, may request this much."""
        self.picture.crews[pool].gated_size = Counter(exact(requests))

    def read(self, envelopes: Iterable[Envelope]) -> Breach | None:
        for envelope in envelopes:
            if self.hear(envelope):
                break
        return self.finish()

    def hear(self, envelope: Envelope) -> Breach | None:
        """The first breach so far. That of an earlier event may only now have become certain."""
        self._position += 1
        event, identity = envelope.event, (envelope.source, envelope.id, envelope.event.name)
        if self._heard.get(identity) == event:
            self.repeats += 1
        elif self.breach is None:
            self._heard[identity] = event
            self.seen[event.name] += 1
            self._settle(envelope.time)
            for charge in self._charges(envelope):
                self._file(charge, envelope)
            self._settle(self.picture.time)
        return self.breach

    def finish(self) -> Breach | None:
        """The history is over, and no excuse will come."""
        self._settle(math.inf)
        return self.breach

    def _file(self, charge: Charge, envelope: Envelope) -> None:
        skew_s = self.picture.leeway.skew_s
        can_wait = charge.unless is not None and (skew_s or charge.wait_s is not None)
        due = self.picture.time + skew_s + (charge.wait_s or 0) if can_wait else -math.inf
        self._pending.append((charge, due, Breach(charge.rule, charge.message, envelope, self._position)))

    def _settle(self, time: float) -> None:
        if self._pending and self.breach is None:
            self._pending = [
                (charge, due, breach)
                for charge, due, breach in self._pending
                if due < self.picture.time or not (charge.unless and charge.unless())
            ]
            if self._pending and self._pending[0][1] < time:
                self.breach = self._pending[0][2]

    def _charges(self, envelope: Envelope) -> Iterator[Charge]:
        picture, event = self.picture, envelope.event
        if envelope.time > picture.time:
            yield from self._waits.until(envelope.time)
            yield from self._overdue.until(envelope.time)
            yield from placements.until(picture, envelope.time)
            picture.turn_to(envelope.time)
        yield from self._epochs.hear(envelope)
        picture.take(envelope)
        if isinstance(event, Hold):
            picture.hold(event)
            yield from placements.on_hold(picture, event)
        elif isinstance(event, Reservation):
            yield from picture.reservations.hear(event, picture.time)
        elif isinstance(event, ReplicaChange | WorkerChanged | Notice | Eviction | TaskPlaced):
            if (crew := picture.crew_in(event)) is not None:
                yield from self._in_pool(crew, envelope)
            elif event.pool is not None:
                self.strangers.add(f"{event.tenant}/{event.pool}")

    def _in_pool(self, crew: Crew, envelope: Envelope) -> Iterator[Charge]:
        picture = self.picture
        match event := envelope.event:
            case ReplicaChange():
                picture.resize(crew, event)
                yield from room.on_growth(picture, crew, event)
                for name in event.remove:
                    yield from evictions.on_removal(picture, picture.meet(crew, name)[0])
                yield from self._waits.on_resize(crew, event)
            case WorkerChanged():
                worker, is_new = picture.meet(crew, event.worker, starting=event.state == "starting")
                yield from self._follow(worker, event)
                if is_new and not worker.ending:
                    yield from room.on_admission(picture, worker)
            case Notice():
                worker, _ = picture.meet(crew, event.worker)
                yield from evictions.on_notice(picture, worker, event)
                yield from placements.on_notice(picture, worker, event)
                yield from self._waits.on_notice(worker, event)
                picture.warn(worker, event)
            case Eviction() if event.reason == REMOVED_AS_IDLE:
                yield from evictions.on_late_start(picture.meet(crew, event.worker)[0], event)
            case Eviction():
                worker, _ = picture.meet(crew, event.worker)
                yield from evictions.on_eviction(picture, worker, event)
                picture.evict(worker, envelope)
            case TaskPlaced():
                yield from placements.on_placed(picture, event)

    def _follow(self, worker: Worker, event: WorkerChanged) -> Iterator[Charge]:
        was_on, was_ending = None if worker.gone else worker.node, worker.ending
        was_ready = worker.ready
        if was_on is not None:
            self._waits.weigh(worker, was_on, -1)
        self.picture.change(worker, event)
        if event.reason == "NodeLost" and was_on is not None:
            self._waits.forget(was_on)
        if (is_on := None if worker.gone else worker.node) is not None:
            self._waits.weigh(worker, is_on, +1)
            if is_on != was_on:
                yield from placements.on_binding(self.picture, worker, is_on)
        if worker.ready and not was_ready:
            self._overdue.on_ready(event.tenant)
        if worker.ending and not was_ending:
            yield from evictions.on_ending(self.picture, worker)
