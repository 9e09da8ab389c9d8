"""The observer's controller, which turns the policy and cluster deltas into reports and events."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from sublet.api.events import Outcome
from sublet.api.policy import Policy, key_of
from sublet.api.policy.balance import Balance
from sublet.api.policy.schedule import peak_reservations, policy_at
from sublet.api.units import Quantities
from sublet.controllers.framework.cluster import ClusterDelta, Node, Placeholders, Pod, PodRejection, Usage
from sublet.controllers.framework.controller import (
    AT_ONCE,
    Input,
    Now,
    OperatorWarning,
    Output,
    Resync,
    Shard,
)
from sublet.controllers.framework.keys import worker_key
from sublet.controllers.framework.messages.observer import (
    ClusterReport,
    PodSet,
    Target,
    ValidationResult,
    WorkerPod,
)
from sublet.controllers.framework.messages.warmer import describe_rejection
from sublet.controllers.framework.replication import apply_delta
from sublet.controllers.framework.resources import thousandths
from sublet.controllers.framework.slices import Pause, SlicedSteps, for_each, with_pauses
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import Timers
from sublet.controllers.observer.nodes.inventory import InventoryTracker, NodeMetricWriter
from sublet.controllers.observer.nodes.other_pods import OtherPods
from sublet.controllers.observer.nodes.rejections import Rejections
from sublet.controllers.observer.policy.deletion_delay import DeletionDelay
from sublet.controllers.observer.policy.tokens import NodeTokens
from sublet.controllers.observer.policy.validator import PolicyValidator
from sublet.controllers.observer.workers.adoption import PodAdoption
from sublet.controllers.observer.workers.budgets import Budgets
from sublet.controllers.observer.workers.events import WorkerEventWriter
from sublet.controllers.observer.workers.own_pods import OwnPods
from sublet.controllers.observer.workers.own_tasks import OwnTaskWriter
from sublet.controllers.observer.workers.peers import PeerCounter
from sublet.controllers.observer.workers.shapes import ShapeLearner
from sublet.controllers.observer.workers.warnings import Warnings
from sublet.controllers.workloads import KINDS

WRITE_OFF_AFTER_S = 60
"""How long a node may be NotReady before its capacity and its workers count as gone."""
_EVENTS_PER_SLICE = 500


class Observer:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._validator = PolicyValidator(store)
        self._deletion_delay = DeletionDelay(store)
        self._tokens = NodeTokens(store)
        self._latest: tuple[Policy, dict[str, ValidationResult]] = Policy(), {}
        """The policy as last read, without the deleted objects that are still in force."""
        self._written = Policy()
        """The policy in force, before its schedules are applied."""
        self._policy = Policy()
        self._policy_holds_until = math.inf
        self._validations: dict[str, ValidationResult] = {}
        self._pool_of_target: dict[tuple[str, str], str] = {}

        self._peaks: dict[str, Quantities] = {}

        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, Pod] = {}
        self._targets: dict[tuple[str, str], Target] = {}
        self._placeholders: dict[str, Placeholders] = {}
        self._worker_pods: dict[str, WorkerPod] = {}
        self._placeholder_pods: dict[str, Pod] = {}
        """These two have the rows as they were last reported."""
        self._counted_for: dict[tuple[str, str], str] | None = None
        """What `_pool_of_target` was when all pods were last counted, or `None` after a relist."""

        self._write_offs = Timers[str](fifo=True)
        self._written_off: set[str] = set()
        self._rejections = Rejections(store)
        self._other_pods = OtherPods()
        self._inventory = InventoryTracker()
        self._metrics = NodeMetricWriter(self._inventory)

        self._adoption = PodAdoption(store)
        self._worker_events = WorkerEventWriter(store)
        self._own_tasks = OwnTaskWriter(store)
        self._budgets = Budgets()
        self._shapes = ShapeLearner()
        self._own_pods = OwnPods(self._shapes)
        self._time = 0.0
        self._peers = PeerCounter(self._shapes)
        self._warnings = Warnings(self._shapes)
        self._slices = SlicedSteps(self._run)

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        return self._slices.step(inputs, now)

    def next_deadline(self) -> float | None:
        if self._slices.is_behind:
            return AT_ONCE
        parts = (self._deletion_delay, self._rejections, self._shapes, self._write_offs, self._own_tasks)
        due = min([self._policy_holds_until, *[at for p in parts if (at := p.next_due()) is not None]])
        return None if due == math.inf else due

    def balances(self) -> list[Balance]:
        """Return the grids' `balance` settings, which say how often to poll the metrics API, and for what."""
        return [grid.spec.balance for grid in self._policy.grids if grid.spec.balance]

    def has_own_topic(self, tenant: str) -> bool:
        return tenant in self._policy.tenant_named and self._policy.tenant_named[tenant].spec.own_topic

    def _run(self, inputs: Sequence[Input], now: Now) -> Iterator[Output | Pause]:
        self._time = now.time
        is_resync = Resync in map(type, inputs)
        report = ClusterReport(full=is_resync)
        rejected: list[PodRejection] = []
        deltas = [each for each in inputs if isinstance(each, ClusterDelta)]
        for delta in deltas:
            rejected += self._rejections.observe(delta, self._pods, report, now.time)
            yield from self._observe(delta, report, now.time)
        written = next((each for each in reversed(inputs) if isinstance(each, Policy)), None)
        report.full |= self._update_policy(written, any(each.resources is not None for each in deltas), now)
        if is_resync:
            self._inventory.resend()
        yield from self._complete(report, {k: v for each in deltas for k, v in each.outcomes.items()}, now)
        for pod in rejected:
            yield OperatorWarning("OutOfPodSlots", describe_rejection(pod, self._nodes.get(pod.node)))
        for usage in (each for each in inputs if isinstance(each, Usage)):
            yield from self._metrics.readings(usage, self._nodes, now.time)
            if self.balances():
                yield from self._metrics.warn_once(usage.trouble)

    def _complete(
        self, report: ClusterReport, outcomes: Mapping[str, Outcome], now: Now
    ) -> Iterator[Output | Pause]:
        """Add what follows from the tokens and the time to the report, and yield it after its events."""
        report.full |= self._tokens.update(self._policy)
        if dead := list(self._write_offs.pop_due(now.watermark)):
            self._written_off.update(dead)
            report.nodes |= dict.fromkeys(dead)
            self._report_worker_pods_on(set(dead), report)
        self._rejections.expire(report, now)
        for pod in self._own_pods.settle():
            self._report_if_worker(pod, report)
        if report.full and self._needs_recount():
            report = changes = ClusterReport(full=True)
            yield from self._recount(changes)
        else:
            changes = ClusterReport(worker_pods=report.worker_pods, placeholder_pods=report.placeholder_pods)
        apply_delta(self._worker_pods, changes.worker_pods)
        apply_delta(self._placeholder_pods, changes.placeholder_pods)
        if report.full:
            report = self._full_report()
        report.rejections = self._rejections.recent.take_delta(full=report.full)
        for name in report.nodes:
            report.nodes[name] = self._node_for_workers(name)
        self._report_pools(report, now)
        if keys := self._worker_events.with_new_flavor(report, self._nodes, self._policy):
            unchanged = {key: self._worker_pods.get(key) for key in keys}
            changes = replace(changes, worker_pods=unchanged | changes.worker_pods)
        events = chain(
            self._own_tasks.ends_and_submissions(changes, outcomes, now),
            self._worker_events.events_for(changes, self._nodes, self._policy),
            self._own_tasks.starts(),
        )
        yield from with_pauses(events, _EVENTS_PER_SLICE)
        # The inventory comes first, so that a controller that waits for a full report has both.
        yield from self._inventory.take()
        if report.has_changes:
            yield report

    def _report_pools(self, report: ClusterReport, now: Now) -> None:
        """Add what the pools' real pods and the Events of their Jobs have shown."""
        for pool in self._warnings.update_refusals(self._policy):
            report.targets[pool] = self._target_of(pool)
        for pool, target in report.targets.items():
            if target and (refusal := self._warnings.refusal_of(pool)):
                report.targets[pool] = replace(target, failure=refusal)
        self._peers.update(self._shapes.update(self._template_of, now))
        report.pod_sets = self._own_pods.sets.take_delta(full=report.full)
        report.shapes = self._shapes.table.take_delta(full=report.full)
        report.peers = self._peers.table.take_delta(full=report.full)

    def _template_of(self, key: str) -> Target | PodSet | None:
        return self._own_pods.sets.rows.get(key) or self._target_of(key)

    def _target_of(self, key: str) -> Target | None:
        pool = self._policy.pool_keyed.get(key)
        return self._targets.get((pool.target_kind, pool.target)) if pool else None

    def _update_policy(self, written: Policy | None, has_new_objects: bool, now: Now) -> bool:
        """Return whether there is a new policy, or a schedule's window has changed the one in force."""
        if written is not None:
            self._latest = written, self._latest[1]
        if has_new_objects:
            self._latest = self._validator.validate(now.time)
        if written is not None or has_new_objects or self._deletion_delay.next_due() <= now.watermark:
            written, self._validations = self._deletion_delay.apply(*self._latest, now.time, now.watermark)
        if written is None and self._policy_holds_until > now.watermark:
            return False
        self._written = written or self._written
        before, peaks_before = self._policy, self._peaks
        self._peaks = peak_reservations(self._written, now.time)
        self._policy, self._policy_holds_until = policy_at(self._written, now.time)
        self._pool_of_target = {(pool.target_kind, pool.target): pool.key for pool in self._policy.pools}
        windowed = self._policy.tenants, self._policy.headrooms, self._policy.open_windows
        has_changed = windowed != (before.tenants, before.headrooms, before.open_windows)
        return written is not None or has_changed or self._peaks != peaks_before

    def _observe(self, delta: ClusterDelta, report: ClusterReport, time: float) -> Iterator[Pause]:
        if delta.full:
            report.full = True
            self._counted_for = None
            for table in (self._nodes, self._targets, self._placeholders, self._tokens.of_node):
                table.clear()
            self._write_offs = Timers[str](fifo=True)
            self._written_off.clear()
        if delta.resources is not None:
            self._validator.observe(delta.resources, full=delta.full)
        written_off = self._written_off & delta.nodes.keys()
        for name, node in delta.nodes.items():
            self._observe_node(name, node, report)
        if returned := written_off - self._written_off:
            self._report_worker_pods_on(returned, report)
        for kind in KINDS:
            for key, target in kind.targets_in(delta).items():
                self._observe_target(kind.target_kind, key, target, report)
        apply_delta(self._placeholders, delta.placeholders)
        report.placeholders.update(delta.placeholders)
        self._shapes.observe_claims(delta.claims, full=delta.full)
        if delta.full:
            # The recount that follows a relist goes through every pod.
            self._pods = {key: pod for key, pod in delta.pods.items() if pod is not None}
        else:
            yield from for_each(delta.pods, lambda key: self._observe_change(key, delta.pods[key], report))
        concerned = self._budgets.observe(delta, self._pods) + self._warnings.observe(delta, self._pods, time)
        if not delta.full:
            yield from for_each(concerned, lambda pod: self._report_if_worker(pod, report))

    def _observe_change(self, key: str, pod: Pod | None, report: ClusterReport) -> None:
        if pod is not None and self._pods.get(key, pod).uid != pod.uid:
            # A new pod has taken the name, and the watch has merged the deletion into this delta.
            self._observe_pod(key, None, report)
        self._observe_pod(key, pod, report)

    def _observe_pod(self, key: str, pod: Pod | None, report: ClusterReport) -> None:
        old = self._pods.pop(key, None)
        self._inventory.observe(key, old, pod)
        if pod is not None:
            self._pods[key] = pod
        if old and pod and self._is_only_relabelled(old, pod):
            self._observe_relabelled(old, pod, report)
            return
        if old is not None:
            self._count(old, report, present=False)
        if (known := pod or old) and (pool := self._pool_of(known)):
            self._adoption.observe(pool, old, pod)
            if old is None and known.job is not None:
                self._shapes.observe_new_job(pool, known)
        if pod is not None:
            self._count(pod, report, present=True)
        if old is not None and (pod is None or pod.uid != old.uid):
            self._own_pods.forget(old)

    def _is_only_relabelled(self, old: Pod, pod: Pod) -> bool:
        """New labels can move a tenant's own pod to another Pool, which is more than that."""
        if old.profile == pod.profile or replace(old, profile=pod.profile) != pod:
            return False
        return bool(self._pool_of(pod)) or not (self._own_pods.pool_of(old) or self._own_pods.pool_of(pod))

    def _observe_relabelled(self, old: Pod, pod: Pod, report: ClusterReport) -> None:
        if pool := self._pool_of(pod):
            self._shapes.count(pool, old, present=False)
            self._shapes.count(pool, pod, present=True)
            if self._budgets.protecting(old) != self._budgets.protecting(pod):
                self._report_worker_pod(pool, pod, report)
        elif pod.placeholder is None and pod.node is not None and pod.ended is None:
            self._peers.count(old, present=False)
            self._peers.count(pod, present=True)

    def _observe_target(self, kind: str, key: str, target: Target | None, report: ClusterReport) -> None:
        before = self._targets.pop((kind, key), None)
        if target is not None:
            self._targets[kind, key] = target
        if pool := self._pool_of_target.get((kind, key)):
            report.targets[pool] = target
            self._shapes.observe_target(pool)
            if target != before:
                self._warnings.forget_refusal(pool)

    def _observe_node(self, name: str, node: Node | None, report: ClusterReport) -> None:
        report.nodes[name] = None
        self._nodes.pop(name, None)
        self._write_offs.cancel(name)
        apply_delta(self._tokens.of_node, {name: (node and node.token) or None})
        if node is None:
            self._metrics.forget(name)
        else:
            self._nodes[name] = node
        if node is not None and node.down_since is not None:
            if name not in self._written_off:
                self._write_offs.set(name, node.down_since + WRITE_OFF_AFTER_S)
        else:
            self._written_off.discard(name)

    def _report_worker_pods_on(self, names: set[str], report: ClusterReport) -> None:
        for pod in self._pods.values():
            if pod.node in names:
                self._report_if_worker(pod, report)

    def _report_if_worker(self, pod: Pod, report: ClusterReport) -> None:
        if pool := self._pool_of(pod):
            self._report_worker_pod(pool, pod, report)
        elif self._counted_for is not None and (pool := self._own_pods.pool_of(pod)):
            budget, lost = self._budgets.protecting(pod), pod.node in self._written_off
            worker_pod = self._own_pods.worker_pod(pool, pod, budget, lost=lost)
            report.worker_pods[self._own_pods.key_of(pool, pod)] = self._warnings.describe(worker_pod)

    def _report_worker_pod(self, pool: str, pod: Pod, report: ClusterReport) -> None:
        budget, lost = self._budgets.protecting(pod), pod.node in self._written_off
        worker_pod = self._adoption.worker_pod(pool, pod, budget, lost=lost)
        report.worker_pods[worker_key(pool, pod.name)] = self._warnings.describe(worker_pod)

    def _count(self, pod: Pod, report: ClusterReport, *, present: bool) -> None:
        if pool := self._pool_of(pod):
            self._shapes.count(pool, pod, present=present)
            report.worker_pods[worker_key(pool, pod.name)] = None
            if present:
                self._report_worker_pod(pool, pod, report)
        elif pool := self._own_pods.pool_of(pod):
            self._count_own(pool, pod, report, present=present)
        elif pod.placeholder is not None:
            key = key_of(pod.namespace, pod.name)
            report.placeholder_pods[key] = replace(pod, profile=None) if present else None
        elif pod.node is not None and pod.ended is None:
            self._other_pods.count(pod, pod.node, present=present)
            self._peers.count(pod, present=present)
            report.nodes[pod.node] = None

    def _count_own(self, pool: str, pod: Pod, report: ClusterReport, *, present: bool) -> None:
        if self._counted_for is None:
            return  # Every pod is about to be counted again.
        if present:
            self._own_pods.add(pool, pod, self._time)
            self._report_if_worker(pod, report)
        else:
            self._own_pods.remove(pool, pod)
            report.worker_pods[self._own_pods.key_of(pool, pod)] = None

    def _pool_of(self, pod: Pod) -> str | None:
        """The Pool that targets the pod's Deployment or PodTemplate. That comes before any selector."""
        for kind in KINDS:
            if name := kind.target_of(pod):
                return self._pool_of_target.get((kind.target_kind, key_of(pod.namespace, name)))
        return None

    def _node_for_workers(self, name: str) -> Node | None:
        if (node := self._nodes.get(name)) is None or name in self._written_off:
            return None
        node = replace(node, full=True) if self._rejections.is_full(name) else node
        return self._other_pods.deducted_from(node)

    def _needs_recount(self) -> bool:
        """Most changes of policy leave every pod in its pool, and so keep the rows that were reported."""
        return self._counted_for != self._pool_of_target or self._inventory.is_wanted != bool(self.balances())

    def _recount(self, report: ClusterReport) -> Iterator[Pause]:
        """Forget all that follows from the pods, and put every pod in the report again."""
        self._counted_for = self._pool_of_target
        self._worker_pods, self._placeholder_pods = {}, {}
        self._other_pods = OtherPods()
        self._peers = PeerCounter(self._shapes)
        targets = {pool: ":".join(target) for target, pool in self._pool_of_target.items()}
        self._shapes.begin_resync(targets)
        self._adoption.begin_resync(targets)
        self._own_pods.begin_resync(self._policy, {pod.uid for pod in self._pods.values()})
        self._inventory.clear(wanted=bool(self.balances()))

        def count(key: str) -> None:
            self._count(self._pods[key], report, present=True)
            self._inventory.observe(key, None, self._pods[key])

        yield from for_each(self._pods, count)
        self._adoption.end_resync(targets, report.worker_pods)

    def _full_report(self) -> ClusterReport:
        return ClusterReport(
            full=True,
            policy=self._policy,
            validations=self._validations,
            tokens=self._tokens.carried,
            peaks={name: thousandths(peak) for name, peak in self._peaks.items()},
            nodes=dict.fromkeys(self._nodes),
            targets={pool: self._targets.get(target) for target, pool in self._pool_of_target.items()},
            worker_pods={**self._worker_pods},
            placeholders=dict(self._placeholders),
            placeholder_pods={**self._placeholder_pods},
        )
