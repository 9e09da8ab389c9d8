"""Runs one world on the simulated cluster, with the auditor listening, and counts what it exercised."""

import math
import traceback
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from loadtest.sharing.own_pods import with_own_pods
from loadtest.sharing.worlds import START, STEADY_FROM_S, Edit, SharedWorld, draw_world
from loadtest.stack.rigs.stores import SavedRows
from sublet.adapters.files.workload import WorkloadTask
from sublet.api import events
from sublet.api.envelope import Envelope
from sublet.api.policy import key_of
from sublet.api.policy.conflicts import conflicts_in
from sublet.api.policy.flavors import flavor_of
from sublet.controllers.framework.controller import Resync, Shard, earliest
from sublet.controllers.scaler.service import Scaler
from sublet.history.audit import Auditor, Breach
from sublet.simulation.actors.external_queue import SimulatedApplications
from sublet.simulation.actors.own_pods import SimulatedJobs
from sublet.simulation.actors.placed_tasks import PlacedTasks
from sublet.simulation.cluster_setup import build_engine
from sublet.simulation.engine import SMALL_WORLD_STEPS, Actor, LivelockError

_HOUR_S = 3600
_MOST_EVENTS = 20_000
"""Far more than any of these small worlds needs, so that a loop that takes little time ends the run."""


class SharingError(Exception):
    """The kind of a failure, and its description."""


@dataclass
class SharingResult:
    seed: int
    kind: str | None = None
    """The rule that was broken, or `crash`, `cluster` or `loop`."""
    failure: str = ""
    exercised: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        return f"Seed {self.seed} fails ({self.kind}). {self.failure}"


def world_of(seed: int, *, own_pods: bool) -> SharedWorld:
    return with_own_pods(draw_world(seed)) if own_pods else draw_world(seed)


def try_world(
    seed: int, scaler: type[Scaler] = Scaler, log: list[str] | None = None, *, own_pods: bool = False
) -> SharingResult:
    """Run and judge one seed. Its timeline is appended to `log`."""
    run = _SharingRun(world_of(seed, own_pods=own_pods), scaler, log)
    result = SharingResult(seed, exercised=run.exercised)
    try:
        run.play()
    except SharingError as error:
        result.kind, result.failure = error.args
    except LivelockError as error:
        result.kind, result.failure = "loop", str(error)
    except Exception:
        result.kind = "crash"
        result.failure = traceback.format_exc(limit=-3)
    return result


class _SteadyApplications(SimulatedApplications):
    """Replaces each task of the steady phase in the instant in which it finishes."""

    def __init__(self, world: SharedWorld, publish: Callable[[events.AnyTaskEvent], None]) -> None:
        super().__init__(world.policy, world.workload, publish, world.seed)
        self._tick_s = world.tick_s

    def next_time(self) -> float | None:
        """Tasks end only on a tick, or when something else happens. Steady tasks have longer ticks."""
        if (due := super().next_time()) is None:
            return None
        tick_s = self._tick_s * (4 if due - START > _HOUR_S else 1)
        return START + math.ceil((due - START) / tick_s) * tick_s

    def follow_up(self, task: WorkloadTask, time: float) -> WorkloadTask:
        self._to_submit.appendleft(successor := _successor(task, time))
        return successor


def _successor(task: WorkloadTask, time: float) -> WorkloadTask:
    name, _, generation = task.event.task.partition(".")
    event = task.event.model_copy(update={"task": f"{name}.{int(generation or 0) + 1}"})
    return replace(task, submit=time - START, event=event)


class _SharingRun(Actor):
    def __init__(self, world: SharedWorld, scaler: type[Scaler], log: list[str] | None) -> None:
        self.exercised = Counter[str]()
        self._world = world
        self._scaler = scaler
        self._log = log
        self._engine = engine = build_engine(world.policy, world.nodes, world.pod_start_s, START)
        engine.step_limit = SMALL_WORLD_STEPS
        jobs = [task for task in world.workload.tasks if task.event.own_pod]
        self._jobs = SimulatedJobs(
            world.policy, replace(world.workload, tasks=jobs), engine.cluster, self._on_job
        )
        self._steady_jobs = {job.event.task: job for job in jobs if job.submit >= STEADY_FROM_S}
        self._ended_jobs: list[WorkloadTask] = []
        tasks = [task for task in world.workload.tasks if not task.event.own_pod]
        world = replace(world, workload=replace(world.workload, tasks=tasks))
        self._gangs = {task.event.task: task.event for task in tasks if task.event.placement}
        """The gangs and holds that are not running and have not ended."""
        self._steady = {task.event.task: task for task in tasks if task.submit >= STEADY_FROM_S}
        engine.leave_out(["balancer", "warmer", *([] if self._gangs else ["reserver"])])
        self._saved = SavedRows()
        engine.controllers["scaler"] = scaler(self._saved.reopen(), Shard())
        self._applications = _SteadyApplications(world, engine.publish)
        self._placed = PlacedTasks(world.policy, world.workload, engine)
        self._auditor = Auditor(world.policy)
        for name, node in engine.cluster.nodes.items():
            self._auditor.describe_node(name, {r: n / 1000 for r, n in node.allocatable.items()}, node.labels)
        engine.listeners += [
            self._on_event,
            self._applications.on_event,
            self._placed.on_event,
            self._jobs.on_event,
        ]
        actions: list[tuple[float, Callable[[], None]]] = [
            *((edit.at_s, partial(self._edit, edit)) for edit in world.edits),
            *((at_s, self._restart) for at_s in world.restarts_s),
            *([(STEADY_FROM_S, self._cancel_gangs)] if world.cancels_gangs else []),
        ]
        self._actions = deque(sorted(actions, key=lambda action: action[0]))

    def play(self) -> None:
        world = self._world
        for policy in (world.policy, *(edit.policy for edit in world.edits)):
            if conflict := next(conflicts_in(policy), None):
                raise SharingError("policy", f"{conflict.culprit.name} is refused: {conflict.message}")
        self.exercised["worlds with departments"] += bool(world.policy.children_of)
        self.exercised["worlds with flavors"] += bool(world.policy.flavored_resources(world.policy.grids[0]))
        self.exercised["dated windows"] += bool(world.policy.tenants[0].spec.schedule)
        self._engine.run(self, START + world.end_s)
        # The auditor learns of the time only from events, so one more has it judge the last quiet hours.
        self._engine.time = START + world.end_s
        self._engine.record("simulation", events.NodeMetric(node="clock"))
        self._judge(self._auditor.finish())
        if not self._auditor.model.is_complete:
            raise SharingError("cluster", "The auditor has taken the run for part of a longer one.")

    def next_time(self) -> float | None:
        action = START + self._actions[0][0] if self._actions else None
        return earliest(
            [self._applications.next_time(), self._placed.next_time(), self._jobs.next_time(), action]
        )

    def advance(self, time: float) -> None:
        while self._actions and START + self._actions[0][0] <= time:
            self._actions.popleft()[1]()
        self._applications.advance(time)
        self._placed.advance(time)
        self._jobs.advance(time)
        while self._ended_jobs:
            successor = _successor(self._ended_jobs.pop(0), time)
            self._steady_jobs[successor.event.task] = successor
            self._jobs.submit(successor, time)

    def dispatch(self, time: float) -> bool:
        return self._applications.dispatch(time) | self._jobs.dispatch(time)

    def _on_job(self, event: events.AnyTaskEvent) -> None:
        if isinstance(event, events.TaskFinished):
            self.exercised[f"own pods {event.outcome}"] += 1
            if event.outcome == "succeeded" and event.task in self._steady_jobs:
                self._ended_jobs.append(self._steady_jobs.pop(event.task))

    def _edit(self, edit: Edit) -> None:
        self._note(f"edits: {edit.kind}")
        self._auditor.set_policy(edit.policy)
        self._engine.inboxes["observer"].append(edit.policy)

    def _restart(self) -> None:
        self._note("restarts of the scaler")
        self._saved.save()
        self._engine.controllers["scaler"] = self._scaler(self._saved.reopen(), Shard())
        for inbox in self._engine.inboxes.values():
            inbox.append(Resync())

    def _cancel_gangs(self) -> None:
        for job in [job for job in self._jobs.open if job.size > 1 and not job.is_running]:
            self._jobs.delete(job, self._engine.time)
        for gang in list(self._gangs.values()):
            self._engine.publish(events.TaskFinished(task=gang.task, tenant=gang.tenant, outcome="cancelled"))

    def _note(self, what: str) -> None:
        self.exercised[what] += 1
        if self._log is not None:
            self._log.append(f"{self._engine.time - START:8.1f}  {what}")

    def _on_event(self, envelope: Envelope) -> None:
        event = envelope.event
        if self._log is not None:
            fields = event.model_dump(
                mode="json", exclude_defaults=True, exclude={"namespace", "uid", "message"}
            )
            described = " ".join(f"{name}={value}" for name, value in fields.items())
            self._log.append(f"{envelope.time - START:8.1f}  {event.name} {described}")
        self.exercised["events"] += 1
        if self.exercised["events"] > _MOST_EVENTS:
            raise SharingError("loop", f"At {envelope.time - START:g} s, there are still more events.")
        self._judge(self._auditor.observe(envelope))
        match event:
            case events.TaskFinished(outcome="succeeded") if event.task in self._steady:
                successor = self._applications.follow_up(self._steady.pop(event.task), envelope.time)
                self._steady[successor.event.task] = successor
            case events.TaskPlaced():
                self._gangs.pop(event.task, None)
                self.exercised["gangs placed"] += len(event.workers) > 1
            case events.TaskEnded():
                self._gangs.pop(event.task, None)
            case events.HoldChanged(state="granted"):
                self.exercised["holds granted"] += 1
            case events.Notice(state="served", reason="Reclaim"):
                self.exercised[f"notices for a {'department' if event.department else 'team'}"] += 1
            case events.Eviction():
                level = "department" if event.department else "team"
                self.exercised[f"evictions for a {level if event.reason == 'Reclaim' else 'hold'}"] += 1
                self._check_claimant_pod(event)
            case events.WorkerChanged() if event.state != "gone":
                self._check_node(event)

    def _judge(self, breach: Breach | None) -> None:
        if breach:
            raise SharingError(breach.rule.value, f"At {breach.envelope.time - START:g} s: {breach.message}")

    def _check_claimant_pod(self, event: events.Eviction) -> None:
        if event.reason == "Reclaim" and f"default/{event.claimant_pod}" not in self._engine.cluster.pods:
            raise SharingError("cluster", f"{event.worker} is evicted for a pod that does not exist.")

    def _check_node(self, event: events.WorkerChanged) -> None:
        """Check the worker's real node, since the auditor has to believe the flavor in the event."""
        policy = self._world.policy
        if event.node is None:
            raise SharingError("cluster", f"{event.worker} was admitted, and fits on no node.")
        flavor = flavor_of(self._engine.cluster.nodes[event.node].labels, policy.grids[0].spec.flavors)
        allowed = policy.pool_keyed[key_of(event.tenant, event.pool)].spec.flavors
        if event.flavor != flavor or (allowed and flavor not in allowed):
            said = f"Its event says {event.flavor}, and its pool allows {allowed or 'any'}."
            raise SharingError("cluster", f"{event.worker} runs on the flavor {flavor}. {said}")
