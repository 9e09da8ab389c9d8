"""Seeded clusters in which evicted pods start again, as a checker with sums of its own looks on."""

from collections import Counter
from random import Random

import pytest

from sublet.controllers.framework.constraints import Constraints, Taint
from tests.controllers.balancer.harness import BalancerHarness

LOW, HIGH, PROD_HIGH, REQUESTABLE = 45, 70, 40, 100
ROUNDS, QUIET_ROUNDS = 70, 25


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        marks = {"highThresholds": {"cpu": HIGH}, "prodHighThresholds": {"cpu": PROD_HIGH}}
        self.harness = harness = BalancerHarness(
            [f"n{n}" for n in range(random.randint(4, 9))], samples=2, **marks
        )
        self.workloads = [
            {
                "workload": f"Deployment/w{n}",
                "priority": random.choice((0, 10, 9500)),
                "constraints": Constraints(random.choice(({}, {}, {"zone": "a"}))),
                "fixed": random.choice((None,) * 7 + ("has local storage",)),
                "requests": {"cpu": random.randint(0, 12)},
            }
            for n in range(12)
        ]
        self.workload_of = {}
        for index, node in enumerate(harness.nodes):
            taints = (Taint("gpu"),) * (random.random() < 0.15)
            harness.change(node, labels={"zone": random.choice("ab")}, taints=taints)
            for n in range(12 if index == 0 else random.choice((0, 2, 5, 12))):
                self.start(f"{node}-{n}", node, random.randint(3, 12), random.choice(self.workloads))

    def start(self, name, node, cores, workload):
        self.workload_of[name] = workload
        self.harness.put(name, node, cores, **workload)

    def sums(self, names):
        sums = Counter()
        for name in names:
            workload, cores = self.workload_of[name], self.harness.cores[name]
            prod = cores * (workload["priority"] == 9500)
            sums.update(total=cores, prod=prod, requested=workload["requests"]["cpu"])
        return sums

    def on(self, node):
        return [pod.name for pod in self.harness.pods.values() if pod.node == node]

    def excess(self, node):
        sums = self.sums(self.on(node))
        return max(sums["total"] - HIGH, 0) + max(sums["prod"] - PROD_HIGH, 0)

    def check(self, moves):
        for move in moves:
            node, workload = self.harness.nodes[move.destination], self.workload_of[move.name]
            coming = [each.name for each in moves if each.destination == node.name]
            after = self.sums(self.on(node.name) + coming)
            assert self.excess(move.node) and not workload["fixed"]
            assert self.sums(self.on(node.name))["total"] <= LOW
            assert after["total"] <= HIGH and after["prod"] <= PROD_HIGH
            assert after["requested"] <= REQUESTABLE
            assert not node.taints and workload["constraints"].node_selector.items() <= node.labels.items()
        assert max(Counter(move.node for move in moves).values(), default=0) <= 2

    def run_world(self, landing):
        """Returns the number of moves in each round."""
        harness, counts = self.harness, []
        for number in range(ROUNDS):
            if self.random.random() < 0.03:
                harness.restart()
            harness.read(30 * number)
            self.check(moves := list(harness.reported.moves.values()))
            for move in moves:
                harness.remove(move.name)
                self.start(
                    f"{move.name}+", landing(move), harness.cores[move.name], self.workload_of[move.name]
                )
            counts.append(len(moves))
        assert len({each.uid for each in harness.evictions}) == len(harness.evictions) == sum(counts)
        return counts

    def could_move(self, name):
        workload = self.workload_of[name]
        for node in self.harness.nodes.values():
            after = self.sums([*self.on(node.name), name])
            if (
                not (workload["fixed"] or node.taints)
                and workload["constraints"].node_selector.items() <= node.labels.items()
                and self.sums(self.on(node.name))["total"] <= LOW
                and after["total"] <= HIGH
                and after["prod"] <= PROD_HIGH
                and after["requested"] <= REQUESTABLE
            ):
                return True
        return False


@pytest.mark.parametrize("seed", range(30))
def test_pods_that_land_as_planned_leave_no_node_hot_that_could_be_cooled(seed):
    world = World(seed)
    assert not any(world.run_world(lambda move: move.destination)[-QUIET_ROUNDS:])
    for node in filter(world.excess, world.harness.nodes):
        is_full = world.sums(world.on(node))["total"] > HIGH
        helpful = [name for name in world.on(node) if is_full or world.sums([name])["prod"]]
        assert not any(map(world.could_move, helpful))


@pytest.mark.parametrize("seed", range(15))
def test_moves_end_although_the_scheduler_puts_some_workloads_back(seed):
    world = World(seed)
    stubborn = world.workloads[::2]
    counts = world.run_world(
        lambda move: move.node if world.workload_of[move.name] in stubborn else move.destination
    )
    assert sum(counts)
    assert not any(counts[-QUIET_ROUNDS:])
