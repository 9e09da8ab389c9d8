"""Names the team or department whose reservation, share or limit decides on a pool's next worker."""

from collections.abc import Iterator
from typing import NamedTuple

from sublet.accounting.amounts import flavors_for, left_by_others
from sublet.accounting.reserved_usage import ReservedUsage
from sublet.api.policy import Pool, key_of
from sublet.api.policy.departments import borrow_limit_of
from sublet.api.policy.flavors import counted_in
from sublet.api.units import Quantities
from sublet.controllers.framework.resources import Resources, thousandths
from sublet.history.state.view import InstallationView
from sublet.history.state.workers import WorkerShape


class NextWorker(NamedTuple):
    sentence: str
    is_borrowed: bool = False
    """Whether it lies in no reservation, and no limit forbids it."""


def next_workers(view: InstallationView, pool: Pool, shape: WorkerShape, now: float) -> Iterator[NextWorker]:
    """Say where one more worker of this shape would stand, in each flavor that makes a difference."""
    team = pool.spec.tenant
    grid = view.policy.grid_of[team]
    flavored = view.policy.flavored_resources(grid)

    def size_of(pool_key: str, shape: WorkerShape) -> Resources:
        return counted_in(thousandths(view.worker_size(pool_key, shape)), shape.flavor, flavored)

    nodes = list(view.cache.nodes.values())
    in_force = {name: view.in_force(name, now) or {} for name in view.policy.tenant_named}
    left = left_by_others(view.policy, in_force, nodes)
    levels = {}
    for level in view.tree.path(team):
        levels[level] = usage = ReservedUsage(thousandths(in_force[level]), left[level])
        for tenant in view.tree.subtree(level):
            for (name, each), workers in view.workers.shapes.get(tenant, {}).items():
                usage.add(size_of(key_of(tenant, name), each), workers)
    flavors: list[str | None] = [None]
    if any(size_of(pool.key, shape).get(resource) for resource in flavored):
        flavors = [each for each in flavors_for(pool, grid, nodes) if each] or flavors
    for flavor in flavors:
        who = f"Another worker of flavor {flavor}" if flavor else "Another worker"
        yield _standing(view, levels, in_force, who, size_of(pool.key, shape._replace(flavor=flavor)))


def _standing(
    view: InstallationView,
    levels: dict[str, ReservedUsage],
    in_force: dict[str, Quantities],
    who: str,
    size: Resources,
) -> NextWorker:
    for name, usage in levels.items():
        level = f"department {name}" if view.tree.position(name).is_department else name
        if usage.room_for(size):
            return NextWorker(f"{who} would lie inside the reservation of {level}.")
        limit = thousandths(borrow_limit_of(view.policy, name, in_force))
        if passed := [resource for resource, more in usage.within_limit(size, limit).items() if not more]:
            return NextWorker(f"{who} would pass the borrowLimit of {level} in {passed[0]}.")
    return NextWorker(f"{who} would be borrowed, and must come from the share of {level}.", is_borrowed=True)
