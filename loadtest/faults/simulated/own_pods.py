"""The tenants' own Jobs in a seeded run: what a seed draws of them, and a Job controller that polls."""

from collections import Counter
from collections.abc import Iterable, Iterator
from random import Random

from loadtest.faults.simulated.api_server import ApiServer
from loadtest.faults.simulated.scenario import FAULT_WINDOW_S, Scenario, jobs_pool
from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.envelope import OBSERVER_SOURCE, Envelope
from sublet.api.events import Placement, PodTerms, TaskEvent, TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import Pod
from sublet.simulation.actors.own_pods import SimulatedJobs


def draw_jobs(random: Random, scenario: Scenario) -> tuple[WorkloadTask, ...]:
    """The first tenant's Jobs come early and last long, so that they borrow. Later ones may reclaim."""
    tenants = list(scenario.reserved)
    starts = [(tenants[0], 0.0, random.uniform(30, 120)) for _ in range(random.choice((0, 2, 4)))]
    starts += [
        (random.choice(tenants), random.uniform(8, FAULT_WINDOW_S), random.uniform(1, 90))
        for _ in range(random.randint(3, 8))
    ]
    jobs = []
    for number, (tenant, at_s, duration_s) in enumerate(sorted(starts, key=lambda each: each[1])):
        count = random.choice((1, 1, 1, 1, 2, 3))
        event = TaskSubmitted(
            task=f"job{number}",
            tenant=tenant,
            pool=jobs_pool(tenant),
            priority=random.choice((0, 0, 0, 1)),
            requests={"cpu": random.choice((1, 1, 2)) if count == 1 else 1},
            placement=Placement(count=count) if count > 1 else None,
            own_pod=PodTerms(preemptible=random.random() < 0.8),
        )
        jobs.append(WorkloadTask(at_s, duration_s, None, event))
    return tuple(jobs)


def tenant_of(pod: Pod) -> str | None:
    """The tenant of a worker or of an own pod."""
    return pod.deployment or (pod.profile.labels.get("app") if pod.profile else None)


class JobController:
    def __init__(self, policy: Policy, workload: Workload, plane: ApiServer) -> None:
        self._plane = plane
        self._jobs = SimulatedJobs(policy, workload, plane.simulated)
        self.running = set[str]()
        """The names of the pods that have been seen to run."""

    @property
    def is_done(self) -> bool:
        return not self._jobs.open and self._jobs.next_time() is None

    def pods(self) -> list[Pod]:
        return [pod for pod in self._plane.simulated.pods.values() if tenant_of(pod) and not pod.deployment]

    def work(self) -> None:
        if self.is_done:
            return
        with self._plane.changing() as now:
            self._jobs.advance(now)
            for job in list(self._jobs.open):
                self._jobs.reconcile(job, now)
        self.running.update(pod.name for pod in self.pods() if pod.ready)

    def delete_hopeless(self, reserved: dict[str, int]) -> None:
        """Delete the Jobs that are not preemptible, and that their tenants' reservations cannot cover."""
        with self._plane.changing() as now:
            for job in list(self._jobs.open):
                event = job.row.event
                is_too_large = job.size * event.requests["cpu"] > reserved[event.tenant]
                if is_too_large and event.own_pod and not event.own_pod.preemptible:
                    self._jobs.delete(job, now)


def wrong_task_events(history: Iterable[Envelope]) -> Iterator[str]:
    """Once all pods have gone, each with events must have one submission, one end, and no second start."""
    events = {each.id: each.event for each in history if each.source == OBSERVER_SOURCE}
    counts: dict[str, Counter[str]] = {}
    for event in (each for each in events.values() if isinstance(each, TaskEvent)):
        is_step = isinstance(event, TaskSubmitted | TaskStarted)
        is_eviction = isinstance(event, TaskFinished) and event.outcome == "evicted"
        counts.setdefault(event.task, Counter())[
            event.name if is_step else "eviction" if is_eviction else "end"
        ] += 1
    for task, kinds in counts.items():
        if max(kinds.values()) > 1 or not (kinds[TaskSubmitted.name] and kinds["end"]):
            yield f"The pod {task} has the events {dict(kinds)}."
