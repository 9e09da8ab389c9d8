"""Counts the nodes that suit a pool by zone and size, so that checking a placement need not visit each."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice, repeat, starmap

from sublet.api.policy import Pool
from sublet.api.policy.flavors import counted_in
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import ZONE
from sublet.controllers.framework.resources import Resources

MOST_WORKERS = 1000


def suitable_nodes(cache: Cache, pool: Pool, token: str | None, *, any_pool: bool) -> list["SuitableNodes"]:
    """The nodes of each flavor, or all together if flavors make no difference to what the workers count as.

    With `any_pool`, a node counts if it suits any pool of the same tenant.
    """
    policy, tenant, worker = cache.policy, pool.spec.tenant, cache.requests_of(pool.key)
    grid = policy.grid_of[tenant]
    pools = policy.task_pools_of[tenant] if any_pool else [pool]
    candidates = () if grid.spec.elastic else cache.nodes.values()
    nodes = [node for node in candidates if any(cache.suits(node, each.key, token) for each in pools)]
    if not any(worker.get(name) for name in policy.flavored_resources(grid)):
        return [SuitableNodes(nodes, worker, None)]
    of_flavor: dict[str | None, list[Node]] = {}
    for node in nodes:
        of_flavor.setdefault(cache.flavor_of(node), []).append(node)
    to_come: Sequence[str | None] = pool.spec.flavors or [None]
    return [SuitableNodes(of_flavor.get(flavor, []), worker, flavor) for flavor in of_flavor or to_come]


class SuitableNodes:
    def __init__(self, nodes: list[Node], worker: Resources, flavor: str | None) -> None:
        self._flavor = flavor
        self.rooms = Counter((node.labels.get(ZONE, ""), _workers_on(node, worker)) for node in nodes)
        """How many nodes there are, by zone and by the number of workers that an empty one has room for."""
        self._sizes = {
            name: sorted(Counter(node.allocatable.get(name, 0) for node in nodes).items())
            for name in (nodes[0].allocatable if nodes else ())
        }

    def counted(self, amounts: Resources) -> Resources:
        """What these amounts count as on these nodes."""
        return counted_in(amounts, self._flavor, amounts)

    def smallest(self, count: int) -> Resources:
        """The least of each resource that this many nodes have together."""
        return {
            name: sum(islice(chain.from_iterable(starmap(repeat, sizes)), count))
            for name, sizes in self._sizes.items()
        }


def _workers_on(node: Node, worker: Resources) -> int:
    return min((node.whole(name) // each for name, each in worker.items() if each), default=MOST_WORKERS)
