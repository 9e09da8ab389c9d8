"""Finds the PodDisruptionBudgets that waiting does not get past."""

from sublet.adapters.cluster.kubernetes.connection import Json
from sublet.adapters.cluster.kubernetes.dependencies import read_selector
from sublet.controllers.framework.cluster import BlockingBudget


def read_budget(budget: Json) -> BlockingBudget | None:
    """`None` for one that allows an eviction once its pods are healthy, or that selects no pod."""
    metadata, spec, status = budget["metadata"], budget.get("spec", {}), budget.get("status", {})
    allows_none = (
        spec.get("maxUnavailable") in (0, "0%")
        or spec.get("minAvailable") == "100%"
        or 0 < status.get("expectedPods", 0) <= status.get("desiredHealthy", 0)
    )
    if not allows_none or "selector" not in spec:
        return None
    return BlockingBudget(metadata["namespace"], metadata["name"], read_selector(spec["selector"]))
