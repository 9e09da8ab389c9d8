"""Makes a Tenant of each ClusterQueue, and a department of each Cohort.

Each quota bears on what the others may borrow, so either all of them are carried over or none is.
"""

from collections import Counter
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from sublet.migration.documents import Conversion, ImportOptions, document, quantity
from sublet.migration.kueue.flavors import ImportedFlavors
from sublet.migration.kueue.local_queues import LocalQueue, add_pools, read_local_queues
from sublet.migration.kueue.queues import QuotaNode, read_node
from sublet.migration.manifest import KUEUE, Manifest, Manifests, NotConvertibleError, Remark

_WHY_LEFT_OUT = {
    "ResourceFlavor": "No quota that was carried over names it.",
    "LocalQueue": "It has no Pool, since its ClusterQueue has no Tenant.",
    "Workload": "It stands for a Job that Kueue has seen. Let that finish under Kueue.",
    "WorkloadPriorityClass": "Pods wait in the order of their own priority. Give them a PriorityClass.",
}


def has_quotas(manifests: Manifests) -> bool:
    return bool(_quota_manifests(manifests))


def add_tenants(result: Conversion, manifests: Manifests, options: ImportOptions) -> list[dict[str, Any]]:
    """Add their Pools too, and return the flavors that the Grid needs for them."""
    given, remarks, obstacles = _quota_manifests(manifests), list[Remark](), list[Remark]()
    result.carried_over.update(given)
    nodes = []
    for manifest in given:
        try:
            nodes.append(read_node(manifest, remarks))
        except NotConvertibleError as error:
            obstacles += error.remarks
    try:
        flavors = ImportedFlavors([quota for node in nodes for quota in node.quotas], manifests, remarks)
        for_the_grid, tree = flavors.for_the_grid(), _QuotaTree(nodes, flavors, result.names_of("Tenant"))
    except NotConvertibleError as error:
        obstacles += error.remarks
    if obstacles:
        advice = "It has no Tenant, since quotas are carried over together or not at all."
        result.left_out += [*obstacles, *(Remark(each, (), advice) for each in given)]
        return []
    if options.grid_spec is None:
        advice = f"Grid {options.grid} needs a flavor of this name, with these labels as its nodeSelector."
        needed = {flavor["name"] for flavor in for_the_grid}
        remarks += (Remark(each, (), advice) for each in flavors.used if each.name in needed)
    result.differences += [*remarks, *tree.remarks]
    queues = list(read_local_queues(result, manifests, {n.name: n for n in nodes if not n.is_cohort}))
    _list_namespaces(queues)
    result.policy += tree.tenants(options.grid)
    add_pools(result, manifests, queues, tree.names)
    result.carried_over.update(flavors.used)
    return for_the_grid


def why_not_a_tenant(manifest: Manifest) -> str | None:
    """Why nothing stands for this object, if it is Kueue's."""
    if manifest.kind in ("ClusterQueue", "Cohort", "LocalQueue") and manifest.group != KUEUE:
        return f"The importer reads this kind only in the API group {KUEUE}."
    if not manifest.group.endswith(KUEUE):
        return None
    return _WHY_LEFT_OUT.get(manifest.kind, "Sublet has nothing like this kind. Keep Kueue for it.")


def _list_namespaces(queues: Iterable[LocalQueue]) -> None:
    """A ClusterQueue that does not select its namespaces by name gets those of its LocalQueues."""
    for queue in [each for each in queues if each.cluster_queue.namespaces is None]:
        node = queue.cluster_queue
        node.namespaces = sorted({queue.namespace, *(node.namespaces or ())})


def _quota_manifests(manifests: Manifests) -> list[Manifest]:
    return [*manifests.of_kind(KUEUE, "Cohort"), *manifests.of_kind(KUEUE, "ClusterQueue")]


class _QuotaTree:
    def __init__(self, nodes: list[QuotaNode], flavors: ImportedFlavors, taken_names: Iterable[str]) -> None:
        self._flavors = flavors
        self._amount_names = list(dict.fromkeys(flavors.amount_name(q) for n in nodes for q in n.quotas))
        cohorts = {node.parent: QuotaNode(node.parent, is_cohort=True) for node in nodes if node.parent}
        cohorts |= {node.name: node for node in nodes if node.is_cohort}
        queues = [node for node in nodes if not node.is_cohort]
        self._parent_of = {node: cohorts.get(node.parent) for node in (*cohorts.values(), *queues)}
        self._top_down = [*_top_down(cohorts), *queues]
        self.remarks: list[Remark] = []
        self.names: dict[QuotaNode, str] = {}
        taken = set(taken_names)
        for node in (*queues, *cohorts.values()):
            taken.add(self._name(node, taken))

    def tenants(self, grid: str) -> list[dict[str, Any]]:
        """A Cohort's quota comes on top of its children's, and a department's reservation includes theirs."""
        totals = {node: Counter[str]() for node in self._top_down}
        for node in reversed(self._top_down):
            for quota in node.quotas:
                totals[node][self._flavors.amount_name(quota)] += quota.nominal
            if parent := self._parent_of[node]:
                totals[parent].update(totals[node])
        return [
            document("Tenant", self.names[node], {"grid": grid, **self._spec(node, totals[node])})
            for node in self._top_down
        ]

    def _spec(self, node: QuotaNode, total: Counter[str]) -> dict[str, Any]:
        parent = self._parent_of[node]
        borrow_limit = self._limits(node, [quota.borrowing_limit for quota in node.quotas])
        # The root of a tree borrows from nobody, and a ClusterQueue borrows only what it lists.
        if parent is None:
            borrow_limit = dict.fromkeys(self._amount_names, 0)
        elif not node.is_cohort:
            borrow_limit |= {name: 0 for name in self._amount_names if name not in total}
        spec = {
            "parent": self.names[parent] if parent else None,
            "reserved": _quantities(total) if node.quotas else None,
            "borrowLimit": _quantities(borrow_limit),
            "lendLimit": _quantities(self._limits(node, [quota.lending_limit for quota in node.quotas])),
            "weight": node.weight if node.weight != 1 else None,
            "namespaces": node.namespaces,
        }
        return {key: value for key, value in spec.items() if value not in (None, {})}

    def _limits(self, node: QuotaNode, limits: list[int | None]) -> dict[str, int]:
        """Where flavors have been merged, their limits add up, and one without a limit lifts the others'."""
        merged: dict[str, int | None] = {}
        for quota, limit in zip(node.quotas, limits, strict=True):
            before = merged.get(name := self._flavors.amount_name(quota), 0)
            merged[name] = None if before is None or limit is None else before + limit
        return {name: limit for name, limit in merged.items() if limit is not None}

    def _name(self, node: QuotaNode, taken: set[str]) -> str:
        name = node.name
        while name in taken:
            name += "-cohort" if node.is_cohort else "-queue"
        if name != node.name and node.origin:
            advice = f"Another Tenant has this name, so its Tenant is {name}."
            self.remarks.append(Remark(node.origin, ("metadata", "name"), advice))
        self.names[node] = name
        return name


def _top_down(cohorts: dict[str, QuotaNode]) -> list[QuotaNode]:
    parents = {name: [node.parent] if node.parent else [] for name, node in cohorts.items()}
    try:
        return [cohorts[name] for name in TopologicalSorter(parents).static_order()]
    except CycleError as error:
        cycle = sorted(set(error.args[1]))
        origin = cohorts[cycle[0]].origin
        assert origin is not None
        advice = f"These Cohorts are each other's parents: {', '.join(cycle)}."
        raise NotConvertibleError(Remark(origin, ("spec", "parentName"), advice)) from None


def _quantities(amounts: dict[str, int]) -> dict[str, int | str]:
    return {name: quantity(amount) for name, amount in amounts.items()}
