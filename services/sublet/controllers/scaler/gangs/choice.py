"""Which nodes a hold takes."""

from collections.abc import Callable, Iterable, Sequence
from heapq import nsmallest
from typing import NamedTuple

from sublet.controllers.framework.cache import Cache
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, TenantInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.gangs.applicant import Nodes
from sublet.controllers.scaler.sizes import Size, how_many


class Wait(NamedTuple):
    """What stands between a node and its being empty. Less is sooner."""

    is_anothers: bool
    """Whether a hold that goes later has it."""
    has_blocking_pods: bool
    """Pods that are not workers may never end."""
    seconds: float
    busy: int


_NONE = Wait(False, False, 0, 0)


def wait_for(node: NodeInfo, cache: Cache, time: float) -> Wait:
    if not (node.workers or node.held or cache.nodes[node.name].blocking_pods):
        return _NONE
    left = [_seconds_left(w, time) for w in node.workers.values() if w.busy and not w.stage.is_exiting]
    return Wait(node.held, bool(cache.nodes[node.name].blocking_pods), max(left, default=0), len(left))


def _seconds_left(worker: WorkerInfo, time: float) -> float:
    """A task is taken to last as long as its pool's usually do. One that is late, to be as late again."""
    typical_s, tasks = worker.pool.demand.typical_s, len(worker.activity.tasks)
    return abs(typical_s - (time - worker.activity.since)) if typical_s and tasks else typical_s


def soonest_free(
    domains: Sequence[Nodes], hosts: int, wait: Callable[[NodeInfo], Wait]
) -> list[NodeInfo] | None:
    """Of two that are as free, the smaller, which costs the tenant less of its share."""
    return _best(domains, hosts, lambda node: (wait(node), node.size, len(node.workers), node.name))


def smallest(domains: Sequence[Nodes], hosts: int, wait: Callable[[NodeInfo], Wait]) -> list[NodeInfo] | None:
    return _best(domains, hosts, lambda node: (node.size, wait(node), len(node.workers), node.name))


def _best(
    domains: Sequence[Nodes],
    hosts: int,
    rank: Callable[[NodeInfo], tuple[Wait | Size, Wait | Size, int, str]],
) -> list[NodeInfo] | None:
    """A choice is as good as its worst node."""
    choices = [nsmallest(hosts, domain.values(), key=rank) for domain in domains]
    return min(choices, key=lambda nodes: rank(nodes[-1]), default=None)


def crowded_out(
    state: GridState, holder: TenantInfo, nodes: Iterable[NodeInfo], held: Iterable[NodeInfo]
) -> list[PoolInfo]:
    """The other tenants' pools whose reserved workers would have nowhere to run without these nodes too."""
    wanted, crowded = set(nodes), []
    for pool in state.pools:
        tenant = pool.tenant
        if tenant is holder or not tenant.quota.covers(pool.size):
            continue
        lost = {n: how_many(pool.size, n.size) for n in (*held, *wanted) if n.name in pool.nodes.suitable}
        reserved = min(
            pool.sizing.needed - pool.workers.dedicated,
            pool.nodes.max_workers,
            tenant.quota.reserved_workers(pool.size),
        )
        if any(lost.get(node) for node in wanted) and pool.nodes.max_workers - sum(lost.values()) < reserved:
            crowded.append(pool)
    return crowded
