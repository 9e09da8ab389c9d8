"""The nodes that a pool's pod affinity, anti-affinity and topology spread leave to its next worker."""

from collections import Counter
from collections.abc import Iterator, Mapping

from sublet.cluster.constraints import OWN_TAINTS, TopologyRule, selects
from sublet.frame.roster import Roster
from sublet.frame.shapes import Peers
from sublet.scaler.parts import Booking, Node, Pool, Worker


class Topology:
    def __init__(self, roster: Roster, pools: Mapping[str, Pool]) -> None:
        self._roster, self._pools = roster, pools

    def feasible(self, pool: Pool, *, now: bool, without: Booking | None = None) -> dict[str, Node]:
        """Where a worker may go once all that is planned has happened and, if it starts `now`, also now."""
        nodes = pool.reach.nodes
        for peers in pool.peers:
            for planned in (True, False) if now else (True,):
                counts = self._by_domain(pool, peers, planned, without)
                allowed = self._allowed(pool, peers, counts)
                key = peers.rule.topology_key
                nodes = {name: node for name, node in nodes.items() if self._domain(name, key) in allowed}
        return nodes

    def repellers(self, pool: Pool, node: Node) -> list[Worker]:
        """The workers of other tenants that keep the pool off a node, by an anti-affinity or a host port."""
        found: dict[Worker, None] = {}
        for peers in (each for each in pool.peers if each.rule.kind == "anti-affinity"):
            key = peers.rule.topology_key
            if (domain := self._domain(node.name, key)) is not None:
                near = (
                    w for w in self._workers(peers) if w.node and self._domain(w.node.name, key) == domain
                )
                found.update((worker, None) for worker in near if worker.pool.tenant is not pool.tenant)
        return list(found)

    def _workers(self, peers: Peers) -> Iterator[Worker]:
        for key, revision in peers.workers:
            if (pool := self._pools.get(key)) is not None:
                yield from (worker for worker in pool.workers.values() if worker.revision == revision)

    def _domain(self, node: str, key: str) -> str | None:
        return seen.labels.get(key) if (seen := self._roster.nodes.get(node)) else None

    def _by_domain(
        self, pool: Pool, peers: Peers, planned: bool, without: Booking | None
    ) -> Counter[str | None]:
        counts: Counter[str | None] = Counter()
        for node, count in self._by_node(peers, planned, without):
            if self._takes_part(pool, peers.rule, node):
                counts[self._domain(node, peers.rule.topology_key)] += count
        del counts[None]
        return counts

    def _by_node(self, peers: Peers, planned: bool, without: Booking | None) -> Iterator[tuple[str, int]]:
        yield from peers.others.items()
        for worker in self._workers(peers):
            going = planned and worker.stage not in (None, "draining", "displaced", "stuck")
            if worker.node and not (going or (peers.rule.kind == "spread" and worker.killed_at is not None)):
                yield worker.node.name, 1
        for key, revision in peers.workers if planned else ():
            if (pool := self._pools.get(key)) is not None and pool.revision == revision:
                bookings = (*pool.claims, *pool.loans)
                yield from ((each.node.name, 1) for each in bookings if each is not without)

    def _allowed(self, pool: Pool, peers: Peers, counts: Counter[str | None]) -> set[str | None]:
        """The domains that the rule allows. `None` stands for the nodes that lack its topology key."""
        rule = peers.rule
        names = [name for name in self._roster.nodes if self._takes_part(pool, rule, name)]
        domains = {self._domain(name, rule.topology_key) for name in names} - {None}
        if rule.kind == "anti-affinity":
            return {None, *domains} - counts.keys()
        if rule.kind == "affinity":
            # The first of a group of pods that seek each other may go anywhere.
            return domains if peers.counts_itself and not counts else set(counts)
        fewest = min(counts[each] for each in domains) if len(domains) >= max(1, rule.min_domains) else 0
        return {each for each in domains if counts[each] + peers.counts_itself - fewest <= rule.max_skew}

    def _takes_part(self, pool: Pool, rule: TopologyRule, name: str) -> bool:
        """A spread leaves out the nodes that its policies tell it to."""
        if rule.kind != "spread":
            return True
        if (node := self._roster.nodes.get(name)) is None:
            return False
        constraints = self._roster.shape_of(pool.key).constraints
        selector = self._roster.policy.grid_of[pool.tenant.name].spec.node_selector | pool.spec.node_selector
        selected = selects(selector, node.labels) and constraints.select(name, node.labels)
        tolerated = constraints.tolerate(taint for taint in node.taints if taint.key not in OWN_TAINTS)
        return (selected or not rule.honors_node_affinity) and (tolerated or not rule.honors_taints)
