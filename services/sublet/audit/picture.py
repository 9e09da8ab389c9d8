"""What is so after the events until now. It judges nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from sublet.audit.crews import Crew, Worker
from sublet.audit.findings import Leeway
from sublet.audit.tasks import Tasks
from sublet.audit.terms import Terms
from sublet.contract.envelope import Envelope
from sublet.contract.events import Eviction, Explained, Hold, Notice, ReplicaChange, TaskPlaced, WorkerChanged
from sublet.contract.policy import Policy, key_of

Measure = Callable[[Crew], int]


def present(crew: Crew) -> int:
    return crew.present


def staying(crew: Crew) -> int:
    return len(crew.staying)


def granted(crew: Crew) -> int:
    """A worker counts from the replica change that adds it, even before its pod is admitted."""
    return len(crew.staying) + crew.unseen


def replicas(crew: Crew) -> int:
    return crew.replicas or 0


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
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        self.terms = Terms(policy)
        for pool in policy.pools:
            self.crews.setdefault(pool.key, Crew(pool)).pool = pool
        if self.time > -math.inf:
            self.terms.turn_to(self.time)
            # It has changed at some time before the next event, which is therefore when its terms begin.
            self.terms.until, self._in_flux_until = self.time, math.inf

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

    def crews_of(self, tenant: str) -> list[Crew]:
        return [self.crews[pool.key] for pool in self.terms.policy.pools_of[tenant]]

    def used(self, tenants: Iterable[str], measure: Measure) -> Counter[str]:
        amounts: Counter[str] = Counter()
        for tenant in tenants:
            for pool in self.terms.policy.pools_of[tenant]:
                if workers := measure(self.crews[pool.key]):
                    for name, need in self.terms.size[pool.key].items():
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
        worker = self.workers[key] = crew.staying[name] = Worker(name, crew, not (starting or crew.from_zero))
        self._has_elders |= worker.elder
        crew.present, crew.unseen = crew.present + 1, max(0, crew.unseen - 1)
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
            self.meet(crew, name)[0].removed = True
            crew.staying.pop(name, None)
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
        crew.present += worker.gone - gone
        worker.node, worker.dedicated, worker.gone = event.node, event.dedicated, gone
        if event.reason == "NodeLost":
            worker.lost, self.node_lost_at = True, self.time
        worker.lost |= event.reason == "StorageLimitExceeded"
        worker.ending |= gone or event.reason == "Terminating"
        if worker.ending:
            crew.staying.pop(worker.name, None)

    def warn(self, worker: Worker, event: Notice) -> None:
        worker.notice, worker.was_noticed = event if event.state == "served" else None, True
        worker.protected |= event.reason == "DisruptionBudget"
        if event.state == "withdrawn" and not worker.ending:
            worker.eviction, worker.crew.staying[worker.name] = None, worker

    def evict(self, worker: Worker, envelope: Envelope) -> None:
        worker.eviction = envelope
        worker.crew.staying.pop(worker.name, None)

    def hold(self, event: Hold) -> None:
        _, locked_at = self.holds.pop(key := key_of(event.tenant, event.task), (None, self.time))
        if event.state in ("draining", "granted"):
            self.holds[key] = event, locked_at if event.state == "granted" else self.time
