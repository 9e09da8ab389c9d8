"""Filters nodes by a pool's pod affinity, anti-affinity and topology spread, as kube-scheduler would.

A pod that is pinned to one node meets its own spread constraint trivially, so Sublet keeps the skew itself.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.constraints import OWN_TAINTS, TopologyRule, selects
from sublet.controllers.framework.shapes import TopologyPeers
from sublet.controllers.scaler.cache.model import Booking, NodeInfo, PoolInfo, WorkerInfo

Domains = dict[str, str]
"""By node, its value of a rule's topology key. A node that lacks the key, or takes no part, is left out."""


class _DomainCounts:
    """How many of the pods that one rule selects are in each domain."""

    def __init__(self, peers: TopologyPeers, domains: Domains, pods: Iterator[tuple[str, int]]) -> None:
        self._peers = peers
        self._domains = domains
        self._counts = counts = Counter(dict.fromkeys(domains.values(), 0))
        for node, count in pods:
            if node in domains:
                counts[domains[node]] += count
        self._total = counts.total()
        self._fewest = min(counts.values()) if len(counts) >= max(1, peers.rule.min_domains) else 0

    def allows(self, node: str, *, booked: bool = False) -> bool:
        """Whether one more worker may go to the node, or else the one that is `booked` there already."""
        rule, itself = self._peers.rule, self._peers.counts_itself
        if (domain := self._domains.get(node)) is None:
            return rule.kind == "anti-affinity"
        own = booked and itself
        others = self._counts[domain] - own
        if rule.kind == "anti-affinity":
            return not others
        if rule.kind == "affinity":
            # The first of a group of pods that seek each other may go anywhere.
            return others > 0 or (itself and self._total == own)
        return others + itself - min(self._fewest, others) <= rule.max_skew


class TopologyFilter:
    def __init__(self, cache: Cache, pools: Mapping[str, PoolInfo]) -> None:
        self._cache = cache
        self._pools = pools
        self._domains: dict[tuple[str, TopologyRule], Domains] = {}

    def forget_nodes(self) -> None:
        self._domains.clear()

    def feasible(self, pool: PoolInfo, *, now: bool) -> dict[str, NodeInfo]:
        """Where a worker may go once all that is planned has happened and, if it starts `now`, also now."""
        nodes = pool.nodes.open
        for planned in (True, False) if now else (True,):
            for counts in self._counts(pool, planned=planned):
                nodes = {name: node for name, node in nodes.items() if counts.allows(name)}
        return nodes

    def broken_booking(self, pool: PoolInfo) -> Booking | None:
        """The latest of the pool's bookings that its rules no longer allow."""
        bookings = [*pool.claims, *pool.loans]
        rules = self._counts(pool, planned=True) if bookings else []
        broken = (b for b in reversed(bookings) if not all(r.allows(b.node.name, booked=True) for r in rules))
        return next(broken, None)

    def conflicts(self, pool: PoolInfo) -> dict[str, list[WorkerInfo]]:
        """By node, the workers of other tenants that keep the pool off by anti-affinity or a host port."""
        found: dict[str, dict[WorkerInfo, None]] = {}
        for peers in (each for each in pool.template.peers if each.rule.kind == "anti-affinity"):
            domains, in_domain = self._domains_of(pool, peers.rule), dict[str, dict[WorkerInfo, None]]()
            for worker in self._workers(peers):
                if worker.node and worker.node.name in domains and worker.pool.tenant is not pool.tenant:
                    in_domain.setdefault(domains[worker.node.name], {})[worker] = None
            for node, domain in domains.items() if in_domain else ():
                found.setdefault(node, {}).update(in_domain.get(domain, {}))
        return {node: list(workers) for node, workers in found.items() if workers}

    def _counts(self, pool: PoolInfo, *, planned: bool) -> list[_DomainCounts]:
        return [
            _DomainCounts(each, self._domains_of(pool, each.rule), self._pods(each, planned))
            for each in pool.template.peers
        ]

    def _workers(self, peers: TopologyPeers) -> Iterator[WorkerInfo]:
        for key, revision in peers.workers:
            if (pool := self._pools.get(key)) is not None:
                yield from (worker for worker in pool.workers.all.values() if worker.revision == revision)

    def _pods(self, peers: TopologyPeers, planned: bool) -> Iterator[tuple[str, int]]:
        """Yield nodes, each with a number of the pods that the rule counts."""
        yield from peers.others.items()
        for worker in self._workers(peers):
            going = planned and worker.stage.frees_capacity and not worker.stage.is_unhurried
            if worker.node and not (going or (peers.rule.kind == "spread" and worker.killed_at is not None)):
                yield worker.node.name, 1
        for key, revision in peers.workers if planned else ():
            if (pool := self._pools.get(key)) is not None and pool.template.revision == revision:
                yield from ((each.node.name, 1) for each in (*pool.claims, *pool.loans))

    def _domains_of(self, pool: PoolInfo, rule: TopologyRule) -> Domains:
        if (pool.key, rule) not in self._domains:
            self._domains[pool.key, rule] = {
                name: node.labels[rule.topology_key]
                for name, node in self._cache.nodes.items()
                if rule.topology_key in node.labels and self._takes_part(pool, rule, name)
            }
        return self._domains[pool.key, rule]

    def _takes_part(self, pool: PoolInfo, rule: TopologyRule, name: str) -> bool:
        """A spread leaves nodes out according to its `nodeAffinityPolicy` and `nodeTaintsPolicy`."""
        if rule.kind != "spread":
            return True
        node, constraints = self._cache.nodes[name], self._cache.shape_of(pool.key).constraints
        selector = self._cache.policy.grid_of[pool.tenant.name].spec.node_selector | pool.spec.node_selector
        selected = selects(selector, node.labels) and constraints.select(name, node.labels)
        tolerated = constraints.tolerate(taint for taint in node.taints if taint.key not in OWN_TAINTS)
        return (selected or not rule.honors_node_affinity) and (tolerated or not rule.honors_taints)
