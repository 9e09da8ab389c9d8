"""Finds a cool node that can take a pod, without trying every node.

A set of nodes is a bitmask, with the coolest node in the lowest bit. Each need of a pod selects the set of
nodes that have enough of it, and those sets are intersected.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate
from operator import le, or_

from sublet.controllers.balancer.candidates import MoveCandidate
from sublet.controllers.balancer.load import minus, shares_of
from sublet.controllers.balancer.snapshot import GridSnapshot, NodeUsage
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import TOKEN, Constraints, Taint

_NO_CONSTRAINTS = Constraints()


class _AmountIndex:
    """Finds the set of nodes that have at least a given amount of one resource."""

    def __init__(self, amounts: Sequence[int]) -> None:
        order = sorted(range(len(amounts)), key=amounts.__getitem__)
        self._sorted = [amounts[bit] for bit in order]
        self._sets = [*accumulate((1 << bit for bit in reversed(order)), or_, initial=0)][::-1]

    def at_least(self, amount: int) -> int:
        return self._sets[bisect_left(self._sorted, amount)]


class Destinations:
    def __init__(self, nodes: Iterable[NodeUsage], snapshot: GridSnapshot) -> None:
        self.nodes = sorted(nodes, key=lambda n: (max(shares_of(n.load, n.reading.size)), n.node.name))
        self._cache = snapshot.cache
        self._spare_load = [minus(usage.ceiling, usage.load) for usage in self.nodes]
        self._free = [usage.free(snapshot.pods) for usage in self.nodes]
        self._labelled: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._tainted: defaultdict[tuple[Taint, ...], int] = defaultdict(int)
        self._of_flavor: defaultdict[str | None, int] = defaultdict(int)
        self._flavored_resources = self._cache.policy.flavored_resources(snapshot.grid)
        for bit, usage in enumerate(self.nodes):
            self._of_flavor[self._cache.flavor_of(usage.node)] |= 1 << bit
            self._tainted[_taints_of(usage.node)] |= 1 << bit
            for label in usage.node.labels.items():
                self._labelled[label] |= 1 << bit
        self._feasible: dict[Hashable, int] = {}
        self._rebuild_indexes()

    def _rebuild_indexes(self) -> None:
        self._by_spare_load = [_AmountIndex(amounts) for amounts in zip(*self._spare_load, strict=True)]
        self._by_free = {
            name: _AmountIndex([free.get(name, 0) for free in self._free])
            for name in {name for free in self._free for name in free}
        }
        # The indexes overstate what is left on nodes that were booked since. Many misses cause a rebuild.
        self._booked = self._misses = 0

    def feasible(self, candidate: MoveCandidate, source: Node) -> int:
        """The set of nodes whose labels and taints allow the pod, which now runs on `source`."""
        if planned_as := candidate.planned_as:
            flavor, token = self._cache.flavor_of(source), self._cache.pool_for(planned_as).spec.token
            if (planned_as, flavor) not in self._feasible:
                suits = (self._cache.suits(each.node, planned_as, token) for each in self.nodes)
                nodes = sum(allowed << bit for bit, allowed in enumerate(suits))
                self._feasible[planned_as, flavor] = nodes & self._as_good_as(flavor, planned_as)
            return self._feasible[planned_as, flavor]
        profile = candidate.pod and candidate.pod.profile
        needs = profile.constraints if profile else _NO_CONSTRAINTS
        key = (tuple(needs.node_selector.items()), needs.affinity, needs.tolerations)
        if key not in self._feasible:
            self._feasible[key] = self._allowing(needs)
        return self._feasible[key]

    def _as_good_as(self, flavor: str | None, planned_as: str) -> int:
        """A move neither changes the quota that a worker counts in, nor takes it to a less liked flavor."""
        listed = self._cache.pool_for(planned_as).spec.flavors
        if any(map(self._cache.requests_of(planned_as).get, self._flavored_resources)):
            return self._of_flavor[flavor]
        if flavor in listed:
            return sum(self._of_flavor[name] for name in set(listed[: listed.index(flavor) + 1]))
        return sum(self._of_flavor.values())

    def _allowing(self, constraints: Constraints) -> int:
        nodes = sum(group for taints, group in self._tainted.items() if constraints.tolerate(taints))
        for label in constraints.node_selector.items():
            nodes &= self._labelled.get(label, 0)
        if constraints.affinity:
            places = ((bit, self.nodes[bit].node) for bit in _bits(nodes))
            return sum(constraints.select(node.name, node.labels) << bit for bit, node in places)
        return nodes

    def find(self, candidate: MoveCandidate, nodes: int) -> int | None:
        """The bit of the coolest of `nodes` on which the pod fits. Nodes with no booking yet come first."""
        if self._misses > len(self.nodes):
            self._rebuild_indexes()
        for index, amount in zip(self._by_spare_load, candidate.load, strict=True):
            if not (nodes := nodes & index.at_least(amount)):
                return None
        for name, amount in candidate.requests.items():
            if amount:
                nodes &= self._by_free[name].at_least(amount) if name in self._by_free else 0
        for bit in _bits(nodes & ~self._booked or nodes):
            if self._fits(candidate, bit):
                return bit
            self._misses += 1
        return None

    def book(self, candidate: MoveCandidate, bit: int) -> NodeUsage:
        """Count the pod on the node that `find` returned."""
        usage = self.nodes[bit]
        usage.add_incoming(candidate.load, candidate.requests)
        self._spare_load[bit] = minus(usage.ceiling, usage.load)
        for name, amount in candidate.requests.items():
            self._free[bit][name] = self._free[bit].get(name, 0) - amount
        self._booked |= 1 << bit
        return usage

    def _fits(self, candidate: MoveCandidate, bit: int) -> bool:
        return all(map(le, candidate.load, self._spare_load[bit])) and all(
            amount <= self._free[bit][name] for name, amount in candidate.requests.items() if amount
        )


def _taints_of(node: Node) -> tuple[Taint, ...]:
    """A token keeps other pods off, even where it is only a label."""
    return node.taints if node.token is None else (*node.taints, Taint(TOKEN, node.token))


def _bits(nodes: int) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest
