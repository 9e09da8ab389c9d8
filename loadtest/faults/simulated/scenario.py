"""What a seed decides before its run begins: the grid, its tenants and their tasks."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple, Self

from loadtest.stack.documents import document
from sublet.adapters.files.workload import WorkloadTask
from sublet.api.policy import Policy

FAULT_WINDOW_S = 60
"""Tasks are submitted and faults begin within this time."""
KILL_AFTER_S = 3
GRID = "main"
_FLAVORS = ("old", "new")


def jobs_pool(tenant: str) -> str:
    return f"{tenant}-jobs"


class Burst(NamedTuple):
    at_s: float
    tenant: str
    durations_s: list[float]


@dataclass(frozen=True)
class Scenario:
    """Each tenant has one pool of one-core workers, which is named after it."""

    nodes: dict[str, int]
    capacity: int
    reserved: dict[str, int]
    concurrency: dict[str, int]
    grace_s: int
    shards: int
    bursts: list[Burst]
    own_queue: str | None
    """The tenant, if any, that uses Sublet's own queue."""
    declares_capacity: bool = True
    own_topics: tuple[str, ...] = ()
    """The tenants with topics of their own. If there are any, tenants take small turns, and lag."""
    polled: str | None = None
    """The tenant, if any, whose queue is read for it, and that publishes no task events."""
    has_tree: bool = False
    """Whether there are two flavors, and two departments that leave each tenant its share of a flat grid."""
    jobs: tuple[WorkloadTask, ...] = ()
    """If there are any, each tenant also has a Pool with a selector."""

    @classmethod
    def draw(cls, random: Random, *, with_own_queue: bool) -> Self:
        nodes = {f"node-{number}": random.randint(2, 4) for number in range(random.randint(2, 3))}
        # The nodes may have a spare core, so that only Sublet keeps the workers within the capacity.
        capacity = sum(nodes.values()) - random.randint(0, 1)
        tenants = random.sample("abcd", random.randint(2, 3))
        owners = [*tenants, *random.choices([*tenants, None], k=capacity - len(tenants))]
        # The first tenant borrows all that it can, so that the others have to reclaim their cores.
        bursts = [Burst(0, tenants[0], [random.uniform(30, 70) for _ in range(capacity + 2)])]
        for at_s in sorted(random.uniform(8, FAULT_WINDOW_S) for _ in range(random.randint(3, 6))):
            durations_s = [random.uniform(1, 30) for _ in range(random.randint(1, 5))]
            bursts.append(
                Burst(at_s, random.choice(tenants[1:] if len(bursts) == 1 else tenants), durations_s)
            )
        return cls(
            nodes,
            capacity,
            reserved={tenant: owners.count(tenant) for tenant in tenants},
            concurrency={tenant: random.choice((1, 1, 1, 2)) for tenant in tenants},
            grace_s=random.choice((8, 12, 20)),
            shards=random.choice((1, 1, 2)),
            bursts=bursts,
            own_queue=random.choice(tenants[:2]) if with_own_queue else None,
        )

    def with_own_topics(self, random: Random) -> Self:
        return replace(
            self, own_topics=tuple(random.sample(list(self.reserved), random.randint(1, len(self.reserved))))
        )

    def labels_of(self, node: str) -> dict[str, str]:
        return {"flavor": _FLAVORS[list(self.nodes).index(node) % 2]} if self.has_tree else {}

    def for_mistakes(self, random: Random) -> Self:
        """Make tasks last minutes, as mistakes do. Sometimes drop the capacity, which allows overbooking."""
        bursts = [each._replace(durations_s=[4 * s for s in each.durations_s]) for each in self.bursts]
        if random.random() < 0.5:
            return replace(self, bursts=bursts)
        return replace(self, bursts=bursts, capacity=sum(self.nodes.values()), declares_capacity=False)

    def policy(self, reserved: Mapping[str, int], paused: Collection[str]) -> Policy:
        """Build the policy. `paused` holds the names of the paused pools, and the grid's if it is paused."""
        grid = document(
            "Grid",
            GRID,
            capacity={"cpu": self.capacity} if self.declares_capacity else {},
            grace=self.grace_s,
            killAfter=KILL_AFTER_S,
            paused=GRID in paused,
            flavors=[{"name": each, "nodeSelector": {"flavor": each}} for each in _FLAVORS if self.has_tree],
        )
        pools = [
            document(
                "Pool",
                name,
                tenant=name,
                targetRef={"name": name},
                worker={"requests": {"cpu": 1}, "concurrency": concurrency},
                idleAfter=5,
                paused=name in paused,
            )
            for name, concurrency in self.concurrency.items()
        ]
        for name in self.reserved if self.jobs else ():
            selector = {"matchLabels": {"app": name}}
            pools.append(
                document("Pool", jobs_pool(name), tenant=name, selector=selector, paused=name in paused)
            )
        borrower, *lenders = self.reserved
        parents = {borrower: "group", **dict.fromkeys(lenders, "division")} if self.has_tree else {}
        tenants = [
            document(
                "Tenant",
                name,
                reserved={"cpu": cpu},
                queue="sublet" if name == self.own_queue else "external",
                ownTopic=name in self.own_topics,
                parent=parents.get(name),
            )
            for name, cpu in reserved.items()
        ]
        if self.has_tree:
            # The limit is never reached, and makes every pool count its cores by flavor.
            limit = {f"cpu@{each}": 1000 for each in _FLAVORS}
            tenants.append(document("Tenant", "division", borrowLimit=limit))
            tenants.append(document("Tenant", "group", parent="division"))
        return Policy.model_validate({"grids": [grid], "tenants": tenants, "pools": pools})
