"""Why a placement can never be met, however long its task waits."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sublet.api.events import Placement
from sublet.api.policy import GridSpec, Pool, TenantSpec
from sublet.api.selection import select_error
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import ZONE
from sublet.controllers.framework.resources import ONE, Resources, thousandths

MOST_WORKERS = 1000


class Obstacle(NamedTuple):
    reason: str
    message: str


def in_itself(placement: Placement, grid: GridSpec) -> Obstacle | None:
    if placement.bare and not placement.exclusive:
        return Obstacle("BadPlacement", "A bare placement holds nodes, so it must be exclusive.")
    if placement.drain_timeout is not None and not placement.exclusive:
        return Obstacle("BadPlacement", "Only an exclusive task drains nodes, and can have a drainTimeout.")
    if placement.count > MOST_WORKERS:
        return Obstacle(
            "TooManyWorkers", f"The count is {placement.count:,}, and the limit is {MOST_WORKERS:,}."
        )
    if placement.select is not None and (fault := select_error(placement.select)):
        return Obstacle("BadSelect", f"The select expression cannot be used: {fault.rstrip('.')}.")
    if grid.elastic and placement != Placement(count=placement.count):
        message = "Sublet chooses no nodes in an elastic grid, so a placement there can have only a count."
        return Obstacle("ElasticGrid", message)
    return None


def in_pool(placement: Placement, pool: Pool) -> Obstacle | None:
    most = pool.spec.max_replicas
    if placement.bare or most is None or placement.count <= most:
        return None
    message = f"The count is {placement.count:,}, and the maxReplicas of Pool {pool.name} is {most:,}."
    return Obstacle("TooManyWorkers", message)


def on_nodes(placement: Placement, worker: Resources, nodes: Sequence[Node]) -> Obstacle | None:
    """With no suitable node at all there is nothing to judge by, so the task waits for some."""
    if not nodes:
        return None
    apart = placement.hosts is not None and placement.topology != "SingleHost"
    room: Counter[str] = Counter()
    for node in nodes:
        workers = placement.count if placement.bare else _workers_on(node, worker)
        region = {"SingleHost": node.name, "SameZone": node.labels.get(ZONE, "")}.get(placement.topology, "")
        room[region] += min(workers, 1) if apart else workers
    if (most := max(room.values())) >= placement.count:
        return None
    needs = f"The task needs {placement.count:,} {'hosts' if apart else 'workers'}"
    if placement.topology in ("SingleHost", "SameZone"):
        kind = "node" if placement.topology == "SingleHost" else "zone"
        message = f"{needs} in one {kind}, and no {kind} has room for more than {most:,}, even when empty."
        return Obstacle("ImpossibleTopology", message)
    if apart:
        return Obstacle("ImpossibleTopology", f"{needs}, and the nodes that suit it number {most:,}.")
    return Obstacle("TooFewNodes", f"{needs}, and its nodes have room for {most:,}, even when empty.")


def least_taken(placement: Placement, worker: Resources, nodes: Sequence[Node]) -> Resources:
    """A hold takes its nodes whole."""
    workers = {} if placement.bare else {name: amount * placement.count for name, amount in worker.items()}
    if not (placement.exclusive and nodes):
        return workers
    return workers | {
        name: max(
            workers.get(name, 0),
            sum(heapq.nsmallest(placement.hosts or 1, (node.allocatable.get(name, 0) for node in nodes))),
        )
        for name in nodes[0].allocatable
    }


def in_policy(taken: Resources, grid: GridSpec, tenant: TenantSpec) -> Obstacle | None:
    reserved = tenant.reserved_at_most
    allowed = {name: reserved.get(name, 0) + amount for name, amount in tenant.borrow_limit.items()}
    for reason, bound, amounts in (
        ("AboveCapacity", "the grid's capacity is", grid.capacity),
        ("AboveBorrowLimit", "its tenant's reservation and borrowLimit come to", allowed),
    ):
        for name, most in thousandths(amounts).items():
            if (amount := taken.get(name, 0)) > most:
                return Obstacle(
                    reason, f"The task takes {amount / ONE:.15g} {name}, and {bound} {most / ONE:.15g}."
                )
    return None


def _workers_on(node: Node, worker: Resources) -> int:
    return min(
        (node.whole(name) // amount for name, amount in worker.items() if amount),
        default=MOST_WORKERS,
    )
