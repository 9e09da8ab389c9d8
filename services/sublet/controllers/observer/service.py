"""The observer's core: the policy and sights of the cluster in, reports and events out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sublet.api.policy import Policy, key_of
from sublet.api.policy.balance import Balance
from sublet.api.policy.schedule import policy_at
from sublet.controllers.framework.cluster import ClusterDelta, Node, Placeholders, Pod, Template, Usage
from sublet.controllers.framework.controller import Input, Now, OperatorWarning, Output, Resync, Shard
from sublet.controllers.framework.keys import worker_key
from sublet.controllers.framework.messages.observer import ClusterReport, Target, ValidationResult
from sublet.controllers.framework.messages.warmer import describe_rejection
from sublet.controllers.framework.resources import thousandths
from sublet.controllers.framework.store import Store
from sublet.controllers.observer.nodes.inventory import InventoryTracker
from sublet.controllers.observer.nodes.metrics import NodeMetricWriter
from sublet.controllers.observer.nodes.other_pods import OtherPods
from sublet.controllers.observer.nodes.rejections import Rejections
from sublet.controllers.observer.policy.deletion_delay import DeletionDelay
from sublet.controllers.observer.policy.tokens import NodeTokens
from sublet.controllers.observer.policy.validator import PolicyValidator
from sublet.controllers.observer.workers.adoption import PodAdoption
from sublet.controllers.observer.workers.budgets import Budgets
from sublet.controllers.observer.workers.events import WorkerEventWriter
from sublet.controllers.observer.workers.peers import PeerCounter
from sublet.controllers.observer.workers.shapes import Shapes
from sublet.controllers.observer.workers.warnings import Warnings

WRITE_OFF_AFTER_S = 60
"""How long a node may be down before its room and its workers count as gone."""


class Observer:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._announcer = WorkerEventWriter(store)
        self._keeper, self._custody, self._tokens = (
            PolicyValidator(store),
            PodAdoption(store),
            NodeTokens(store),
        )
        self._lingering = DeletionDelay(store)
        self._latest: tuple[Policy, dict[str, ValidationResult]] = Policy(), {}
        """Without what lingers."""
        self._written = self._policy = Policy()
        self._policy_holds_until = math.inf
        self._verdicts: dict[str, ValidationResult] = {}
        self._pool_of_target: dict[tuple[str, str], str] = {}
        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, Pod] = {}
        self._targets: dict[tuple[str, str], Target] = {}
        self._placeholders: dict[str, Placeholders] = {}
        self._rejections = Rejections(store)
        self._neighbours, self._inventory = OtherPods(), InventoryTracker()
        self._meter, self._shapes = NodeMetricWriter(self._inventory), Shapes()
        self._peers, self._warnings, self._budgets = (
            PeerCounter(self._shapes),
            Warnings(self._shapes),
            Budgets(),
        )
        self._write_off_at: dict[str, float] = {}
        self._written_off: set[str] = set()

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        outputs = self._report(inputs, now)
        for each in self._rejections.take_news():
            outputs.append(
                OperatorWarning("OutOfPodSlots", describe_rejection(each, self._nodes.get(each.node)))
            )
        for usage in (each for each in inputs if isinstance(each, Usage)):
            outputs += self._meter.read(usage, self._nodes, now.time)
            if self.balances():
                outputs += self._meter.remark_on(usage.trouble)
        return outputs

    def next_deadline(self) -> float | None:
        times = (self._policy_holds_until, self._lingering.due, self._rejections.due, self._shapes.due)
        due = min([*times, *self._write_off_at.values()])
        return None if due == math.inf else due

    def balances(self) -> list[Balance]:
        """They say how often to ask what is being used, and whether to ask it of pods."""
        return [grid.spec.balance for grid in self._policy.grids if grid.spec.balance]

    def _report(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        report = ClusterReport()
        for each in inputs:
            if isinstance(each, ClusterDelta):
                self._rejections.see(each, self._pods, report, now.time)
                self._see(each, report, now.time)
                if each.resources is not None:
                    self._keeper.see(each.resources, full=each.full)
            report.full |= isinstance(each, Resync) or (isinstance(each, ClusterDelta) and each.full)
        report.full |= self._settle_policy(inputs, now)
        report.full |= self._tokens.settle(self._policy)
        self._write_off(now, report)
        self._rejections.expire(report, now)
        if report.full:
            report = self._everything()
            self._inventory.start_over(self._pods, wanted=bool(self.balances()))
        for name in report.nodes:
            report.nodes[name] = self._room_on(name)
        self._report_pools(report, now)
        if not report.has_changes:
            return [*self._inventory.take()]
        # Whoever waits for a full report then has the census too.
        return [*self._announcer.announce(report, self._nodes), *self._inventory.take(), report]

    def _report_pools(self, report: ClusterReport, now: Now) -> None:
        """Add what the pools' real pods and the Events of their Jobs have shown."""
        for pool in self._warnings.settle_refusals(self._policy):
            report.targets[pool] = self._target_of(pool)
        for pool, target in report.targets.items():
            if isinstance(target, Template):
                report.targets[pool] = replace(target, failure=self._warnings.refusal_of(pool))
        before = self._shapes.settle(self._target_of, now)
        shapes, peers = self._shapes.of, self._peers.settle(before)
        report.shapes = {pool: shapes.get(pool) for pool in before if before[pool] != shapes.get(pool)}
        report.peers = peers
        if report.full:
            report.shapes, report.peers = dict(shapes), dict(self._peers.of)

    def _target_of(self, key: str) -> Target | None:
        pool = self._policy.pool_keyed.get(key)
        return self._targets.get((pool.target_kind, pool.target)) if pool else None

    def _settle_policy(self, inputs: Sequence[Input], now: Now) -> bool:
        """Return whether there is a new policy, or a window has changed something."""
        written = next((each for each in reversed(inputs) if isinstance(each, Policy)), None)
        if written is not None:
            self._latest = written, self._latest[1]
        if is_judged := any(isinstance(each, ClusterDelta) and each.resources is not None for each in inputs):
            self._latest = self._keeper.judge(now.time)
        if written is not None or is_judged or self._lingering.due <= now.watermark:
            written, self._verdicts = self._lingering.settle(*self._latest, now.time, now.watermark)
        if written is None and self._policy_holds_until > now.watermark:
            return False
        self._written, before = written or self._written, self._policy
        self._policy, self._policy_holds_until = policy_at(self._written, now.time)
        self._pool_of_target = {(pool.target_kind, pool.target): pool.key for pool in self._policy.pools}
        windowed = self._policy.tenants, self._policy.headrooms
        return written is not None or windowed != (before.tenants, before.headrooms)

    def _see(self, delta: ClusterDelta, report: ClusterReport, time: float) -> None:
        if delta.full:
            self._nodes, self._pods, self._targets, self._placeholders = {}, {}, {}, {}
            self._write_off_at, self._written_off = {}, set()
            self._tokens.of_node.clear()
        for name, node in delta.nodes.items():
            self._see_node(name, node, report)
        self._see_targets("Deployment", delta.deployments, report)
        self._see_targets("PodTemplate", delta.templates, report)
        self._see_placeholders(delta.placeholders, report)
        self._shapes.see_claims(delta.claims, full=delta.full)
        self._see_pods(delta, report)
        for pod in (*self._budgets.see(delta, self._pods), *self._warnings.see(delta, self._pods, time)):
            if pool := self._pool_of(pod):
                self._report_worker_pod(pool, pod, report)

    def _see_pods(self, delta: ClusterDelta, report: ClusterReport) -> None:
        for key, pod in delta.pods.items():
            old = self._pods.pop(key, None)
            self._inventory.follow(key, old, pod)
            if pod is not None:
                self._pods[key] = pod
            if old and pod and old.profile != pod.profile and replace(old, profile=pod.profile) == pod:
                self._see_relabelled(old, pod, report)
                continue
            if old is not None:
                self._count(old, report, present=False)
            if not delta.full and (known := pod or old) and (pool := self._pool_of(known)):
                self._custody.follow(pool, old, pod)
                if old is None and known.job is not None:
                    self._shapes.see_new_job(pool, known)
            if pod is not None:
                self._count(pod, report, present=True)

    def _see_relabelled(self, old: Pod, pod: Pod, report: ClusterReport) -> None:
        if pool := self._pool_of(pod):
            self._shapes.count(pool, old, present=False)
            self._shapes.count(pool, pod, present=True)
            if self._budgets.protecting(old) != self._budgets.protecting(pod):
                self._report_worker_pod(pool, pod, report)
        elif pod.placeholder is None and pod.node is not None and pod.ended is None:
            self._peers.count(old, present=False)
            self._peers.count(pod, present=True)

    def _see_targets(self, kind: str, targets: Mapping[str, Target | None], report: ClusterReport) -> None:
        for key, target in targets.items():
            before = self._targets.pop((kind, key), None)
            if target is not None:
                self._targets[kind, key] = target
            if pool := self._pool_of_target.get((kind, key)):
                report.targets[pool] = target
                self._shapes.see_target(pool)
                if target != before:
                    self._warnings.forget_refusal(pool)

    def _see_placeholders(self, changes: Mapping[str, Placeholders | None], report: ClusterReport) -> None:
        report.placeholders.update(changes)
        for name, placeholders in changes.items():
            self._placeholders.pop(name, None)
            if placeholders is not None:
                self._placeholders[name] = placeholders

    def _see_node(self, name: str, node: Node | None, report: ClusterReport) -> None:
        report.nodes[name] = None
        self._nodes.pop(name, None)
        self._write_off_at.pop(name, None)
        self._tokens.of_node.pop(name, None)
        if node is None:
            self._meter.forget(name)
        else:
            self._nodes[name] = node
            if token := node.token:
                self._tokens.of_node[name] = token
        if node is not None and node.down_since is not None:
            if name not in self._written_off:
                self._write_off_at[name] = node.down_since + WRITE_OFF_AFTER_S
        elif name in self._written_off:
            self._written_off.remove(name)
            self._report_worker_pods_on([name], report)

    def _write_off(self, now: Now, report: ClusterReport) -> None:
        if dead := [name for name, time in self._write_off_at.items() if time <= now.watermark]:
            for name in dead:
                del self._write_off_at[name]
                self._written_off.add(name)
                report.nodes[name] = None
            self._report_worker_pods_on(dead, report)

    def _report_worker_pods_on(self, nodes: Iterable[str], report: ClusterReport) -> None:
        names = set(nodes)
        for pod in self._pods.values():
            if pod.node in names and (pool := self._pool_of(pod)):
                self._report_worker_pod(pool, pod, report)

    def _report_worker_pod(self, pool: str, pod: Pod, report: ClusterReport) -> None:
        worker_pod = self._custody.worker_pod(pool, pod, lost=pod.node in self._written_off)
        if (budget := self._budgets.protecting(pod)) is not None:
            worker_pod = replace(worker_pod, budget=budget)
        report.worker_pods[worker_key(pool, pod.name)] = self._warnings.describe(worker_pod)

    def _count(self, pod: Pod, report: ClusterReport, *, present: bool) -> None:
        if pool := self._pool_of(pod):
            self._shapes.count(pool, pod, present=present)
            report.worker_pods[worker_key(pool, pod.name)] = None
            if present:
                self._report_worker_pod(pool, pod, report)
        elif pod.placeholder is not None:
            key = key_of(pod.namespace, pod.name)
            report.placeholder_pods[key] = replace(pod, profile=None) if present else None
        elif pod.node is not None and pod.ended is None:
            self._neighbours.count(pod, pod.node, present=present)
            self._peers.count(pod, present=present)
            report.nodes[pod.node] = None

    def _pool_of(self, pod: Pod) -> str | None:
        kind, name = ("Deployment", pod.deployment) if pod.deployment else ("PodTemplate", pod.template)
        return self._pool_of_target.get((kind, key_of(pod.namespace, name))) if name else None

    def _room_on(self, name: str) -> Node | None:
        if (node := self._nodes.get(name)) is None or name in self._written_off:
            return None
        return self._neighbours.room_on(replace(node, full=True) if self._rejections.is_full(name) else node)

    def _everything(self) -> ClusterReport:
        report = ClusterReport(
            full=True,
            policy=self._policy,
            validations=self._verdicts,
            tokens=self._tokens.carried,
            peaks={
                t.name: thousandths(t.spec.reserved_at_most) for t in self._written.tenants if t.spec.schedule
            },
            nodes=dict.fromkeys(self._nodes),
            placeholders=dict(self._placeholders),
            rejections=dict(self._rejections.recent),
        )
        report.targets = {pool: self._targets.get(target) for target, pool in self._pool_of_target.items()}
        self._neighbours, self._peers = OtherPods(), PeerCounter(self._shapes)
        self._shapes.start_over(report.targets)
        self._custody.start_over({pool: ":".join(target) for target, pool in self._pool_of_target.items()})
        for pod in self._pods.values():
            self._count(pod, report, present=True)
        self._custody.keep_only(report.worker_pods)
        return report
