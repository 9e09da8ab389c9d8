"""Checks each pool's Deployment or PodTemplate: that it exists, and that its pods are made and can start."""

from collections.abc import Iterator

from sublet.adapters.cluster.kubernetes.names import GATE, RELEASED
from sublet.adapters.cluster.kubernetes.read.objects import has_gate, read_deployment
from sublet.adapters.cluster.kubernetes.watch.reflector import key_of
from sublet.adapters.display.text import counted
from sublet.api.policy import Pool
from sublet.api.policy.flavors import with_totals
from sublet.api.validation import closest, did_you_mean
from sublet.cli.doctor.checks.references import missing_references
from sublet.cli.doctor.findings import Finding, Severity, amount_of, sentence
from sublet.cli.doctor.snapshot import ClusterSnapshot, PoolWorkload, subject_of
from sublet.controllers.framework.resources import thousandths


def check_workloads(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    for pool in snapshot.policy.pools:
        if workload := snapshot.workloads.get(pool.key):
            yield from _admission(workload)
            yield from missing_references(subject_of(pool), pool.metadata.namespace, workload.spec, snapshot)
            yield from _size(workload, snapshot)
            yield from _failing_pods(workload)
            if pool.spec.target_ref:
                yield from _deployment(workload, snapshot)
        elif pool.target_kind in snapshot.lists:
            yield _missing(pool, snapshot)


def check_orphans(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    if not snapshot.has_policy:
        return
    # A pool that is invalid has a finding of its own.
    targets = {pool.target for pool in snapshot.policy.pools if pool.spec.target_ref} | {
        f"{each['metadata']['namespace']}/{each['spec'].get('targetRef', {}).get('name')}"
        for each in snapshot.all("Pool")
    }
    for deployment in snapshot.all("Deployment"):
        seen, key = read_deployment(deployment), key_of(deployment)
        labels = deployment["spec"]["template"]["metadata"].get("labels", {})
        if seen.gated and key not in targets and not snapshot.policy.selecting(seen.namespace, labels):
            message = "It has Sublet's scheduling gate but no Pool, so its new pods do not start."
            fix = f"Create its Pool, or hand it back with `sublet release --deployment {key}`."
            yield Finding("error", "GatedWithoutPool", f"Deployment {key}", message, fix)


def _missing(pool: Pool, snapshot: ClusterSnapshot) -> Finding:
    namespace, _, name = pool.target.partition("/")
    others = [key_of(each) for each in snapshot.all(pool.target_kind)]
    neighbours = [each["metadata"]["name"] for each in snapshot.all(pool.target_kind, namespace)]
    guess = closest(name, neighbours) or next((key for key in others if key.endswith(f"/{name}")), None)
    message = f"There is no {pool.target_kind} {pool.target}.{did_you_mean(guess)}"
    fix = "Create it, or correct the name. A Pool must be in the same namespace as its workers."
    return Finding("error", "WorkloadMissing", subject_of(pool), message, fix)


def _admission(workload: PoolWorkload) -> Iterator[Finding]:
    subject = subject_of(workload.pool)
    if workload.refusal:
        message = f"The API server refuses its pods. {sentence(workload.refusal)}"
        fix = "Change the pod template, or the namespace's admission rules, so that the pod is allowed."
        yield Finding("error", "PodRefused", subject, message, fix)
    elif workload.admitted and not has_gate(workload.admitted):
        message = f"Admission removes the scheduling gate {GATE} from its pods, so they start unchecked."
        fix = "Make the mutating webhook or policy keep the pod's schedulingGates."
        yield Finding("error", "GateRemoved", subject, message, fix)


def _size(workload: PoolWorkload, snapshot: ClusterSnapshot) -> Iterator[Finding]:
    subject = subject_of(workload.pool)
    size = workload.size
    tenant = snapshot.policy.tenant_named[workload.pool.spec.tenant]
    if not any(amount for resource, amount in size.items() if resource != "pods"):
        message = "Its workers request no resources, so no reservation or capacity limits or protects them."
        fix = "Set resources.requests in the pod template."
        yield Finding("warning", "NoRequests", subject, message, fix)
    for resource, reserved in thousandths(with_totals(tenant.spec.reserved_at_most, ())).items():
        if 0 < reserved < size.get(resource, 0):
            message = (
                f"One worker takes {amount_of(resource, size[resource])}, and Tenant {tenant.name} reserves "
                f"{amount_of(resource, reserved)}. So every worker borrows, and can be evicted."
            )
            fix = "Raise the reservation, or lower the workers' requests."
            yield Finding("warning", "WorkerExceedsReservation", subject, message, fix)


def _failing_pods(workload: PoolWorkload) -> Iterator[Finding]:
    if failing := [(p.name, p.failure) for p in workload.pods if p.failure and not (p.ended or p.ready)]:
        name, failure = failing[0]
        message = (
            f"It has {counted(len(failing), 'pod')} that cannot run. "
            f"{name} has {failure.reason}: {sentence(failure.message)}"
        )
        fix = f"Fix that cause. `kubectl describe -n {workload.pool.metadata.namespace} pod {name}` has more."
        severity: Severity = "warning" if any(pod.ready for pod in workload.pods) else "error"
        yield Finding(severity, "PodsFailing", subject_of(workload.pool), message, fix)


def _deployment(workload: PoolWorkload, snapshot: ClusterSnapshot) -> Iterator[Finding]:
    subject = subject_of(workload.pool)
    deployment = read_deployment(workload.target)
    what = f"Deployment {workload.pool.target}"
    where = f"-n {deployment.namespace} deployment {deployment.name}"
    if deployment.released:
        message = f"{what} has been released, so Sublet does not scale it or preempt its workers."
        fix = f"Delete the Pool, or hand it over again with `kubectl label {where} {RELEASED}-`."
        yield Finding("warning", "Released", subject, message, fix)
        return
    # A policy file may be one that is not in force yet.
    if not (deployment.gated or snapshot.policy_is_file or workload.pool.spec.paused):
        message = f"The pods of {what} do not get the gate {GATE}, so Sublet does not control them yet."
        fix = "Sublet sees to that once it runs. With no webhook, make GitOps tools ignore schedulingGates."
        if deployment.rolling:
            fix = "Finish or undo its rollout. Sublet adds the gate after that."
        yield Finding("warning", "GateMissing", subject, message, fix)
    has_webhook = any("webhook" in each.services for each in snapshot.components)
    # The count is recorded only by a Sublet that runs, and so could have used its webhook.
    if has_webhook and deployment.recorded_workers is not None and deployment.gated_by != "webhook":
        message = f"{what} has the gate in its template, so no lost worker is replaced while Sublet is down."
        fix = "If this lasts, the API server cannot reach Sublet's webhook. Let it through to port 8472."
        yield Finding("warning", "WebhookUnused", subject, message, fix)
