"""Collects events from any source, and returns them in time order without duplicates."""

import heapq
import math
from collections.abc import Iterator
from operator import attrgetter

from sublet.api.envelope import Envelope, decode, encode
from sublet.api.events import DeadLetter, Event, Explained, Reservation, TaskSubmitted, WorkerChanged
from sublet.api.exact_json import dump_model
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.resources import ONE
from sublet.history.reading.disk_sorter import DiskSorter


class Archive:
    def __init__(self, *, payloads: bool = False) -> None:
        self.first = math.inf
        self.last = -math.inf
        self._first_own_event = math.inf
        self.repeats = self.unreadable = 0
        self.misplaced = 0
        """How many events were left out because their topic did not speak for their tenant."""
        self._sorter = DiskSorter()
        self._payloads = payloads

    def add(self, envelope: Envelope, rank: int = 0) -> None:
        """Events with the same time are ordered by `rank`, and then as they were added."""
        envelope = envelope if self._payloads else without_payload(envelope)
        event = envelope.event
        time = envelope.time
        # The identity includes the data, because a careless producer may give different events one id.
        identity = f"{event.name} {envelope.source} {envelope.id} ".encode() + dump_model(event)
        if not self._sorter.add(identity, time, rank, encode(envelope), event.name):
            self.repeats += 1
            return
        self.first = min(self.first, time)
        self.last = max(self.last, time)
        if isinstance(event, Explained):
            self._first_own_event = min(self._first_own_event, time)

    @property
    def start(self) -> float:
        """The time of Sublet's own first event, so that a producer with a wrong clock cannot move it."""
        return self.first if self._first_own_event == math.inf else self._first_own_event

    def __iter__(self) -> Iterator[Envelope]:
        return map(decode, self._sorter.rows())

    def with_initial_state(self, cache: Cache, now: float) -> Iterator[Envelope]:
        """Yield the events, after a synthetic one for each worker and reservation that predates them all.

        Such a worker first appears in the events when it leaves, or else only in the observer's report.
        """
        unseen = {key: worker_pod for key, worker_pod in cache.worker_pods.items() if worker_pod.is_worker}
        present: set[str] = set()
        initial: list[Event] = [*self._older_reservations(cache)]
        for envelope in map(decode, self._sorter.rows(WorkerChanged.name)):
            event = envelope.event
            assert isinstance(event, WorkerChanged)
            unseen.pop(key := key_of(event.tenant, event.worker), None)
            if key not in present and event.state in ("leaving", "gone"):
                initial.append(_existing_worker(key, event.pool, event.node, event.requests))
            (present.discard if event.state == "gone" else present.add)(key)
        for key, worker_pod in unseen.items():
            requests = {name: amount / ONE for name, amount in worker_pod.pod.requests.items()}
            initial.append(_existing_worker(key, name_of(worker_pod.pool), worker_pod.pod.node, requests))
        synthetic = (Envelope("", "", min(self.start, now), event) for event in initial)
        return heapq.merge(synthetic, self, key=attrgetter("time"))

    def _older_reservations(self, cache: Cache) -> Iterator[Reservation]:
        """A `reservation` is published only on a change, so retention may have deleted the current one."""
        seen = {getattr(decode(row).event, "tenant", "") for row in self._sorter.rows(Reservation.name)}
        return (status.as_event(name) for name, status in cache.reservations.items() if name not in seen)

    def close(self) -> None:
        self._sorter.close()


def without_payload(envelope: Envelope) -> Envelope:
    match event := envelope.event:
        case TaskSubmitted() if event.payload is not None:
            return envelope._replace(event=event.model_copy(update={"payload": None}))
        case DeadLetter():
            return envelope._replace(event=event.model_copy(update={"original": "", "truncated": True}))
    return envelope


def _existing_worker(
    key: str, pool: str, node: str | None, requests: dict[str, float] | None
) -> WorkerChanged:
    return WorkerChanged(
        worker=name_of(key),
        pool=pool,
        tenant=tenant_of(key),
        node=node,
        state="ready",
        requests=requests,
        reason="AlreadyThere",
        message="The worker is older than the first event.",
    )
