"""Plays Kubernetes' Job controller for the rows of Pools with a selector. Each row is a Job of gated pods.

A row runs while all of its pods do. If it loses one, it makes another and starts again from the beginning.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count

from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.envelope import Envelope
from sublet.api.events import AnyTaskEvent, Outcome, PodTerms, TaskEnded, TaskStarted, WorkerChanged
from sublet.api.policy import Policy, Pool, key_of
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.controller import earliest
from sublet.controllers.framework.timers import Timers
from sublet.simulation.actors.tasks import finished, outcome_in, started
from sublet.simulation.own_pods import pod_for


@dataclass(eq=False, slots=True)
class SimulatedJob:
    row: WorkloadTask
    pool: Pool
    template: Pod
    pods: list[str] = field(default_factory=list)
    """By `namespace/name`."""
    attempt: int = 0
    is_running: bool = False

    @property
    def size(self) -> int:
        return placement.count if (placement := self.row.event.placement) else 1


class SimulatedJobs:
    def __init__(
        self,
        policy: Policy,
        workload: Workload,
        cluster: SimulatedCluster,
        report: Callable[[AnyTaskEvent], None] = lambda event: None,
        taints: Iterable[str] = (),
    ) -> None:
        """Sublet's events are about pods. `report` gets events about whole rows, which Sublet never sees."""
        self._policy = policy
        self._start = workload.start
        self._cluster = cluster
        self._report = report
        self._taints = tuple(taints)
        self._to_submit = deque(workload.tasks)
        self._numbers = count(1)
        self._job_of: dict[str, SimulatedJob] = {}
        """By the number at the end of a pod's name."""
        self._changed: dict[SimulatedJob, None] = {}
        self._finishes = Timers[SimulatedJob](fifo=True)
        self.open: dict[SimulatedJob, None] = {}

    def next_time(self) -> float | None:
        submit = self._start + self._to_submit[0].submit if self._to_submit else None
        return earliest([self._finishes.next_due(), submit])

    def advance(self, time: float) -> None:
        for job in self._finishes.pop_due(time):
            if all(map(self._runs, job.pods)):
                self._stop(job, outcome := outcome_in(job.pool, job.row))
                del self.open[job]
                for key in job.pods:
                    self._forget(key)
                    self._cluster.end(key, outcome, time)
        while self._to_submit and self._start + self._to_submit[0].submit <= time:
            self.submit(self._to_submit.popleft(), time)

    def submit(self, row: WorkloadTask, time: float) -> None:
        self._report(event := row.event)
        if (size := event.placement.count if event.placement else 1) > 1:
            gang = {"gang": f"gang-{next(self._numbers)}", "gang_size": size}
            event = event.model_copy(
                update={"own_pod": (event.own_pod or PodTerms()).model_copy(update=gang)}
            )
        pool = self._policy.pool_keyed[key_of(event.tenant, str(event.pool))]
        self.open[job := SimulatedJob(row, pool, pod_for(event, pool, self._taints))] = None
        self._replenish(job, time)

    def delete(self, job: SimulatedJob, time: float) -> None:
        del self.open[job]
        self._finishes.cancel(job)
        for key in job.pods:
            self._forget(key)
            if key in self._cluster.pods:
                self._cluster.delete(key, time)

    def dispatch(self, time: float) -> bool:
        changed, self._changed = self._changed, {}
        return sum(self.reconcile(job, time) for job in changed if job in self.open) > 0

    def on_event(self, envelope: Envelope) -> None:
        match envelope.event:
            case TaskStarted(task=name) | TaskEnded(task=name) | WorkerChanged(worker=name, state="leaving"):
                if job := self._job_of.get(_number_in(name)):
                    self._changed[job] = None

    def reconcile(self, job: SimulatedJob, time: float) -> bool:
        """Follow the job's pods, and return whether any had to be made again."""
        pods = self._cluster.pods
        lost = [key for key in job.pods if key not in pods or pods[key].killed_at is not None]
        if lost and job.is_running:
            self._stop(job, "evicted")
        for key in lost:
            job.pods.remove(key)
            self._forget(key)
        self._replenish(job, time)
        if not job.is_running and all(map(self._runs, job.pods)):
            job.is_running = True
            job.attempt += 1
            self._finishes.set(job, time + job.row.duration)
            for key in job.pods:
                self._report(started(job.row.event, pods[key].name, job.attempt))
        return bool(lost)

    def _runs(self, key: str) -> bool:
        return (pod := self._cluster.pods.get(key)) is not None and pod.ready and pod.killed_at is None

    def _replenish(self, job: SimulatedJob, time: float) -> None:
        while len(job.pods) < job.size:
            number = str(next(self._numbers))
            name = f"{job.row.event.task[:150].replace('/', '-').replace('.', '-')}-{number}"
            self._job_of[number] = job
            job.pods.append(key_of(job.template.namespace, name))
            self._cluster.put_pod(job.template.changed(name=name, uid=f"own-{number}", created_at=time), time)

    def _forget(self, key: str) -> None:
        del self._job_of[key.rpartition("-")[2]]

    def _stop(self, job: SimulatedJob, outcome: Outcome) -> None:
        job.is_running = False
        self._finishes.cancel(job)
        for key in job.pods:
            self._report(finished(job.row.event, key.partition("/")[2], job.attempt, outcome, None))


def _number_in(worker: str) -> str:
    """A worker's name may have its pod's namespace after a dot."""
    return worker.partition(".")[0].rpartition("-")[2]
