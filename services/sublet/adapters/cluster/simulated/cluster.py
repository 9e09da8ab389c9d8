"""Applies Sublet's calls to the simulated cluster."""

from dataclasses import replace

from sublet.adapters.cluster.simulated.scheduler import SchedulingNeeds
from sublet.adapters.cluster.simulated.workloads import Workloads
from sublet.controllers.framework.cluster import Call, CallResult, Deployment, Pod, calls
from sublet.controllers.framework.constraints import FORMER_LOCK, FULL, LOCK, Taint


class SimulatedCluster(Workloads):
    def apply(self, call: Call, now: float) -> CallResult:
        self._now = now
        key = f"{call.namespace}/{call.name}"
        if isinstance(call, calls.PodCall):
            return self._change_pod(call, key)
        if isinstance(call, calls.DeploymentCall):
            return self._change_deployment(call, key)
        if isinstance(call, calls.JobCall):
            return self._change_job(call, key)
        if isinstance(call, calls.Lock | calls.TaintFull):
            return self._taint(call)
        if isinstance(call, calls.KeepPlaceholders):
            self._keep_placeholders(call)
        return CallResult(call, "done")

    def _change_deployment(self, call: calls.DeploymentCall, key: str) -> CallResult:
        if (deployment := self.deployments.get(key)) is None:
            return CallResult(call, "gone", f"There is no Deployment {key}.")
        match call:
            case calls.Scale():
                return self._scale(call, deployment)
            case calls.InstallGate():
                return self._install_gate(call, deployment)
            case calls.DropOutdated():
                for pod_key in (f"{call.namespace}/{name}" for name in call.pods):
                    if (pod := self.pods.get(pod_key)) and pod.gated and deployment.outdates(pod):
                        self.kill(pod_key, self._now)
            case calls.ReleaseDeployment():
                self.put_deployment(replace(deployment, gated=False, gated_by="template"), self._now)
                for pod_key in list(self._replica_sets[key].gated):
                    self.lift_gate(pod_key, self._now)
            case calls.RetryPods():
                self._replenish(key)
        return CallResult(call, "done")

    def _change_pod(self, call: calls.PodCall, key: str) -> CallResult:
        pod = self.pods.get(key)
        if pod and pod.uid == call.uid and pod.ended and isinstance(call, calls.Evict) and call.of_deployment:
            self.kill(key, self._now)
            return CallResult(call, "done")
        if pod is None or pod.uid != call.uid or pod.ended:
            return CallResult(call, "gone", f"There is no pod {key} with that UID.")
        match call:
            case calls.Admit():
                return self._admit(call, key, pod)
            case calls.Evict():
                return self._evict(call, key, pod)
            case calls.SetDeadline() if pod.deadline != call.deadline:
                self._store.put_pod(key, pod.changed(deadline=call.deadline))
            case calls.MarkDraining() if not pod.draining:
                self._store.put_pod(key, pod.changed(draining=True))
            case calls.ProtectNode() if pod.protects_node != call.protects_node:
                self._store.put_pod(key, pod.changed(protects_node=call.protects_node))
        return CallResult(call, "done")

    def _taint(self, call: calls.Lock | calls.TaintFull) -> CallResult:
        if (node := self.nodes.get(call.name)) is None:
            return CallResult(call, "gone", f"There is no node {call.name}.")
        if isinstance(call, calls.Lock):
            keys, added = {LOCK, FORMER_LOCK}, [Taint(LOCK, call.hold)] if call.hold else []
        else:
            keys, added = {FULL}, [Taint(FULL)] if call.full else []
        taints = (*(taint for taint in node.taints if taint.key not in keys), *added)
        if taints != node.taints:
            self.put_node(replace(node, taints=taints))
        return CallResult(call, "done")

    def _keep_placeholders(self, call: calls.KeepPlaceholders) -> None:
        gone = [self._remove(key) for key in self._placeholder_sets.keep(call.name, call.wanted)]
        for node in [pod.node for pod in gone if pod.node is not None]:
            self._fill(node)
        self._replenish_placeholders(call.name)

    def _scale(self, call: calls.Scale, deployment: Deployment) -> CallResult:
        replicas = deployment.replicas
        if replicas != call.replicas:
            if replicas != call.previous and call.replicas < max(replicas, call.previous):
                return CallResult(
                    call, "failed", f"The Deployment has {replicas} replicas, not {call.previous}."
                )
            self.put_deployment(replace(deployment, replicas=call.replicas), self._now)
        return CallResult(call, "done")

    def _install_gate(self, call: calls.InstallGate, deployment: Deployment) -> CallResult:
        gated = replace(deployment, gated=True, paused_for_gate=False, rolls_safely=True)
        if call.by_webhook:
            gated = replace(gated, gated_by="webhook")
        elif deployment.rolling and not deployment.gated:
            return CallResult(call, "failed", "A rollout is under way.")
        elif deployment.gated_by == "webhook":
            gated = replace(gated, gated_by="both")
        if gated != deployment:
            self.put_deployment(gated, self._now)
        return CallResult(call, "done")

    def lift_gate(self, key: str, now: float) -> None:
        """Let a gated pod run wherever its template allows, without a seat, as the failsafe does."""
        self._now = now
        pod = self.pods[key].changed(gated=False)
        if owner := self._owners.get(key):
            del self._replica_sets[owner].gated[key]
        self._add_pod(pod)

    def _admit(self, call: calls.Admit, key: str, pod: Pod) -> CallResult:
        if not pod.gated:
            return CallResult(call, "gone", f"Pod {key} has no gate.")
        pod = pod.changed(gated=False, seat=call.seat, traceparent=call.traceparent)
        if owner := self._owners.get(key):
            del self._replica_sets[owner].gated[key]
        if self.rename and (name := self.rename(pod)) and f"{pod.namespace}/{name}" not in self.pods:
            self._disown(key)
            self._remove(key)
            key, pod = f"{pod.namespace}/{name}", pod.changed(name=name, uid=next(self._uids))
            if owner:
                self._adopt(owner, key, pod)
        self._store.put_pod(key, pod)
        if not pod.has_other_gates:
            self._schedule(key, SchedulingNeeds.of(call, pod))
        return CallResult(call, "done")

    def _evict(self, call: calls.Evict, key: str, pod: Pod) -> CallResult:
        # The first grace is final: a kubelet that is already stopping a pod ignores a shorter one.
        if pod.killed_at is None:
            if call.deadline not in (None, pod.deadline):
                self._store.put_pod(key, pod.changed(deadline=call.deadline))
            self._terminate(key, call.grace_s)
        return CallResult(call, "done")

    def _change_job(self, call: calls.JobCall, key: str) -> CallResult:
        if isinstance(call, calls.DeleteJob):
            if key not in self._jobs:
                return CallResult(call, "gone", f"There is no Job {key}.")
            self._remove_job(key)
        elif (template := self.templates.get(f"{call.namespace}/{call.template}")) is None:
            return CallResult(call, "gone", f"There is no PodTemplate {call.namespace}/{call.template}.")
        elif key not in self._jobs:
            self._add_job(key, call, template)
        return CallResult(call, "done")
