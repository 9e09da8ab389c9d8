"""The actuator's core: the plan and the pods in, calls to the cluster out.

It stores only which nodes it has locked and which Deployments it has taken over.
All else that it has done is on the pods, or still in the plan.
"""

from collections.abc import Sequence

from sublet.controllers.actuator.event_recorder import kubernetes_events
from sublet.controllers.actuator.nodes.placeholders import PlaceholderDeployments, StrandedPlaceholders
from sublet.controllers.actuator.nodes.taints import FullNodes, Locks
from sublet.controllers.actuator.pods.departures import DepartureReconciler
from sublet.controllers.actuator.pods.failed_pods import FailedPods
from sublet.controllers.actuator.pods.moves import Moves
from sublet.controllers.actuator.pods.node_protection import NodeProtection
from sublet.controllers.actuator.statuses import Statuses
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import (
    Admit,
    CallResult,
    CreateJob,
    DeleteJob,
    Deployment,
    DropOutdated,
    Evict,
    InstallGate,
    KeepPlaceholders,
    Lock,
    MarkDraining,
    ProtectNode,
    RetryPods,
    Scale,
    TaintFull,
    WriteStatus,
)
from sublet.controllers.framework.controller import (
    STALE_AFTER_S,
    Input,
    Now,
    OperatorWarning,
    Output,
    Shard,
    earliest,
)
from sublet.controllers.framework.store import Store
from sublet.controllers.workloads.deployments.conflicts import ConflictDetector
from sublet.controllers.workloads.deployments.ownership import Ownership
from sublet.controllers.workloads.deployments.replicas import ReplicaReconciler
from sublet.controllers.workloads.jobs.probes import Probes
from sublet.controllers.workloads.jobs.task_jobs import TaskJobs


class Actuator:
    def __init__(self, store: Store, shard: Shard) -> None:
        cache = self._cache = Cache()
        self._ownership = Ownership(cache, store)
        self._statuses, self._probes = Statuses(cache, self._ownership), Probes(cache)
        self._deployments = ReplicaReconciler(cache, self._ownership, ConflictDetector(self._statuses))
        self._departures, self._moves = DepartureReconciler(cache), Moves(cache)
        self._jobs, self._anchors = TaskJobs(cache), NodeProtection(cache)
        self._failed_pods = FailedPods(cache)
        self._locks = Locks(cache, store)
        self._placeholders = PlaceholderDeployments(cache)
        self._full_nodes = FullNodes(cache)
        self._stranded = StrandedPlaceholders(cache)
        self._begun = False
        self._failing: set[str] = set()
        self.decided_at = 0.0
        """The watermark of the latest step in which its input was fresh enough to act on."""

    def unrecorded(self) -> list[tuple[Deployment, int]]:
        """The counts of workers that the failsafe has yet to write on Deployments."""
        return self._deployments.unrecorded()

    def pools_without_webhook(self) -> int:
        return sum(map(self._ownership.lacks_webhook, self._cache.targets))

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        changes = self._cache.read(inputs)
        self._cache.events_hidden = now.events_hidden
        self._ownership.note(inputs, changes, now)
        self._probes.note(changes)
        self._deployments.note(changes, now)
        self._departures.note(changes)
        self._moves.note(changes)
        self._jobs.note(changes)
        self._failed_pods.note(changes)
        self._locks.note(changes)
        self._placeholders.note(changes)
        self._full_nodes.note(changes)
        self._stranded.note(changes)
        self._anchors.note(changes, now)
        self._statuses.note(changes)
        # What the first report holds is not news.
        outputs: list[Output] = [*kubernetes_events(changes, self._cache)] if self._begun else []
        self._begun = True
        for each in inputs:
            if isinstance(each, CallResult):
                if self._moves.awaits(each.call):
                    outputs += self._moves.answered(each, now)
                elif self._probes.awaits(each.call):
                    self._probes.answered(each, now)
                elif self._ownership.awaits(each.call):
                    if pool := self._ownership.answered(each, now):
                        self._deployments.look_again(pool)
                else:
                    self._pass_on(each, now)
                outputs += self._first_failure(each)
        if not now.stale:
            if now.watermark - self.decided_at > STALE_AFTER_S:
                self._statuses.resume(now)
            self.decided_at = now.watermark
            parts = (
                self._ownership,
                self._locks,
                self._full_nodes,
                self._stranded,
                self._deployments,
                self._departures,
                self._moves,
                self._probes,
                self._jobs,
                self._placeholders,
                self._anchors,
                self._failed_pods,
                self._statuses,
            )
            for part in parts:
                outputs += part.attend(now)
        return outputs

    def next_deadline(self) -> float | None:
        times = (
            self._ownership.next_due(),
            self._deployments.next_due(),
            self._departures.next_due(),
            self._moves.next_due(),
            self._jobs.next_due(),
            self._probes.next_due(),
            self._locks.next_due(),
            self._placeholders.next_due(),
            self._full_nodes.next_due(),
            self._stranded.next_due(),
            self._failed_pods.next_due(),
            self._anchors.due,
            self._statuses.due,
        )
        return earliest(times)

    def _pass_on(self, answer: CallResult, now: Now) -> None:
        match answer.call:
            case Scale() | InstallGate() | DropOutdated() | RetryPods() | Admit():
                self._deployments.answered(answer, now)
            case Evict() if self._stranded.awaits(answer.call):
                self._stranded.answered(answer, now)
            case Evict() if self._failed_pods.awaits(answer.call):
                self._failed_pods.answered(answer, now)
            case MarkDraining() | Evict():
                self._departures.answered(answer, now)
            case CreateJob() | DeleteJob():
                self._jobs.answered(answer, now)
            case Lock():
                self._locks.answered(answer, now)
            case TaintFull():
                self._full_nodes.answered(answer, now)
            case KeepPlaceholders():
                self._placeholders.answered(answer, now)
            case ProtectNode():
                self._anchors.answered(answer, now)
            case WriteStatus():
                self._statuses.answered(answer)

    def _first_failure(self, answer: CallResult) -> list[OperatorWarning]:
        what = f"{type(answer.call).__name__} in {answer.call.namespace or 'the cluster'}"
        if answer.outcome != "failed":
            self._failing.discard(what)
        elif what not in self._failing:
            self._failing.add(what)
            return [OperatorWarning("CallFailed", f"{what} failed for {answer.call.name}: {answer.detail}")]
        return []
