"""Builds the simulated cluster for a policy, and adapts the policy to that cluster."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.adapters.files.cluster import ClusterFile
from sublet.api.envelope import Envelope
from sublet.api.events import NodeMetric
from sublet.api.policy import Conflict, Grid, Policy, Pool, Tenant
from sublet.controllers.framework.cache import at_least
from sublet.controllers.framework.cluster import Deployment, Node, Template
from sublet.controllers.framework.cluster.objects import PROGRESS_DEADLINE_S
from sublet.controllers.framework.constraints import HOSTNAME, TOKEN, Constraints, Toleration, selects
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.resources import ONE, UNLIMITED, Resources, thousandths
from sublet.simulation.engine import Engine
from sublet.simulation.node_autoscaler import NodeAutoscaler

AnyObject = TypeVar("AnyObject", Grid, Tenant, Pool)

_FOR_EVER_S = 10**9
_GRID_LABEL = "sublet.dev/grid"


def missing_worker_requests(policy: Policy) -> Iterator[Conflict]:
    for pool in policy.pools:
        if not any(pool.spec.worker.requests.values()):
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
    taints: Iterable[str] = (),
) -> Policy:
    """Create the workloads and nodes that the policy refers to. Return the policy as it applies there."""
    if node_per_grid:
        policy = _without_placement(policy)
        for grid in policy.grids:
            cluster.put_node(_whole_grid(grid, policy), start)
    tolerations = tuple(Toleration(key) for key in dict.fromkeys(taints) if key != TOKEN)
    for pool in policy.pools:
        _put_target(pool, cluster, start, tolerations)
    return policy


def build_engine(policy: Policy, nodes: ClusterFile | None, pod_start_s: float, start: float) -> Engine:
    cluster = SimulatedCluster(pod_start_s)
    taints = [taint.key for group in (nodes.node_groups if nodes else ()) for taint in group.taints]
    policy = populate_cluster(cluster, policy, start, node_per_grid=nodes is None, taints=taints)
    # Simulated workers never hang, so an endless lease saves simulating its renewals.
    policy = _policy_with(policy, tenants=[_with(tenant, lease=_FOR_EVER_S) for tenant in policy.tenants])
    autoscaler = NodeAutoscaler(cluster, nodes.node_groups, start) if nodes else None
    return Engine(policy, cluster, start, autoscaler)


def whole_capacity(grid: Grid, policy: Policy) -> Resources:
    """With no nodes to measure, a grid that states no capacity has what its tenants reserve."""
    reservations = [thousandths(tenant.spec.reserved_at_most) for tenant in policy.tenants_of(grid)]
    reserved = {name: sum(r.get(name, 0) for r in reservations) for each in reservations for name in each}
    return thousandths(grid.spec.capacity) or reserved


def _whole_grid(grid: Grid, policy: Policy) -> Node:
    """Make one node that stands for the grid. A resource that the capacity does not name is unlimited."""
    requested = ["pods", *(name for pool in policy.pools for name in pool.spec.worker.requests)]
    allocatable = dict.fromkeys(requested, UNLIMITED) | whole_capacity(grid, policy)
    return Node(grid.name, allocatable, grid.spec.node_selector | {HOSTNAME: grid.name})


def _put_target(
    pool: Pool, cluster: SimulatedCluster, start: float, tolerations: tuple[Toleration, ...]
) -> None:
    """There is no real pod template, so a pool with a node selector is taken to tolerate every taint."""
    constraints = Constraints(tolerations=tolerations if pool.spec.node_selector else ())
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
    """With one node for each grid, node selectors and Headrooms have no meaning, so drop them."""
    grids = [_with(grid, node_selector={_GRID_LABEL: grid.name}) for grid in policy.grids]
    pools = [_with(pool, node_selector={}) for pool in policy.pools]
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
    tenants = [_with(t, lend_limit=dict.fromkeys(t.spec.reserved_at_most, 0)) for t in policy.tenants]
    return _policy_with(policy, tenants=tenants)


def without_sources(policy: Policy) -> Policy:
    """A workload's rows stand in for what the sources would read."""
    return _policy_with(policy, pools=[_with(p, sources=(), fallback_replicas=None) for p in policy.pools])


def _policy_with(policy: Policy, **objects: object) -> Policy:
    return Policy.model_validate(
        {kind: getattr(policy, kind) for kind in Policy.model_fields} | objects, by_name=True
    )


def _with(original: AnyObject, **fields: object) -> AnyObject:
    return original.model_copy(update={"spec": original.spec.model_copy(update=fields)})
