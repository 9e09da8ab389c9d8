"""Builds the simulated cluster for a policy, and adapts the policy to that cluster."""

from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from sublet.accounting.amounts import flavors_for, highest_reservations
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.adapters.files.cluster import ClusterFile
from sublet.api.envelope import Envelope
from sublet.api.events import NodeMetric, TaskSubmitted
from sublet.api.policy import Conflict, Grid, Policy, Pool, Tenant
from sublet.controllers.framework.cache import at_least
from sublet.controllers.framework.cluster import Deployment, Template
from sublet.controllers.framework.cluster.objects import PROGRESS_DEADLINE_S
from sublet.controllers.framework.constraints import Constraints, selects
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.resources import ONE, quantities
from sublet.simulation.engine import Engine
from sublet.simulation.grid_nodes import nodes_for, whole_capacity
from sublet.simulation.node_autoscaler import NodeAutoscaler, node_of
from sublet.simulation.own_pods import constraints_in, simulated_selector

AnyObject = TypeVar("AnyObject", Grid, Tenant, Pool)

_FOR_EVER_S = 10**9
_GRID_LABEL = "sublet.dev/grid"


def missing_worker_requests(policy: Policy) -> Iterator[Conflict]:
    for pool in policy.pools:
        if not (pool.spec.selector or any(pool.spec.worker.requests.values())):
            why = (
                "is needed, since a simulation has no pod template. For example: worker: {requests: {cpu: 1}}"
            )
            yield Conflict(pool, ("spec", "worker", "requests"), why)


def populate_cluster(
    cluster: SimulatedCluster,
    policy: Policy,
    start: float,
    *,
    node_per_grid: bool,
    taints: Collection[str] = (),
) -> Policy:
    """Create the workloads and nodes that the policy refers to. Return the policy as it applies there."""
    if node_per_grid:
        policy = _without_placement(policy)
        for grid in policy.grids:
            for node in nodes_for(grid, policy):
                cluster.put_node(node, start)
    for pool in policy.pools:
        if pool.spec.selector is None:
            _put_target(pool, cluster, start, constraints_in(pool, taints))
    return policy


def build_engine(policy: Policy, nodes: ClusterFile | None, pod_start_s: float, start: float) -> Engine:
    cluster = SimulatedCluster(pod_start_s)
    policy = populate_cluster(cluster, policy, start, node_per_grid=nodes is None, taints=taints_of(nodes))
    # Simulated workers never hang, so an endless lease saves simulating its renewals.
    policy = _policy_with(policy, tenants=[_with(tenant, lease=_FOR_EVER_S) for tenant in policy.tenants])
    autoscaler = NodeAutoscaler(cluster, nodes.node_groups, start) if nodes else None
    return Engine(policy, cluster, start, autoscaler)


def taints_of(nodes: ClusterFile | None) -> list[str]:
    return [taint.key for group in (nodes.node_groups if nodes else ()) for taint in group.taints]


def flavors_by_pool(policy: Policy, nodes: ClusterFile | None) -> dict[str, list[str | None]]:
    """Return the flavors of the simulated nodes on which each pool can run."""
    if nodes is None:
        policy = _without_placement(policy)
        kinds = [node for grid in policy.grids for node in nodes_for(grid, policy)]
    else:
        kinds = [node_of(group, 1) for group in nodes.node_groups]
    return {pool.key: flavors_for(pool, policy.grid_of[pool.spec.tenant], kinds) for pool in policy.pools}


def _put_target(pool: Pool, cluster: SimulatedCluster, start: float, constraints: Constraints) -> None:
    namespace = pool.metadata.namespace
    name = name_of(pool.target)
    requests = at_least({"pods": ONE}, pool)
    if pool.target_kind == "PodTemplate":
        cluster.put_template(Template(namespace, name, requests, constraints), start)
    else:
        deadline_s = max(PROGRESS_DEADLINE_S, 2 * cluster.pod_start_s)
        deployment = Deployment(namespace, name, 0, requests, constraints, progress_deadline_s=deadline_s)
        cluster.put_deployment(deployment, start)


def _without_placement(policy: Policy) -> Policy:
    """With no real nodes, Headrooms have no meaning, nor have selectors of anything but a flavor's labels."""
    grids = []
    for grid in policy.grids:
        # The nodes of the flavors overlap in the other resources, so the grid itself must limit those.
        capacity = quantities(whole_capacity(grid, policy)) if grid.spec.flavors else grid.spec.capacity
        grids.append(_with(grid, node_selector={_GRID_LABEL: grid.name}, capacity=capacity))
    pools = []
    for pool in policy.pools:
        grid_of_pool = policy.grid_of.get(pool.spec.tenant)
        flavors = grid_of_pool.spec.flavors if grid_of_pool else ()
        labels = {key for flavor in flavors for key in flavor.node_selector}
        pools.append(
            _with(pool, node_selector={k: v for k, v in pool.spec.node_selector.items() if k in labels})
        )
    return _policy_with(policy, grids=grids, pools=pools, headrooms=())


def with_grid_label(envelope: Envelope, policy: Policy) -> Envelope:
    """Give a node that is known only from `node-metric` the label that replaces its grid's selector."""
    if isinstance(metric := envelope.event, NodeMetric):
        labels = metric.labels or {}
        if grid := next((grid for grid in policy.grids if selects(grid.spec.node_selector, labels)), None):
            labelled = metric.model_copy(update={"labels": labels | {_GRID_LABEL: grid.name}})
            return envelope._replace(event=labelled)
    return envelope


def without_lending(policy: Policy) -> Policy:
    """No level lends anything. What a department reserves beyond its children stays open to its own teams."""
    reserved = highest_reservations(policy)
    tenants = [_with(t, lend_limit=dict.fromkeys(reserved[t.name], 0)) for t in policy.tenants]
    return _policy_with(policy, tenants=tenants)


def without_sources(policy: Policy) -> Policy:
    """A workload's rows stand in for what the sources would read."""
    return _policy_with(policy, pools=[_with(p, sources=(), fallback_replicas=None) for p in policy.pools])


def for_own_pods(policy: Policy, pods: Iterable[TaskSubmitted]) -> Policy:
    """Have each selector find these pods, and its Pool name their resources, so that the nodes have those."""
    if not policy.selector_pools_in:
        return policy
    names = dict.fromkeys((name for pod in pods for name in pod.requests), 0)

    def adapted(pool: Pool) -> Pool:
        worker = pool.spec.worker.model_copy(update={"requests": names | pool.spec.worker.requests})
        return _with(pool, selector=simulated_selector(pool), worker=worker)

    return _policy_with(policy, pools=[adapted(p) if p.spec.selector else p for p in policy.pools])


def _policy_with(policy: Policy, **objects: object) -> Policy:
    return Policy.model_validate(
        {kind: getattr(policy, kind) for kind in Policy.model_fields} | objects, by_name=True
    )


def _with(original: AnyObject, **fields: object) -> AnyObject:
    return original.model_copy(update={"spec": original.spec.model_copy(update=fields)})
