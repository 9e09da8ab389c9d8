"""Creates a Job for each seat to which the ledger has assigned a task, and deletes the Job afterwards."""

from sublet.api.policy import Pool, key_of
from sublet.controllers.framework.cache import Cache, CacheChanges, tolerations_for
from sublet.controllers.framework.cluster import CallResult, CreateJob, DeleteJob
from sublet.controllers.framework.controller import Now, OperatorWarning
from sublet.controllers.framework.keys import name_of, worker_key
from sublet.controllers.framework.messages.ledger import JobTask
from sublet.controllers.framework.messages.scaler import ActuationFailure, Seat
from sublet.controllers.framework.reconciler import KeyedReconciler
from sublet.controllers.workloads.jobs.names import job_name

POD_WITHIN_S = 60


class TaskJobs(KeyedReconciler):
    """The work queue and every table are keyed by seat."""

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self._filled: set[str] = set()
        self._abandoned: set[str] = set()
        self._created_at: dict[str, float] = {}
        self._to_delete: dict[str, DeleteJob] = {}

    def observe(self, changes: CacheChanges, now: Now) -> None:
        cache = self._cache
        for key in (*changes.worker_pods, *changes.departures):
            worker_pod = cache.worker_pods.get(key) or changes.worker_pods.get(key)
            if worker_pod is None or (pod := worker_pod.pod).job is None or pod.seat is None:
                continue
            self._queue[pod.seat] = None
            gone, departure = key not in cache.worker_pods, cache.departures.get(key)
            (self._filled.discard if gone else self._filled.add)(pod.seat)
            # The ledger has read the pod's outcome by the time that the scaler removes the worker.
            if gone or (pod.ended and departure and departure.stage.awaits_deletion):
                self._to_delete[pod.seat] = DeleteJob(pod.namespace, pod.job)
        for key in (*changes.seats, *changes.departures, *map(name_of, changes.job_tasks)):
            if (seat := cache.seats.get(key) or changes.seats.get(key)) and self._runs_jobs(seat.pool):
                self._queue[key] = None
        for key, before in changes.job_tasks.items():
            seat = cache.seats.get(name_of(key))
            if seat and before and key not in cache.job_tasks and name_of(key) not in self._filled:
                # The seat's task was cancelled, and a seat is never used for a second task.
                self._abandoned.add(name_of(key))

    def _after_result(self, key: str, result: CallResult, now: Now) -> None:
        if result.outcome == "failed":
            return
        if isinstance(result.call, CreateJob):
            self._created_at.setdefault(key, now.time)
        else:
            self._to_delete.pop(key, None)
            self._calls.forget(key)
            del self._queue[key]
            self._created_at.pop(key, None)
            if key in self._cache.seats and key not in self._filled:
                self._outputs.append(ActuationFailure(key, "empty"))

    def _next_call(self, key: str, now: Now) -> CreateJob | DeleteJob | None:
        if (call := self._to_delete.get(key) or self._for_seat(key, now)) is None:
            self._created_at.pop(key, None)
        return call

    def _runs_jobs(self, pool: str) -> bool:
        known = self._cache.policy.pool_keyed.get(pool)
        return known is not None and known.target_kind == "PodTemplate"

    def _for_seat(self, key: str, now: Now) -> CreateJob | DeleteJob | None:
        cache, seat = self._cache, self._cache.seats.get(key)
        abandoned = key in self._abandoned
        self._abandoned.discard(key)
        if seat is None or key in self._filled or not self._runs_jobs(seat.pool):
            return None
        pool = cache.policy.pool_keyed[seat.pool]
        namespace, name = pool.metadata.namespace, job_name(pool, key)
        if late := self._created_at.get(key, now.time) + POD_WITHIN_S < now.time:
            message = f"Job {key_of(namespace, name)} has had no pod for {POD_WITHIN_S} s: see its events."
            self._outputs.append(OperatorWarning("JobHasNoPod", message))
        if late or abandoned or key in cache.departures:
            return self._to_delete.setdefault(key, DeleteJob(namespace, name))
        job_task = cache.job_tasks.get(worker_key(seat.pool, key))
        return self._creation(pool, key, seat, job_task) if job_task else None

    def _creation(self, pool: Pool, key: str, seat: Seat, job_task: JobTask) -> CreateJob:
        environment = {
            "SUBLET_TASK": job_task.task,
            "SUBLET_TENANT": pool.spec.tenant,
            "SUBLET_POOL": pool.name,
            "SUBLET_ATTEMPT": str(job_task.attempt),
            "SUBLET_PAYLOAD": job_task.payload,
            **({"TRACEPARENT": job_task.traceparent} if job_task.traceparent else {}),
        }
        if job_task.hosts:
            environment |= {"SUBLET_INDEX": str(job_task.index), "SUBLET_HOSTS": ",".join(job_task.hosts)}
        return CreateJob(
            namespace=pool.metadata.namespace,
            name=job_name(pool, key),
            template=name_of(pool.target),
            seat=key,
            node=seat.pinned_to,
            node_selector=self._cache.selector_of(seat),
            tolerations=tolerations_for(key, seat),
            nowhere_else=self._cache.pins(key, seat),
            traceparent=job_task.traceparent,
            environment=tuple(environment.items()),
        )
