"""What is so after the events until now. It judges nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from sublet.api.envelope import Envelope
from sublet.api.events import Eviction, Explained, Hold, Notice, ReplicaChange, TaskPlaced, WorkerChanged
from sublet.api.policy import Policy, key_of
from sublet.history.audit.crews import Crew, Worker
from sublet.history.audit.findings import Leeway
from sublet.history.audit.reservations import Reservations
from sublet.history.audit.tasks import Tasks
from sublet.history.audit.terms import Requests, Terms, exact

Measure = Callable[[Crew], Counter[Requests]]
"""Counts some of a pool's workers, by what their pods request."""


def present(crew: Crew) -> Counter[Requests]:
    return crew.present


def staying(crew: Crew) -> Counter[Requests]:
    return crew.staying_requests


def granted(crew: Crew) -> Counter[Requests]:
    """A pod that no event has named yet is taken to be like the pool's newest."""
    return crew.staying_requests + Counter({crew.requests: crew.unseen}) if crew.unseen else staying(crew)


def served(crew: Crew) -> Counter[Requests]:
    return crew.staying_requests - Counter(worker.requests for worker in crew.unserved)


def stated_replicas(crew: Crew) -> Counter[Requests]:
    """At the size that the policy states."""
    return Counter({(): crew.replicas or 0})


def replicas(crew: Crew) -> Counter[Requests]:
    """The least that they take. Their sizes are known only while they include every staying worker."""
    unnamed = (crew.replicas or 0) - len(crew.staying)
    return crew.staying_requests + Counter({(): unnamed}) if unnamed >= 0 else stated_replicas(crew)


class Picture:
    def __init__(self, policy: Policy, leeway: Leeway) -> None:
        self.leeway, self.time, self.start = leeway, -math.inf, math.inf
        self.crews: dict[str, Crew] = {}
        self.workers: dict[str, Worker] = {}
        """Those that are gone too, since events about them may follow."""
        self.on_node: defaultdict[str, dict[Worker, None]] = defaultdict(dict)
        self.holds: dict[str, tuple[Hold, float]] = {}
        """By task, the last word on a hold that stands, and when its nodes were locked."""
        self.tasks = Tasks(self.crews, self.workers)
        self.resized_at: defaultdict[str, float] = defaultdict(lambda: -math.inf)
        self.node_lost_at = -math.inf
        self._has_elders, self._in_flux_until = False, -math.inf
        self.terms = Terms(policy)
        self.reservations = Reservations(self.terms)
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        self.terms = Terms(policy)
        for pool in policy.pools:
            self.crews.setdefault(pool.key, Crew(pool)).pool = pool
        if self.time > -math.inf:
            self.terms.turn_to(self.time)
            # It has changed at some time before the next event, which is therefore when its terms begin.
            self.terms.until, self._in_flux_until = self.time, math.inf
        self.reservations.adopt(self.terms)

    def turn_to(self, time: float) -> None:
        self.time = time
        if self.terms.turn_to(time) or self._in_flux_until == math.inf:
            self._in_flux_until = time + self.leeway.skew_s + self.leeway.outage_s

    @property
    def in_flux(self) -> bool:
        """Whether Sublet may be acting on other terms than these."""
        return self.time < self._in_flux_until or self.terms.until < self.time + self.leeway.skew_s

    @property
    def is_whole(self) -> bool:
        """Whether nothing suggests that the history began in mid-flight."""
        return not (self._has_elders or self.tasks.has_elders)

    @property
    def holders(self) -> set[str]:
        return {hold.tenant for hold, _ in self.holds.values()}

    def is_external(self, tenant: str) -> bool:
        known = self.terms.policy.tenant_named.get(tenant)
        return known is None or known.spec.queue == "external"

    def lag_s(self, tenant: str) -> float:
        """How long after its time Sublet is sure to know of a task's event."""
        return self.leeway.skew_s + (self.leeway.lag_s if self.is_external(tenant) else 0)

    def patience_s(self, tenant: str) -> float:
        """How long after its time Sublet is sure to have acted on a task's event."""
        return self.lag_s(tenant) + self.leeway.outage_s

    def settled_in_force(self, tenant: str) -> dict[str, int] | None:
        """The reservation that Sublet has put in force, once every service must have heard of it."""
        changed_at = self.reservations.changed_at.get(tenant, math.inf)
        is_settled = self.time > changed_at + self.leeway.skew_s + self.leeway.outage_s
        return self.reservations.in_force(tenant) if is_settled else None

    def size(self, crew: Crew) -> Counter[str]:
        """What its next worker is expected to take."""
        return self.terms.size_of(crew.pool.key, crew.requests) | crew.gated_size

    def crews_of(self, tenant: str) -> list[Crew]:
        return [self.crews[pool.key] for pool in self.terms.policy.pools_of[tenant]]

    def used(self, tenants: Iterable[str], measure: Measure) -> Counter[str]:
        amounts: Counter[str] = Counter()
        for tenant in tenants:
            for pool in self.terms.policy.pools_of[tenant]:
                for requests, workers in measure(self.crews[pool.key]).items():
                    for name, need in self.terms.size_of(pool.key, requests).items():
                        amounts[name] = amounts.get(name, 0) + need * workers
        return amounts

    def crew_in(self, event: ReplicaChange | WorkerChanged | Notice | Eviction | TaskPlaced) -> Crew | None:
        key = key_of(event.tenant or "", event.pool or "")
        return self.crews[key] if key in self.terms.size else None

    def meet(self, crew: Crew, name: str, *, starting: bool = False) -> tuple[Worker, bool]:
        """The worker of this name, and whether it is new to the history."""
        worker = self.workers.get(key := key_of(crew.pool.spec.tenant, name))
        if worker is not None and not (worker.gone and starting):
            return worker, False
        worker = self.workers[key] = Worker(name, crew, not (starting or crew.from_zero))
        worker.requests = crew.requests
        crew.keep(worker)
        self._has_elders |= worker.elder
        crew.present[worker.requests] += 1
        crew.unseen = max(0, crew.unseen - 1)
        self.tasks.greet(key, worker)
        return worker, True

    def take(self, envelope: Envelope) -> None:
        """Events that name a worker are taken by the methods below, once it has been met."""
        if isinstance(envelope.event, Explained):
            self.start = min(self.start, envelope.time)
        self.tasks.take(envelope.event, envelope.time, self.terms.policy)

    def resize(self, crew: Crew, event: ReplicaChange) -> None:
        self._has_elders |= crew.replicas is None and event.previous > 0
        for name in event.remove:
            worker, _ = self.meet(crew, name)
            worker.removed = True
            crew.let_go(worker)
        crew.from_zero |= event.previous == 0
        crew.replicas, crew.unseen = event.replicas, max(0, event.replicas - len(crew.staying))
        self.resized_at[event.tenant] = self.time

    def change(self, worker: Worker, event: WorkerChanged) -> None:
        crew, gone = worker.crew, event.state == "gone"
        if worker.node is not None:
            self.on_node[worker.node].pop(worker, None)
        if event.node is not None and not gone:
            self.on_node[event.node][worker] = None
            crew.nodes.add(event.node)
        was_staying = not worker.out
        crew.let_go(worker)
        crew.present -= Counter({worker.requests: not worker.gone})
        worker.node, worker.dedicated, worker.gone = event.node, event.dedicated, gone
        self._note_pod(worker, event)
        crew.present += Counter({worker.requests: not gone})
        if event.reason == "NodeLost":
            worker.lost, self.node_lost_at = True, self.time
        worker.lost |= event.reason == "StorageLimitExceeded"
        if gone or event.reason == "Terminating":
            worker.ending_since = min(worker.ending_since, self.time)
        if was_staying and not worker.ending:
            crew.keep(worker)

    def _note_pod(self, worker: Worker, event: WorkerChanged) -> None:
        crew, is_ready = worker.crew, event.state == "ready" and event.failure is None
        if event.requests is not None:
            worker.requests = tuple(sorted(exact(event.requests).items()))
            if event.state == "starting" or not crew.requests:
                crew.requests = worker.requests
        if event.state == "gone" and (worker.failure or not worker.has_run):
            crew.unfit_pod_went_at = self.time
        if worker.failure and worker.failure != event.failure:
            crew.health.note_end_of_failure(worker.name, self.time)
        if is_ready and not worker.ready:
            crew.health.note_ready()
        elif event.failure and event.failure != worker.failure:
            # One that has run may have crashed on a bad task. In an elastic grid, pending pods bring nodes.
            is_own_fault = worker.has_run and any(each.ready for each in crew.staying.values())
            awaits_node = event.node is None and self.terms.policy.grid_of[event.tenant].spec.elastic
            counts = event.state != "leaving" and not (is_own_fault or awaits_node)
            crew.health.note_failure(worker.name, event.failure, self.time, counts=counts)
        worker.ready, worker.failure = is_ready, event.failure
        worker.has_run |= is_ready

    def warn(self, worker: Worker, event: Notice) -> None:
        if worker.notice is None:
            worker.noticed_at = self.time
        worker.notice, worker.was_noticed = event if event.state == "served" else None, True
        if event.state == "withdrawn" and not worker.ending:
            worker.eviction = None
            worker.crew.keep(worker)

    def evict(self, worker: Worker, envelope: Envelope) -> None:
        worker.eviction = envelope
        worker.crew.let_go(worker)

    def hold(self, event: Hold) -> None:
        _, locked_at = self.holds.pop(key := key_of(event.tenant, event.task), (None, self.time))
        if event.state in ("draining", "granted"):
            self.holds[key] = event, locked_at if event.state == "granted" else self.time
