"""Finds the other controllers that scale, evict or protect a pool's workers."""

from collections.abc import Iterator

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read.constraints import read_selector
from sublet.adapters.cluster.kubernetes.read.objects import controller_of, read_budget
from sublet.cli.doctor.findings import Finding, some_of
from sublet.cli.doctor.snapshot import ClusterSnapshot, PoolWorkload, subject_of
from sublet.controllers.framework.constraints import matches


def check_autoscalers(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    for workload in snapshot.workloads.values():
        subject = subject_of(workload.pool)
        namespace = workload.pool.metadata.namespace
        for kind in ("ScaledObject", "HorizontalPodAutoscaler"):
            for each in _targeting(workload, snapshot.all(kind, namespace), "scaleTargetRef"):
                # KEDA makes an HPA for each ScaledObject, and would make it again if it were deleted.
                if controller_of(each["metadata"]).get("kind") not in snapshot.lists:
                    name = each["metadata"]["name"]
                    message = (
                        f"{kind} {name} also sets the replicas of its Deployment, and can kill busy workers."
                    )
                    fix = f"Run `kubectl delete -n {namespace} {kind.lower()} {name}`."
                    yield Finding("error", "RivalAutoscaler", subject, message, fix)
        for each in _targeting(workload, snapshot.all("VerticalPodAutoscaler", namespace), "targetRef"):
            if each["spec"].get("updatePolicy", {}).get("updateMode") not in ("Off", "Initial"):
                message = f"VerticalPodAutoscaler {each['metadata']['name']} may evict its busy workers."
                fix = "Set its updatePolicy.updateMode to Initial or Off."
                yield Finding("warning", "RivalAutoscaler", subject, message, fix)


def check_budgets(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    for workload in snapshot.workloads.values():
        subject = subject_of(workload.pool)
        labels = workload.template.get("metadata", {}).get("labels", {})
        budgets = {
            each["metadata"]["name"]: each
            for each in snapshot.all("PodDisruptionBudget", workload.pool.metadata.namespace)
            if matches(read_selector(each["spec"].get("selector")), labels)
        }
        if len(budgets) > 1:
            message = f"The PodDisruptionBudgets {some_of(budgets)} all match its workers."
            message += " Kubernetes refuses to evict a pod that has more than one."
            yield Finding("error", "BudgetsOverlap", subject, message, "Narrow or delete all but one.")
        for name, budget in budgets.items():
            if read_budget(budget):
                message = (
                    f"PodDisruptionBudget {name} allows none of its workers to be evicted. A tenant that "
                    "reclaims its capacity then waits one more grace, after which the budget is overridden."
                )
                fix = "Give the budget a maxUnavailable of 1 or more, or delete it."
                yield Finding("warning", "BudgetBlocksEviction", subject, message, fix)


def _targeting(workload: PoolWorkload, autoscalers: list[Json], field: str) -> Iterator[Json]:
    for each in autoscalers:
        target = each.get("spec", {}).get(field) or {}
        target_id = (target.get("kind", "Deployment"), target.get("name"))
        if target_id == (workload.pool.target_kind, workload.target["metadata"]["name"]):
            yield each
