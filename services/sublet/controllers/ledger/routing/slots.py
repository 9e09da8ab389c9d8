"""Chooses among a tenant's pools by comparing a task with each pool's slot."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sublet.api.events import Placement, TaskSubmitted
from sublet.api.policy import Policy, Pool
from sublet.controllers.framework.resources import ONE, UNLIMITED, Resources, thousandths


class Slot(NamedTuple):
    """The resources that one task gets in a pool: a worker's requests divided by its concurrency."""

    pool: Pool
    resources: Resources

    @classmethod
    def of(cls, pool: Pool, worker: Resources) -> "Slot":
        # A pod that asks for no cpu or no memory may use any amount. That is not so for a device.
        divided = {name: amount // pool.spec.worker.concurrency for name, amount in worker.items() if amount}
        return cls(pool, {"cpu": UNLIMITED, "memory": UNLIMITED} | divided)

    @property
    def memory(self) -> int:
        return self.resources["memory"]

    @property
    def size(self) -> tuple[int, int, int, str]:
        """Smallest first, and a pool with devices last, since they are the scarcest."""
        return sum("/" in name for name in self.resources), self.memory, self.resources["cpu"], self.pool.name

    def lacks(self, requests: Resources) -> str | None:
        return next((name for name, amount in requests.items() if amount > self.resources.get(name, 0)), None)


def slots_in(policy: Policy, requests_of: Callable[[str], Resources]) -> dict[str, list[Slot]]:
    """Each tenant's slots, smallest first."""
    return {
        tenant: sorted((Slot.of(pool, requests_of(pool.key)) for pool in pools), key=lambda slot: slot.size)
        for tenant, pools in policy.task_pools_of.items()
    }


class Route(NamedTuple):
    pool: Pool | None
    """`None` if the task is refused."""
    reason: str
    message: str
    placement: Placement | None = None
    """Set if the task is to be a gang, with workers or nodes of its own."""


def route(task: TaskSubmitted, slots: Sequence[Slot] | None, memory: int | None = None) -> Route:
    """Choose among the tenant's slots, smallest first. `memory` is what the task is expected to need."""
    if slots is None:
        return Route(None, "UnknownTenant", f"There is no Tenant named {task.tenant}.")
    eligible = eligible_slots(task, slots)
    return eligible if isinstance(eligible, Route) else choose(task, eligible, memory)


def choose(task: TaskSubmitted, eligible: Sequence[Slot], memory: int | None) -> Route:
    if isinstance(task.pool, str):
        return Route(eligible[0].pool, "Named", "The task names this pool.")
    if memory is None:
        if listing := next((slot for slot in eligible if task.kind in slot.pool.spec.kinds), None):
            return Route(listing.pool, "Kind", f"This pool lists the kind {task.kind}.")
        return Route(eligible[0].pool, "SmallestFit", "This pool has the smallest slot that fits the task.")
    expected = f"The task is expected to need {math.ceil(memory / ONE / 2**20):,} MiB"
    if enough := next((slot for slot in eligible if slot.memory >= memory), None):
        return Route(enough.pool, "ExpectedMemory", f"{expected}, and this is the smallest slot with that.")
    biggest = max(eligible, key=lambda slot: slot.memory)
    return Route(biggest.pool, "Biggest", f"{expected}, and no slot is bigger.")


def eligible_slots(task: TaskSubmitted, slots: Sequence[Slot]) -> list[Slot] | Route:
    """The slots that may take the task, or why there are none."""
    if task.pool is not None:
        names = [task.pool] if isinstance(task.pool, str) else task.pool
        if unknown := set(names) - {slot.pool.name for slot in slots}:
            return Route(None, "UnknownPool", f"Tenant {task.tenant} has no Pool named {min(unknown)}.")
        slots = [slot for slot in slots if slot.pool.name in names]
    if not slots:
        return Route(None, "NoPool", f"Tenant {task.tenant} has no Pool.")
    if not (matching := [slot for slot in slots if slot.pool.spec.token == task.token]):
        if task.token is None:
            message = "Every pool that the task may use takes only tasks with its token."
            return Route(None, "TokenNeeded", message)
        message = f"No node, and no pool that the task may use, has the token {task.token}."
        return Route(None, "NoPoolWithToken", message)
    if not task.requests:
        return matching
    requests = thousandths(task.requests)
    if eligible := [slot for slot in matching if slot.lacks(requests) is None]:
        return eligible
    biggest = max(
        matching, key=lambda slot: min(slot.resources.get(r, 0) / n for r, n in requests.items() if n)
    )
    lacking = biggest.lacks(requests) or ""
    return Route(
        None,
        "TooLarge",
        f"The task requests {requests[lacking] / ONE:.15g} {lacking}, "
        f"and a slot of Pool {biggest.pool.name} has {biggest.resources.get(lacking, 0) / ONE:.15g}.",
    )
