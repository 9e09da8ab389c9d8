"""Checks whether a placement can ever be met, however long its task waits. A `Route` is the refusal."""

from collections import Counter
from typing import NamedTuple

from sublet.api.events import Placement, TaskSubmitted
from sublet.api.policy import GridSpec, Pool
from sublet.api.selection import select_error
from sublet.controllers.framework.resources import Resources
from sublet.controllers.ledger.routing.ceilings import Ceilings
from sublet.controllers.ledger.routing.slots import Route
from sublet.controllers.ledger.routing.suitable_nodes import MOST_WORKERS, SuitableNodes


class Feasibility(NamedTuple):
    refusal: Route | None
    has_nodes: bool


def check_fields(placement: Placement, grid: GridSpec) -> Route | None:
    if placement.bare and not placement.exclusive:
        return Route(None, "BadPlacement", "A bare placement holds nodes, so it must be exclusive.")
    if placement.drain_timeout is not None and not placement.exclusive:
        return Route(
            None, "BadPlacement", "Only an exclusive task drains nodes, and can have a drainTimeout."
        )
    if placement.count > MOST_WORKERS:
        message = f"The count is {placement.count:,}, and the limit is {MOST_WORKERS:,}."
        return Route(None, "TooManyWorkers", message)
    if placement.select is not None and (fault := select_error(placement.select)):
        return Route(None, "BadSelect", f"The select expression cannot be used: {fault.rstrip('.')}.")
    if grid.elastic and placement != Placement(count=placement.count):
        message = "Sublet chooses no nodes in an elastic grid, so a placement there can have only a count."
        return Route(None, "ElasticGrid", message)
    return None


def check_capacity(
    placement: Placement, pool: Pool, worker: Resources, choices: list[SuitableNodes], ceilings: Ceilings
) -> Feasibility:
    """A gang takes one flavor, so it is possible if any of the `choices` can hold it."""
    refusals = [
        _check_pool(placement, pool)
        or _check_nodes(placement, nodes)
        or ceilings.check(pool.spec.tenant, nodes.counted(_least_resources(placement, worker, nodes)))
        for nodes in choices
    ]
    return Feasibility(refusals[0] if all(refusals) else None, any(nodes.rooms for nodes in choices))


def takes_any_pool(task: TaskSubmitted) -> bool:
    return task.placement is not None and task.placement.bare and task.pool is None


def _check_pool(placement: Placement, pool: Pool) -> Route | None:
    most = pool.spec.greatest_maximum
    if placement.bare or most is None or placement.count <= most:
        return None
    message = f"The count is {placement.count:,}, and the maxReplicas of Pool {pool.name} is {most:,}."
    return Route(None, "TooManyWorkers", message)


def _check_nodes(placement: Placement, nodes: SuitableNodes) -> Route | None:
    """With no suitable node there is nothing to check against, so the task waits until one appears."""
    if not nodes.rooms:
        return None
    apart = placement.hosts is not None and placement.topology != "SingleHost"
    capacity: Counter[str] = Counter()
    for (zone, room), count in nodes.rooms.items():
        workers = placement.count if placement.bare else room
        if placement.topology == "SingleHost":
            capacity[""] = max(capacity[""], workers)
        else:
            region = zone if placement.topology == "SameZone" else ""
            capacity[region] += count * (min(workers, 1) if apart else workers)
    if (most := max(capacity.values())) >= placement.count:
        return None
    needs = f"The task needs {placement.count:,} {'hosts' if apart else 'workers'}"
    if placement.topology in ("SingleHost", "SameZone"):
        kind = "node" if placement.topology == "SingleHost" else "zone"
        message = f"{needs} in one {kind}, and no {kind} has room for more than {most:,}, even when empty."
        return Route(None, "ImpossibleTopology", message)
    if apart:
        return Route(None, "ImpossibleTopology", f"{needs}, and the nodes that suit it number {most:,}.")
    return Route(None, "TooFewNodes", f"{needs}, and its nodes have room for {most:,}, even when empty.")


def _least_resources(placement: Placement, worker: Resources, nodes: SuitableNodes) -> Resources:
    """The least that the placement can be charged. A hold is charged for whole nodes."""
    workers = {} if placement.bare else {name: amount * placement.count for name, amount in worker.items()}
    if not placement.exclusive:
        return workers
    whole = nodes.smallest(placement.hosts or 1)
    return workers | {name: max(workers.get(name, 0), amount) for name, amount in whole.items()}
