"""Random tasks and optional fields, for seeded worlds."""

from random import Random
from typing import Any

from sublet.adapters.files.workload import WorkloadTask
from sublet.api.events import Placement, TaskSubmitted
from sublet.api.policy import Pool

SUBMISSIONS_S = 1500
"""Bursts and placed tasks begin within this time."""


def sometimes(random: Random, chance: float, **fields: Any) -> dict[str, Any]:
    return fields if random.random() < chance else {}


def bursts(
    random: Random, tenant: str, pool: str, *, most: int = 4, sizes: tuple[int, ...] = (1, 2, 5, 15)
) -> list[WorkloadTask]:
    tasks = []
    longest_s = random.choice([30, 300, 3000])
    for burst in range(random.randint(1, most)):
        at = random.randint(0, SUBMISSIONS_S)
        spread_s = random.choice([0, 0, 200])
        for number in range(random.choice(sizes)):
            event = TaskSubmitted(
                task=f"{pool}-{burst}-{number}", tenant=tenant, pool=pool, priority=random.choice([0, 0, 5])
            )
            tasks.append(
                WorkloadTask(at + random.randint(0, spread_s), random.randint(1, longest_s), None, event)
            )
    return tasks


def placed_task(random: Random, pool: Pool, number: int, *, token_chance: float = 0.1) -> WorkloadTask:
    """A gang or a hold. It may select the nodes of the group `x`, or carry the token `db`."""
    exclusive = random.random() < 0.5
    token = "db" if random.random() < token_chance else None
    placement = Placement(
        exclusive=exclusive,
        count=1 if token else random.choice([1, 1, 2] if exclusive else [2, 2, 3, 4]),
        topology=random.choice(["Arbitrary", "SingleHost", "DifferentHosts", "SameZone"]),
        select=random.choice([None, None, None, "node.labels.group == 'x'"]) if not token else None,
        drain_timeout=random.choice([None, None, 0, 100]) if exclusive else None,
    )
    event = TaskSubmitted(
        task=f"{pool.name}-placed-{number}",
        tenant=pool.spec.tenant,
        pool=pool.name,
        priority=random.choice([0, 0, 5]),
        token=token,
        placement=placement,
    )
    return WorkloadTask(random.randint(0, SUBMISSIONS_S), random.randint(1, 600), None, event)
