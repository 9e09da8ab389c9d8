"""Makes a Job for each seat that the ledger has given a task, and deletes the Job when that is over."""

from sublet.api.policy import Pool, key_of
from sublet.controllers.framework.cache import Cache, CacheChanges, tolerations_for
from sublet.controllers.framework.call_tracker import CallTracker
from sublet.controllers.framework.cluster import CallResult, CreateJob, DeleteJob
from sublet.controllers.framework.controller import Now, OperatorWarning, Output
from sublet.controllers.framework.keys import name_of, worker_key
from sublet.controllers.framework.messages.ledger import JobTask
from sublet.controllers.framework.messages.scaler import ActuationFailure, Seat
from sublet.controllers.workloads.jobs.names import job_name

POD_WITHIN_S = 60


class TaskJobs:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._seats: dict[str, None] = {}
        self._filled: set[str] = set()
        self._abandoned: set[str] = set()
        self._made_at: dict[str, float] = {}
        self._to_delete: dict[str, DeleteJob] = {}
        """By seat."""
        self._outputs: list[Output] = []

    def makes(self, pool: str) -> bool:
        known = self._cache.policy.pool_keyed.get(pool)
        return known is not None and known.spec.template_ref is not None

    def next_due(self) -> float | None:
        return self._calls.next_due()

    def note(self, changes: CacheChanges) -> None:
        cache = self._cache
        for key in (*changes.worker_pods, *changes.departures):
            worker_pod = cache.worker_pods.get(key) or changes.worker_pods.get(key)
            if worker_pod is None or (pod := worker_pod.pod).job is None or pod.seat is None:
                continue
            self._seats[pod.seat] = None
            gone, departure = key not in cache.worker_pods, cache.departures.get(key)
            (self._filled.discard if gone else self._filled.add)(pod.seat)
            # The ledger has its outcome by the time that the scaler removes it.
            if gone or (pod.ended and departure and departure.stage.awaits_deletion):
                self._to_delete[pod.seat] = DeleteJob(pod.namespace, pod.job)
        for key in (*changes.seats, *changes.departures, *map(name_of, changes.job_tasks)):
            if (seat := cache.seats.get(key) or changes.seats.get(key)) and self.makes(seat.pool):
                self._seats[key] = None
        for key, before in changes.job_tasks.items():
            seat = cache.seats.get(name_of(key))
            if seat and before and key not in cache.job_tasks and name_of(key) not in self._filled:
                # Its task was cancelled, and a seat is never used for a second one.
                self._abandoned.add(name_of(key))

    def answered(self, answer: CallResult, now: Now) -> None:
        key = self._calls.answered(answer, now.time)
        self._seats[key] = None
        if answer.outcome == "failed":
            return
        if isinstance(answer.call, CreateJob):
            self._made_at.setdefault(key, now.time)
        else:
            self._to_delete.pop(key, None)
            self._calls.settle(key)
            del self._seats[key]
            self._made_at.pop(key, None)
            if key in self._cache.seats and key not in self._filled:
                self._outputs.append(ActuationFailure(key, "empty"))

    def attend(self, now: Now) -> list[Output]:
        if not (self._seats or self._outputs) and self._calls.is_idle:
            return []
        keys, self._seats = [*self._seats, *self._calls.due(now.watermark)], {}
        for key in dict.fromkeys(keys):
            if (call := self._to_delete.get(key) or self._for_seat(key, now)) is None:
                self._calls.settle(key)
                self._made_at.pop(key, None)
            elif self._calls.begin(key, call):
                self._outputs.append(call)
        outputs, self._outputs = self._outputs, []
        return outputs

    def _for_seat(self, key: str, now: Now) -> CreateJob | DeleteJob | None:
        cache, seat = self._cache, self._cache.seats.get(key)
        abandoned = key in self._abandoned
        self._abandoned.discard(key)
        if seat is None or key in self._filled or not self.makes(seat.pool):
            return None
        pool = cache.policy.pool_keyed[seat.pool]
        namespace, name = pool.metadata.namespace, job_name(pool, key)
        if late := self._made_at.get(key, now.time) + POD_WITHIN_S < now.time:
            message = f"Job {key_of(namespace, name)} has had no pod for {POD_WITHIN_S} s: see its events."
            self._outputs.append(OperatorWarning("JobHasNoPod", message))
        if late or abandoned or key in cache.departures:
            return self._to_delete.setdefault(key, DeleteJob(namespace, name))
        assignment = cache.job_tasks.get(worker_key(seat.pool, key))
        return self._creation(pool, key, seat, assignment) if assignment else None

    def _creation(self, pool: Pool, key: str, seat: Seat, assignment: JobTask) -> CreateJob:
        environment = {
            "SUBLET_TASK": assignment.task,
            "SUBLET_TENANT": pool.spec.tenant,
            "SUBLET_POOL": pool.name,
            "SUBLET_ATTEMPT": str(assignment.attempt),
            "SUBLET_PAYLOAD": assignment.payload,
            **({"TRACEPARENT": assignment.traceparent} if assignment.traceparent else {}),
        }
        if assignment.hosts:
            environment |= {"SUBLET_INDEX": str(assignment.index), "SUBLET_HOSTS": ",".join(assignment.hosts)}
        return CreateJob(
            namespace=pool.metadata.namespace,
            name=job_name(pool, key),
            template=name_of(pool.target),
            seat=key,
            node=seat.pinned_to,
            node_selector=self._cache.selector_of(seat),
            tolerations=tolerations_for(key, seat),
            nowhere_else=self._cache.pins(key, seat),
            traceparent=assignment.traceparent,
            environment=tuple(environment.items()),
        )
