"""Finds a cool node that can take a pod, without trying each.

A set of nodes is an integer with a bit for each, the coolest lowest. Every need of a pod picks the set that
has enough of that, and the sets are intersected.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate
from operator import le, or_

from sublet.controllers.balancer.candidates import Candidate
from sublet.controllers.balancer.hosts import Host
from sublet.controllers.balancer.load import minus, shares_of
from sublet.controllers.balancer.pods import Pods
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import TOKEN, Constraints, Taint

_ANYWHERE = Constraints()


class _Ladder:
    """Which nodes have at least some amount."""

    def __init__(self, amounts: Sequence[int]) -> None:
        order = sorted(range(len(amounts)), key=amounts.__getitem__)
        self._rungs = [amounts[at] for at in order]
        self._sets = [*accumulate((1 << at for at in reversed(order)), or_, initial=0)][::-1]

    def at_least(self, amount: int) -> int:
        return self._sets[bisect_left(self._rungs, amount)]


class Vacancies:
    def __init__(self, hosts: Iterable[Host], cache: Cache, pods: Pods) -> None:
        self.hosts = sorted(hosts, key=lambda h: (max(shares_of(h.load, h.reading.size)), h.node.name))
        self._cache = cache
        self._room = [minus(host.ceiling, host.load) for host in self.hosts]
        self._free = [host.free(pods) for host in self.hosts]
        self._labelled: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._tainted: defaultdict[tuple[Taint, ...], int] = defaultdict(int)
        for at, host in enumerate(self.hosts):
            self._tainted[_taints_of(host.node)] |= 1 << at
            for label in host.node.labels.items():
                self._labelled[label] |= 1 << at
        self._welcome: dict[Hashable, int] = {}
        self._index()

    def _index(self) -> None:
        self._by_room = [_Ladder(amounts) for amounts in zip(*self._room, strict=True)]
        self._by_free = {
            name: _Ladder([free.get(name, 0) for free in self._free])
            for name in {name for free in self._free for name in free}
        }
        # The ladders overstate what is left on the nodes that have been given pods since.
        self._given = self._misses = 0

    def welcoming(self, candidate: Candidate) -> int:
        """The nodes whose labels and taints allow it."""
        profile = candidate.pod and candidate.pod.profile
        needs, pool = profile.constraints if profile else _ANYWHERE, candidate.pool
        kind = pool.key if pool else (tuple(needs.node_selector.items()), needs.affinity, needs.tolerations)
        if (nodes := self._welcome.get(kind)) is None:
            if pool:
                suits = self._cache.suits
                nodes = sum(suits(h.node, pool, pool.spec.token) << at for at, h in enumerate(self.hosts))
            else:
                nodes = self._allowing(needs)
            self._welcome[kind] = nodes
        return nodes

    def _allowing(self, needs: Constraints) -> int:
        tolerant = Constraints(tolerations=needs.tolerations)
        nodes = sum(group for taints, group in self._tainted.items() if tolerant.allow("", {}, taints))
        for label in needs.node_selector.items():
            nodes &= self._labelled.get(label, 0)
        if needs.affinity:
            places = ((at, self.hosts[at].node) for at in _each(nodes))
            return sum(needs.allow(node.name, node.labels, ()) << at for at, node in places)
        return nodes

    def find(self, candidate: Candidate, nodes: int) -> int | None:
        """The index of the coolest of these nodes with room for it. Those given nothing yet come first."""
        if self._misses > len(self.hosts):
            self._index()
        for ladder, amount in zip(self._by_room, candidate.load, strict=True):
            if not (nodes := nodes & ladder.at_least(amount)):
                return None
        for name, amount in candidate.requests.items():
            if amount:
                nodes &= self._by_free[name].at_least(amount) if name in self._by_free else 0
        for at in _each(nodes & ~self._given or nodes):
            if self._fits(candidate, at):
                return at
            self._misses += 1
        return None

    def book(self, candidate: Candidate, at: int) -> Host:
        """Take the room that `find` found."""
        host = self.hosts[at]
        host.expect(candidate.load, candidate.requests)
        self._room[at] = minus(host.ceiling, host.load)
        for name, amount in candidate.requests.items():
            self._free[at][name] = self._free[at].get(name, 0) - amount
        self._given |= 1 << at
        return host

    def _fits(self, candidate: Candidate, at: int) -> bool:
        return all(map(le, candidate.load, self._room[at])) and all(
            amount <= self._free[at][name] for name, amount in candidate.requests.items() if amount
        )


def _taints_of(node: Node) -> tuple[Taint, ...]:
    """A token keeps other pods off, even where it is only a label."""
    return node.taints if node.token is None else (*node.taints, Taint(TOKEN, node.token))


def _each(nodes: int) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest
