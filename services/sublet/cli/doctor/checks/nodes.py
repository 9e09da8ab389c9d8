"""Checks that the nodes cover the reservations, and that each pool's workers have a node to run on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from sublet.adapters.cluster.kubernetes.read.constraints import read_constraints
from sublet.adapters.cluster.kubernetes.read.objects import read_node
from sublet.adapters.display.text import counted
from sublet.api.policy import Grid
from sublet.api.policy.departments import whole_reservations
from sublet.api.policy.flavors import counted_in, flavor_of
from sublet.api.policy.schedule import policy_at
from sublet.cli.doctor.findings import Finding, amount_of, some_of
from sublet.cli.doctor.snapshot import ClusterSnapshot, PoolWorkload, subject_of
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import OWN_TAINTS, TOKEN, selects
from sublet.controllers.framework.resources import thousandths

FreeByNode = dict[str, Counter[str]]
"""By node, its allocatable less the requests of the pods that are not workers."""


def check_nodes(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    if "Node" not in snapshot.lists:
        return
    policy = snapshot.policy
    nodes = [read_node(each) for each in snapshot.all("Node")]
    available = _available(nodes, snapshot)
    nodes_of = defaultdict(list)
    for node in nodes:
        if grid := next((g for g in policy.grids if selects(g.spec.node_selector, node.labels)), None):
            nodes_of[grid.name].append(node)
    for workload in snapshot.workloads.values():
        yield from _contradicted_flavors(workload, policy.grid_of[workload.pool.spec.tenant])
    # An elastic grid's nodes come when pods wait for them.
    for grid in (grid for grid in policy.grids if not grid.spec.elastic):
        if not (own := nodes_of[grid.name]):
            yield _without_nodes(grid, nodes)
            continue
        yield from _flavors_without_nodes(grid, own)
        free: Counter[str] = Counter()
        for node in filter(_is_open, own):
            amounts = available[node.name]
            free.update(counted_in(amounts, flavor_of(node.labels, grid.spec.flavors), amounts))
        yield from _overbooking(grid, free, snapshot)
        for workload in snapshot.workloads.values():
            if policy.grid_of[workload.pool.spec.tenant] is grid:
                yield from _without_a_node(workload, grid, own, available)
        for pool in (each for each in policy.pools if each.spec.selector):
            labels = pool.spec.node_selector
            if policy.grid_of[pool.spec.tenant] is grid and not any(selects(labels, n.labels) for n in own):
                message = f"Its pods can run nowhere. No node of its Grid has the labels {_labels(labels)}."
                fix = "Correct the Pool's nodeSelector, or label the nodes."
                yield Finding("error", "NoNodeFits", subject_of(pool), message, fix)


def _available(nodes: list[Node], snapshot: ClusterSnapshot) -> FreeByNode:
    available = {node.name: Counter(node.allocatable) for node in nodes}
    workers = {pod.uid for workload in snapshot.workloads.values() for pod in workload.pods}
    workers.update(pod.uid for pods in snapshot.selected.values() for pod in pods)
    for pod in snapshot.pods:
        if pod.node in available and not (pod.uid in workers or pod.seat or pod.placeholder or pod.ended):
            available[pod.node] -= Counter(pod.requests)
    return available


def _is_open(node: Node) -> bool:
    return node.down_since is None and not node.cordoned


def _without_nodes(grid: Grid, nodes: list[Node]) -> Finding:
    selector = grid.spec.node_selector
    message = f"No node has the labels {_labels(selector)}." if selector else "The cluster has no nodes."
    if any(selects(selector, node.labels) for node in nodes):
        message = "Each node that it selects belongs to an earlier Grid, in the order of their names."
    fix = "Correct the Grids' nodeSelector or label the nodes. If an autoscaler adds them, set elastic."
    return Finding("error", "NoNodes", f"Grid {grid.name}", message, fix)


def _flavors_without_nodes(grid: Grid, nodes: list[Node]) -> Iterator[Finding]:
    found = {flavor_of(node.labels, grid.spec.flavors) for node in nodes}
    for flavor in (each for each in grid.spec.flavors if each.name not in found):
        cause = f"none has the labels {_labels(flavor.node_selector)}"
        if any(selects(flavor.node_selector, node.labels) for node in nodes):
            cause = "each that it selects has an earlier flavor"
        message = f"None of its nodes has the flavor {flavor.name}: {cause}."
        fix = "Correct the flavors' nodeSelector or their order, or label the nodes."
        yield Finding("warning", "FlavorWithoutNodes", f"Grid {grid.name}", message, fix)


def _contradicted_flavors(workload: PoolWorkload, grid: Grid) -> Iterator[Finding]:
    """This needs no nodes, so it works in an elastic grid too."""
    spec = workload.pool.spec
    required = [*spec.node_selector.items(), *workload.spec.get("nodeSelector", {}).items()]
    for flavor in (each for each in grid.spec.flavors if each.name in spec.flavors):
        if clash := {key: value for key, value in required if flavor.node_selector.get(key, value) != value}:
            message = (
                f"It lists the flavor {flavor.name} ({_labels(flavor.node_selector)}), "
                f"but its workers need the labels {_labels(clash)}."
            )
            fix = "Correct the nodeSelector of the Pool or its pod template, or drop the flavor."
            yield Finding("warning", "FlavorContradicted", subject_of(workload.pool), message, fix)


def _overbooking(grid: Grid, free: Counter[str], snapshot: ClusterSnapshot) -> Iterator[Finding]:
    policy, _ = policy_at(snapshot.policy, snapshot.time)
    whole = whole_reservations(policy)
    # A department's total includes its children's, but it may lack their amounts by flavor.
    booked = {tenant.name: Counter(thousandths(whole[tenant.name])) for tenant in policy.tenants_of(grid)}
    for tenant in (tenant for tenant in reversed(policy.top_down) if tenant.name in booked):
        if tenant.spec.parent is not None:
            named = whole[tenant.spec.parent]
            booked[tenant.spec.parent].update(
                {k: n for k, n in booked[tenant.name].items() if k not in named}
            )
    reserved = {name: each for name, each in booked.items() if policy.tenant_named[name].spec.parent is None}
    for resource, total in sum(reserved.values(), Counter[str]()).items():
        if total > free[resource]:
            largest = max(reserved, key=lambda tenant: reserved[tenant][resource])
            message = (
                f"Its tenants reserve {amount_of(resource, total)}, but its Ready, uncordoned nodes have "
                f"{amount_of(resource, free[resource])} beside the pods that are not workers. "
                f"Tenant {largest} reserves the most: {amount_of(resource, reserved[largest][resource])}."
            )
            fix = "Add nodes, move other pods off them, or lower the reservations."
            yield Finding("error", "Overbooked", f"Grid {grid.name}", message, fix)


def _without_a_node(
    workload: PoolWorkload, grid: Grid, nodes: list[Node], available: FreeByNode
) -> Iterator[Finding]:
    """Filter the grid's nodes step by step, as the scheduler does, and name the filter that leaves none."""
    spec = workload.pool.spec
    constraints = read_constraints(workload.spec)
    size = workload.size
    # A token that no node carries only tells pools apart.
    has_token_nodes = spec.token is not None and any(node.token == spec.token for node in nodes)
    wanted = ", ".join(amount_of(name, amount) for name, amount in size.items() if name != "pods")
    steps: list[tuple[Callable[[Node], bool], str, str]] = [
        (
            lambda node: selects(spec.node_selector, node.labels),
            f"has the labels {_labels(spec.node_selector)}",
            "Correct the Pool's nodeSelector, or label the nodes.",
        ),
        (
            lambda node: constraints.select(node.name, node.labels),
            "meets the nodeSelector and node affinity of its pod template",
            "Correct the pod template, or label the nodes.",
        ),
        (
            lambda node: not spec.flavors or flavor_of(node.labels, grid.spec.flavors) in spec.flavors,
            f"has one of its flavors, {', '.join(spec.flavors)}",
            "Correct the Pool's flavors, or the selectors of the Pool and its pod template.",
        ),
        (
            lambda node: node.token == spec.token or not has_token_nodes,
            f"carries its token {spec.token}",
            "Correct the Pool's token or its selectors.",
        ),
        (
            lambda node: constraints.tolerate(
                each for each in node.taints if each.key not in (TOKEN, *OWN_TAINTS)
            ),
            "is free of taints that its pods do not tolerate",
            "Add a toleration to the pod template.",
        ),
        (_is_open, "is Ready and uncordoned", "Repair or uncordon those nodes."),
        (
            lambda node: Counter(size) <= available[node.name],
            f"has room for one worker ({wanted}) beside the pods that are not workers",
            "Lower the workers' requests, or add a larger node.",
        ),
    ]
    for passes, needed, fix in steps:
        if not (kept := list(filter(passes, nodes))):
            tried = f"{counted(len(nodes), 'candidate node')} ({some_of(node.name for node in nodes)})"
            message = f"Its workers can run nowhere. Of {tried}, none {needed}."
            yield Finding("error", "NoNodeFits", subject_of(workload.pool), message, fix)
            return
        nodes = kept


def _labels(selector: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in selector.items())
