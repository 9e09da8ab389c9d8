"""Finds the flavor of each node of a grid, and splits a Pool into one part for each of its flavors."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from sublet.api.policy import Grid
from sublet.api.policy.flavors import counted_in, flavor_of, in_flavor
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.scaler import Seat
from sublet.controllers.framework.resources import Resources
from sublet.controllers.scaler.cache.model import PartSizing, PoolInfo, PoolWorkers
from sublet.controllers.scaler.cache.whole_pool import WholePool
from sublet.controllers.scaler.sizes import Size, along


class GridFlavors:
    """Lasts until the grid's state is rebuilt, which it is when a node changes its flavor."""

    def __init__(self, grid: Grid, cache: Cache, seats: Mapping[str, Seat], *, elastic: bool) -> None:
        self._grid = grid
        self._cache = cache
        self._seats = seats
        self._elastic = elastic
        self.names = [flavor.name for flavor in grid.spec.flavors]
        self._tenants = {each.name for each in cache.policy.tenants_of(grid)}
        pools = [pool for name in self._tenants for pool in cache.policy.pools_of[name]]
        plain = {"pods"}.union(*(cache.requests_of(pool.key) for pool in pools))
        self._unoffered = set[str]()
        """What pod sets request and the grid has none of. A tenant can make up any number of such names."""
        if any(pool.spec.selector for pool in pools):
            requested = {"cpu", "memory"} | self._requested_by(cache.pod_sets)
            self._unoffered = requested - plain - {"cpu", "memory"} - self._offered(cache.nodes)
            plain |= requested - self._unoffered
        self._resources = cache.policy.flavored_resources(grid) & plain
        self.axes = sorted(plain | {in_flavor(each, name) for each in self._resources for name in self.names})
        self._of_node: dict[str, str | None] = {}
        """A node that is gone keeps its flavor, since its workers may outlast it for a moment."""

    def size(self, amounts: Resources, flavor: str | None) -> Size:
        """What a worker or a node of this flavor counts as."""
        return along(self.axes, counted_in(amounts, flavor, self._resources) if flavor else amounts)

    def lacks_an_axis(self, changes: CacheChanges) -> bool:
        """Whether a pod set requests a resource that the grid has, and that is not counted yet."""
        unknown = self._requested_by(changes.pod_sets).difference(self.axes, self._unoffered)
        self._unoffered |= unknown
        if not self._unoffered or not (unknown or changes.nodes):
            return False
        return not self._unoffered.isdisjoint(self._offered(self._cache.nodes if unknown else changes.nodes))

    def unoffered_to(self, pool: PoolInfo) -> str | None:
        """A resource that a pod set requests, and that the grid has none of."""
        if not self._unoffered or pool.pods is None:
            return None
        return min(self._unoffered & self._requested_by([pool.key]), default=None)

    def _requested_by(self, keys: Iterable[str]) -> set[str]:
        sets = (self._cache.pod_sets.get(key) for key in keys if tenant_of(key) in self._tenants)
        return {name for each in sets if each for name, amount in each.requests.items() if amount}

    def _offered(self, names: Iterable[str]) -> set[str]:
        nodes = filter(None, map(self._cache.nodes.get, names))
        declared = {name.partition("@")[0] for name in self._grid.spec.capacity}
        return declared.union(*(node.allocatable for node in nodes))

    def of_node(self, name: str) -> str | None:
        if not self.names:
            return None
        if name not in self._of_node:
            self._of_node[name] = self._by_labels(name)
        return self._of_node[name]

    def has_changed(self, name: str) -> bool:
        """Whether the node no longer has the flavor in which it is counted."""
        is_known = name in self._of_node and name in self._cache.nodes
        return is_known and self._of_node[name] != self._by_labels(name)

    def forget_gone_nodes(self, counted: Container[str]) -> None:
        """Node names come and go with a node autoscaler. This does its work only once many have gone."""
        if len(self._of_node) > 2 * len(self._cache.nodes):
            used = {each.pod.node for each in self._cache.worker_pods.values()} | self._cache.nodes.keys()
            self._of_node = {n: flavor for n, flavor in self._of_node.items() if n in used or n in counted}

    def _by_labels(self, name: str) -> str | None:
        node = self._cache.nodes.get(name)
        return flavor_of(node.labels, self._grid.spec.flavors) if node else None

    def split(self, pool: PoolInfo) -> list[PoolInfo]:
        """The pool's parts. A pool whose workers count the same on every node stays as it is."""
        requests = self._cache.requests_of(pool.key)
        # In an elastic grid, only a part can tell the seats of one flavor from those of the next.
        if not (any(map(requests.get, self._resources)) or (self._elastic and pool.spec.flavors)):
            return [pool]
        stated = self._cache.stated_requests_of(pool.key)
        parts = [
            replace(
                pool,
                flavor=flavor,
                has_one_flavor=True,
                size=self.size(requests, flavor),
                stated_size=self.size(stated, flavor),
                workers=PoolWorkers(pool.workers.held),
                claims=[],
                loans=[],
                move_targets=[],
            )
            for flavor in self._flavors_of(pool, requests)
        ]
        whole = WholePool(parts, pool.sizing)
        for part in parts if whole.is_split else ():
            part.whole = whole
            part.sizing = PartSizing(part)
        return parts

    def _flavors_of(self, pool: PoolInfo, requests: Resources) -> list[str | None]:
        """Those that the pool may use, best first, and then any others on which it still has workers."""
        usable: list[str | None] = [*self._selectable(pool)]
        if not usable or (not pool.spec.flavors and self._has_plain_node_for(requests)):
            usable.append(None)
        return list(dict.fromkeys([*usable, *self._in_use.get(pool.key, ())]))

    def _selectable(self, pool: PoolInfo) -> list[str]:
        """The flavors that the pool lists, or else the grid's, but those that its selectors rule out."""
        shape = self._cache.shape_of(pool.key)
        wanted = {
            **self._grid.spec.node_selector,
            **shape.constraints.node_selector,
            **pool.spec.node_selector,
        }
        selectors = {flavor.name: flavor.node_selector for flavor in self._grid.spec.flavors}
        return [
            name
            for name in pool.spec.flavors or self.names
            if name in selectors
            and all(wanted.get(key, value) == value for key, value in selectors[name].items())
        ]

    def is_unlisted(self, pool: PoolInfo, name: str | None) -> bool:
        """Whether a worker of this part, on this node, is on none of the flavors that its Pool lists."""
        if (node := self._cache.nodes.get(name or "")) is None:
            return pool.flavor is not None and pool.flavor not in pool.spec.flavors
        # A pod that was sent to a listed flavor may get a node that an earlier flavor selects too. So could
        # its replacement.
        listed = (flavor for flavor in self._grid.spec.flavors if flavor.name in pool.spec.flavors)
        return flavor_of(node.labels, listed) is None

    def may_ask_for(self, pool: PoolInfo) -> bool:
        """Whether an elastic grid can send a pod to this part's flavor. No selector says "no flavor"."""
        return not pool.has_one_flavor or pool.flavor in self._selectable(pool)

    def _has_plain_node_for(self, requests: Resources) -> bool:
        """Whether some node of no flavor offers all that a worker requests."""
        requested = {name for name, amount in requests.items() if amount}
        return any(requested <= offered for offered in self._plain_offers)

    @cached_property
    def _plain_offers(self) -> set[frozenset[str]]:
        return set(filter(None, map(self._plain_offer, self._cache.nodes)))

    def _plain_offer(self, name: str) -> frozenset[str] | None:
        """The resources of a node of this grid that has no flavor. An elastic grid never asks for one."""
        node = self._cache.nodes.get(name)
        if (
            node is None
            or self._elastic
            or self.of_node(name)
            or self._cache.grid_with(node) is not self._grid
        ):
            return None
        return frozenset(each for each in self.axes if node.allocatable.get(each) or node.taken.get(each))

    def is_new_kind(self, name: str) -> bool:
        """Whether this node of no flavor could take a pool that has no part for such nodes."""
        offer = self._plain_offer(name) if self._resources else None
        return offer is not None and not any(offer <= each for each in self._plain_offers)

    def of_worker(self, node: str | None, seat: Seat | None) -> str | None:
        """A worker has the flavor of its node. Until it has a node, it has that of its seat."""
        if node is None and seat is not None:
            return (
                seat.flavor
                if seat.pinned_to is None and seat.flavor in self.names
                else self.of_node(seat.node)
            )
        return self.of_node(node) if node else None

    @cached_property
    def _in_use(self) -> defaultdict[str, dict[str | None, None]]:
        """By pool, the flavors of its workers and seats."""
        found: defaultdict[str, dict[str | None, None]] = defaultdict(dict)
        for seat in self._seats.values():
            found[seat.pool][self.of_worker(None, seat)] = None
        for seen in self._cache.worker_pods.values():
            if seen.is_worker and seen.pod.node is not None:
                found[seen.planned_as][self.of_node(seen.pod.node)] = None
        return found
