"""Which workers of Sublet's own queue may be given a task.

The scaler's choice of a worker counts here from the moment that it is read, and the actuator removes that
worker only once it is reported retired. So a worker cannot take a task between being chosen and going.
"""

from collections import Counter

from sublet.api.policy import key_of
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.departures import Departure, stage_of
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.attempts import End
from sublet.controllers.ledger.clerk import Clerk


class Crew:
    def __init__(self, store: Store, clerk: Clerk, shard: Shard) -> None:
        self._clerk, self._shard = clerk, shard
        # Stored, because the ledger does not wait for the scaler when it starts.
        self.departures = store.table("departures", Departure)
        self._notices = Counter(
            tenant_of(key) for key, row in self.departures.items() if row.stage.is_noticed
        )

    def follow(self, changes: CacheChanges, *, everything: bool) -> list[str]:
        """Return the workers whose standing has changed."""
        cache, changed = self._clerk.cache, []
        for key in dict.fromkeys([*changes.departures, *(self.departures if everything else ())]):
            tenant, old, new = tenant_of(key), self.departures.get(key), cache.departures.get(key)
            if old == new or not (
                old or (cache.policy.uses_sublets_queue(tenant) and self._shard.has(tenant))
            ):
                continue
            self._notices[tenant] += stage_of(new).is_noticed - stage_of(old).is_noticed
            if new is None:
                del self.departures[key]
            else:
                self.departures[key] = new
            self._clerk.book.changed_workers[key] = None
            changed.append(key)
        return changed

    def is_contested(self, worker: str) -> bool:
        return self._notices[tenant_of(worker)] > 0

    def takes_tasks(self, worker: str) -> bool:
        worker_pod = self._clerk.cache.worker_pods.get(worker)
        return (
            worker_pod is not None
            and worker_pod.is_worker
            and not (
                worker in self.departures or worker_pod.pod.draining or worker_pod.pod.killed_at is not None
            )
        )

    def is_being_ended(self, worker: str) -> bool:
        worker_pod, departure = self._clerk.cache.worker_pods.get(worker), self.departures.get(worker)
        evicted = stage_of(departure).is_evicted
        return evicted or worker_pod is None or worker_pod.lost or worker_pod.pod.killed_at is not None

    def is_taken_away(self, worker: str) -> bool:
        """Whatever goes wrong on such a worker is not its task's fault."""
        worker_pod = self._clerk.cache.worker_pods.get(worker)
        return self.is_being_ended(worker) and not (worker_pod and worker_pod.pod.passed_storage_limit)

    def excused(self, key: str, end: End) -> End:
        workers = (key_of(tenant_of(key), name) for name in self._clerk.book.tasks[key].workers)
        if end.outcome == "failed" and any(map(self.is_taken_away, workers)):
            return End("evicted", "Evicted", "Its worker was taken away.")
        return end

    def is_retired(self, worker: str) -> bool:
        departure = self.departures.get(worker)
        chosen = stage_of(departure).is_removed
        return (chosen and worker not in self._clerk.book.running) or self.is_being_ended(worker)

    def deadline(self, worker: str) -> float | None:
        """The preemptor counts the grace from a moment later, so the true deadline is never earlier."""
        departure, worker_pod = self.departures.get(worker), self._clerk.cache.worker_pods.get(worker)
        if departure is not None and departure.claim is not None:
            return round(departure.claim.since + departure.claim.grace_s, 3)
        return worker_pod.pod.killed_at if worker_pod else None
