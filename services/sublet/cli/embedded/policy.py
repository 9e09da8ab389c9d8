"""The default policy of an embedded run, and the checks on one that the user gives."""

import os
from collections.abc import Iterator

from sublet.api.policy import API_VERSION, Conflict, Policy
from sublet.simulation.cluster_setup import missing_worker_requests
from sublet.simulation.grid_nodes import unknown_flavor_sizes, whole_capacity


def whole_machine() -> Policy:
    """One tenant, `default`, with a worker for each core that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def one(kind: str, **spec: object) -> list[object]:
        return [{"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "default"}, "spec": spec}]

    return Policy.model_validate(
        {
            "grids": one("Grid", capacity={"cpu": cores}),
            "tenants": one("Tenant", reserved={"cpu": cores}, queue="sublet"),
            "pools": one(
                "Pool", tenant="default", targetRef={"name": "worker"}, worker={"requests": {"cpu": 1}}
            ),
        }
    )


def embedded_conflicts(policy: Policy) -> Iterator[Conflict]:
    yield from missing_worker_requests(policy)
    yield from unknown_flavor_sizes(policy)
    for tenant in policy.tenants:
        has_only_own_pods = policy.pools_of[tenant.name] and not policy.task_pools_of[tenant.name]
        if tenant.spec.queue != "sublet" and not (tenant.name in policy.children_of or has_only_own_pods):
            message = "must be sublet here, where workers get their tasks from the gateway"
            yield Conflict(tenant, ("spec", "queue"), message)
    # Nothing creates a pod here, so a Pool with a selector stays empty.
    for pool in (pool for pool in policy.pools if pool.spec.selector is None):
        limited = whole_capacity(policy.grid_of[pool.spec.tenant], policy).keys()
        asked = {"pods", *(name for name, amount in pool.spec.worker.requests.items() if amount)}
        if pool.spec.max_replicas is None and not limited & asked:
            message = "names nothing that the Grid's capacity limits, so every task would start a process"
            yield Conflict(pool, ("spec", "worker", "requests"), message)
