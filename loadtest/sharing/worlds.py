"""Draws a small, crowded world from a seed: nodes, a tree of tenants, their tasks, and edits of the policy.

Every world has two phases. First come bursts of tasks, gangs, edits and a dated window. Then the demand is
steady: each pool keeps a fixed number of tasks open, since a new one replaces each that finishes.
"""

from collections import Counter
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

from loadtest.sharing.draws import bursts, placed_task, sometimes
from loadtest.stack.documents import document
from sublet.adapters.files.cluster import ClusterFile
from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.events import TaskSubmitted
from sublet.api.policy import Policy
from sublet.api.policy.flavors import in_flavor, split_flavor
from sublet.api.units import format_time
from sublet.controllers.framework.constraints import ZONE

START = 1_000_000.0
STEADY_FROM_S = 2400
GPU = "nvidia.com/gpu"
_HOUR_S = 3600
_ENDLESS_S = 10**6

_Document = dict[str, Any]
_Deal = dict[str, dict[str, int]]
"""By tenant, its own part of the reservations."""


class Edit(NamedTuple):
    at_s: float
    kind: str
    policy: Policy


@dataclass(frozen=True)
class SharedWorld:
    seed: int
    policy: Policy
    nodes: ClusterFile
    workload: Workload
    edits: list[Edit]
    restarts_s: list[float]
    """When the scaler is killed and started again."""
    cancels_gangs: bool
    """Whether the gangs that still wait are cancelled as the steady phase begins."""
    end_s: float
    tick_s: int
    """Tasks are submitted, and mostly end, at multiples of this. A run's cost follows its instants."""
    pod_start_s: float


def draw_world(seed: int) -> SharedWorld:
    random = Random(f"sharing {seed}")
    groups = _node_groups(random)
    organisation = _Organisation(random, groups)
    policy = organisation.policy()
    tasks = []
    for pool in policy.pools:
        tasks += bursts(random, pool.spec.tenant, pool.name, most=2, sizes=(1, 2, 4))
        tasks += _steady_tasks(random, pool.spec.tenant, pool.name)
    if random.random() < 0.3:
        pools = random.choices(policy.pools, k=random.randint(1, 3))
        tasks += [placed_task(random, pool, number, token_chance=0) for number, pool in enumerate(pools)]
    tick_s = random.choice([1, 60, *[300] * 6])
    tasks = [replace(task, submit=task.submit // tick_s * tick_s) for task in tasks]
    times_s = sorted(random.sample(range(300, STEADY_FROM_S + 600), random.choice([0, 1, 1, 2, 3])))
    edits = [Edit(at_s, organisation.edit(), organisation.policy()) for at_s in times_s]
    end_s = STEADY_FROM_S + random.choice([*[6] * 16, 10, 10, 10, 30]) * _HOUR_S
    restarts_s = [
        random.randint(1, random.choice([STEADY_FROM_S, end_s])) for _ in range(random.randint(0, 3))
    ]
    return SharedWorld(
        seed,
        policy,
        ClusterFile.model_validate({"nodeGroups": groups}),
        Workload(START, sorted(tasks, key=lambda task: task.submit)),
        edits,
        sorted(restarts_s),
        cancels_gangs=random.random() < 0.5,
        end_s=end_s,
        tick_s=tick_s,
        pod_start_s=random.choice([0, 0, 5]),
    )


def _node_groups(random: Random) -> list[_Document]:
    """The group `x` has no GPUs. Each other group has one kind."""
    groups: list[_Document] = []
    for name in random.choice(
        [["x"], ["x", "a100"], ["a100", "t4"], ["x", "a100", "t4"], ["x", "a100", "t4"]]
    ):
        allocatable = {"cpu": random.randint(3, 6), "memory": 8, "pods": random.choice([3, 110, 110, 110])}
        if name != "x":
            allocatable[GPU] = random.randint(1, 3)
        size = random.choice([1, 2, 3] if not groups and name == "x" else [1, 1, 2])
        labels = {"group": name, ZONE: name}
        groups.append({"name": name, "min": size, "max": size, "allocatable": allocatable, "labels": labels})
    return groups


def _steady_tasks(random: Random, tenant: str, pool: str) -> list[WorkloadTask]:
    at_s = STEADY_FROM_S + random.choice([0, 0, 300, 600])
    duration_s = random.choice([3300, 3300, 3300, 3300, 2200, _ENDLESS_S])
    events = (
        TaskSubmitted(task=f"{pool}-steady-{number}", tenant=tenant, pool=pool)
        for number in range(random.choice([0, 1, 2, 4, 8]))
    )
    return [WorkloadTask(at_s, duration_s, None, event) for event in events]


class _Organisation:
    """A tree of tenants whose reservations fit the nodes, before and after every edit."""

    def __init__(self, random: Random, groups: list[_Document]) -> None:
        self._random = random
        self._flavors = [each["name"] for each in groups if each["name"] != "x" or random.random() < 0.3]
        self._groups = [each["name"] for each in groups]
        self._supply = self._draw_supply(groups)
        self._departments = [f"dept{number}" for number in range(random.choice([0, 1, 2, 2, 3, 4]))]
        self._teams = random.sample("abcde", random.randint(2, 5))
        self._parents = {
            name: random.choice([None, *self._departments[:index]])
            for index, name in enumerate(self._departments)
        }
        self._parents |= {name: self._draw_parent() for name in self._teams}
        self._terms = {name: self._draw_terms() for name in self._parents}
        self._unbound = [name for name in self._teams if random.random() < 0.1]
        """The teams that reserve only totals, of any flavor."""
        self._deal = self._draw_deal()
        opens_s = random.randint(200, 2000)
        self._window = opens_s, opens_s + random.choice([300, 900])
        self._window_deal = self._draw_deal() if random.random() < 0.2 else None
        self._grid = {
            "grace": random.choice([0, 30, 180]),
            "killAfter": random.choice([0, 10, 30]),
            "flavors": [{"name": name, "nodeSelector": {"group": name}} for name in self._flavors],
            **sometimes(random, 0.5, capacity=self._supply),
        }
        self._pools = [
            self._draw_pool(team, f"{team}{number}")
            for team in self._teams
            for number in range(random.choice([1, 1, 2]))
        ]

    def policy(self) -> Policy:
        tenants = []
        for name, parent in self._parents.items():
            spec = {"reserved": self._written(name, self._deal), "taskExpiry": "30d", **self._terms[name]}
            if self._window_deal:
                opens, closes = (format_time(START + each) for each in self._window)
                reserved = self._written(name, self._window_deal)
                spec["schedule"] = [{"from": opens, "until": closes, "reserved": reserved}]
            tenants.append(document("Tenant", name, parent=parent, **spec))
        grids = [document("Grid", "g", **self._grid)]
        return Policy.model_validate({"grids": grids, "tenants": tenants, "pools": self._pools})

    def edit(self) -> str:
        """Make a random change, and return its kind."""
        random = self._random
        kind = random.choice(["reservations", "terms", *["move"] * (2 if self._departments else 0)])
        if kind == "move":
            team = random.choice(self._teams)
            others = [each for each in (None, *self._departments) if each != self._parents[team]]
            self._parents[team] = random.choice(others)
        elif kind == "terms":
            self._terms[random.choice(list(self._terms))] = self._draw_terms()
        else:
            self._deal = self._draw_deal()
        return kind

    def _draw_supply(self, groups: list[_Document]) -> dict[str, int]:
        """What there is to reserve. GPUs are mostly reserved by flavor, and cores now and then."""
        random = self._random
        by_flavor = {
            GPU: random.random() < 0.8,
            "cpu": self._flavors == self._groups and random.random() < 0.2,
        }
        supply = Counter[str]()
        for group in groups:
            for resource in (each for each in by_flavor if each in group["allocatable"]):
                name = in_flavor(resource, group["name"]) if by_flavor[resource] else resource
                supply[name] += group["min"] * group["allocatable"][resource]
        if "cpu" in supply:
            supply["cpu"] -= random.choice([0, 0, 1])
        return dict(supply)

    def _draw_parent(self) -> str | None:
        return self._random.choice([None, *self._departments, *self._departments])

    def _draw_terms(self) -> _Document:
        random = self._random
        limited = random.choice(list(self._supply))
        return {
            **sometimes(random, 0.3, weight=random.choice([0.5, 2])),
            **sometimes(random, 0.15, borrowLimit={limited: random.randint(0, 3)}),
            **sometimes(random, 0.15, lendLimit={limited: random.randint(0, 2)}),
            **sometimes(random, 0.2, grace=random.choice([10, 60, 400])),
        }

    def _draw_deal(self) -> _Deal:
        random = self._random
        owners = [*self._teams, *self._teams, *(d for d in self._departments if random.random() < 0.5), None]
        deal: _Deal = {name: dict.fromkeys(self._supply, 0) for name in self._parents}
        for resource, amount in self._supply.items():
            for owner in filter(None, random.choices(owners, k=amount)):
                deal[owner][resource] += 1
        # Half of the tenants leave out what they have none of, and the others name it with 0.
        return {
            name: own if random.random() < 0.5 else {resource: n for resource, n in own.items() if n}
            for name, own in deal.items()
        }

    def _written(self, name: str, deal: _Deal) -> dict[str, int]:
        """A department with no part of its own leaves its reservation to be the sum of its children's."""
        if name in self._departments and not any(deal[name].values()):
            return {}
        return dict(self._total(name, deal))

    def _total(self, name: str, deal: _Deal) -> Counter[str]:
        total = Counter(deal[name])
        for child in (child for child, parent in self._parents.items() if parent == name):
            total.update(self._total(child, deal))
        if not (name in self._unbound or any(self._is_below(each, name) for each in self._unbound)):
            return total
        plain = Counter[str]()
        for resource, amount in total.items():
            plain[split_flavor(resource)[0]] += amount
        return plain

    def _is_below(self, name: str, department: str) -> bool:
        parent = self._parents[name]
        return parent is not None and (parent == department or self._is_below(parent, department))

    def _draw_pool(self, team: str, name: str) -> _Document:
        random = self._random
        requests = {"cpu": random.choice([1, 1, 1, 2, 2, 3])}
        requests |= sometimes(random, 0.2, memory=random.choice([2, 4, 6]))
        flavors = self._flavors
        if any(split_flavor(each)[0] == GPU for each in self._supply) and random.random() < 0.5:
            requests[GPU] = random.choice([1, 1, 1, 2])
            flavors = [each for each in flavors if each != "x"]
        spec = {
            "worker": {"requests": requests, "concurrency": random.choice([1, 1, 1, 1, 2])},
            "idleAfter": random.choice([0, 60, 300]),
            "priority": random.choice([0, 0, 0, 1]),
            **sometimes(random, 0.15, minReplicas=random.randint(1, 2)),
            **sometimes(random, 0.15, maxReplicas=random.randint(2, 4)),
        }
        if flavors and random.random() < 0.3:
            spec["flavors"] = random.sample(flavors, random.randint(1, len(flavors)))
        elif random.random() < 0.1:
            spec["nodeSelector"] = {"group": random.choice(self._groups)}
        return document("Pool", name, tenant=team, targetRef={"name": name}, **spec)
