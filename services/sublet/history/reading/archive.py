"""Events from any source, in time order and each once."""

import heapq
import math
from collections.abc import Iterator
from operator import attrgetter

from sublet.api.envelope import Envelope, decode, encode
from sublet.api.events import DeadLetter, Event, Explained, Reservation, TaskSubmitted, WorkerChanged
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.resources import ONE
from sublet.history.reading.disk_sorter import DiskSorter


class Archive:
    def __init__(self, *, payloads: bool = False) -> None:
        self.first, self.last = math.inf, -math.inf
        self._first_of_sublet = math.inf
        self.repeats = self.unreadable = 0
        self._sorter, self._payloads = DiskSorter(), payloads

    def add(self, envelope: Envelope, rank: int = 0) -> None:
        """Events of one instant go by `rank`, and then as they were added."""
        envelope = envelope if self._payloads else without_payload(envelope)
        event, time = envelope.event, envelope.time
        # With the data, since a careless producer gives different events one id.
        identity = f"{event.name} {envelope.source} {envelope.id} {event.model_dump_json()}"
        if not self._sorter.add(identity.encode(), time, rank, encode(envelope), event.name):
            self.repeats += 1
            return
        self.first, self.last = min(self.first, time), max(self.last, time)
        if isinstance(event, Explained):
            self._first_of_sublet = min(self._first_of_sublet, time)

    @property
    def start(self) -> float:
        """Of the time that it covers. One producer with a wrong clock must not stretch that."""
        return self.first if self._first_of_sublet == math.inf else self._first_of_sublet

    def __iter__(self) -> Iterator[Envelope]:
        return map(decode, self._sorter.rows())

    def with_initial_state(self, cache: Cache, now: float) -> Iterator[Envelope]:
        """The events, after one for each worker and each reservation that is older than all of them.

        Such a worker is first heard of when it leaves, or else it is among the observer's members.
        """
        unheard = {key: worker_pod for key, worker_pod in cache.worker_pods.items() if worker_pod.is_worker}
        present: set[str] = set()
        elders: list[Event] = [*self._older_reservations(cache)]
        for envelope in map(decode, self._sorter.rows(WorkerChanged.name)):
            event = envelope.event
            assert isinstance(event, WorkerChanged)
            unheard.pop(key := key_of(event.tenant, event.worker), None)
            if key not in present and event.state in ("leaving", "gone"):
                elders.append(_elder(key, event.pool, event.node, event.requests))
            (present.discard if event.state == "gone" else present.add)(key)
        for key, worker_pod in unheard.items():
            requests = {name: amount / ONE for name, amount in worker_pod.pod.requests.items()}
            elders.append(_elder(key, name_of(worker_pod.pool), worker_pod.pod.node, requests))
        made_up = (Envelope("", "", min(self.start, now), elder) for elder in elders)
        return heapq.merge(made_up, self, key=attrgetter("time"))

    def _older_reservations(self, cache: Cache) -> Iterator[Reservation]:
        """The event is written only on a change, so the topic may have dropped the one that stands."""
        heard = {getattr(decode(row).event, "tenant", "") for row in self._sorter.rows(Reservation.name)}
        return (status.as_event(name) for name, status in cache.reservations.items() if name not in heard)

    def close(self) -> None:
        self._sorter.close()


def without_payload(envelope: Envelope) -> Envelope:
    match event := envelope.event:
        case TaskSubmitted() if event.payload is not None:
            return envelope._replace(event=event.model_copy(update={"payload": None}))
        case DeadLetter():
            return envelope._replace(event=event.model_copy(update={"original": "", "truncated": True}))
    return envelope


def _elder(key: str, pool: str, node: str | None, requests: dict[str, float] | None) -> WorkerChanged:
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
