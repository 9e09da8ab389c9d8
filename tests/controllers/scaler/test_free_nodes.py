"""The index of nodes leaves none out that a look at all of them would choose."""

from random import Random

import pytest

from sublet.controllers.scaler.cache.free_nodes import FreeNodeIndex
from sublet.controllers.scaler.cache.model import NodeInfo
from sublet.controllers.scaler.calendar import EVER, NOW
from sublet.controllers.scaler.sizes import fits

SMALLEST = (1, 1)


def stir(node, random):
    match random.randrange(4):
        case 0:
            node.add(NOW, (1, random.randint(1, 2)), random.choice([-1, 1]))
        case 1:
            node.hot = not node.hot
        case 2:
            node.departures += 1
            node.add(100, SMALLEST, +1)
        case 3:
            node.bookings["a pool"] = ["a booking"]
            node.add(200, SMALLEST, -1)


def best(nodes, size, due):
    spares = [(node.hot, node.spare(due, EVER), node.name) for node in nodes]
    return min((each for each in spares if fits(size, each[1])), default=None)


@pytest.mark.parametrize("seed", range(20))
def test_it_finds_the_same_node(seed):
    random, vacancies = Random(seed), FreeNodeIndex(SMALLEST)
    nodes = [NodeInfo(f"node-{number}", (random.randint(1, 3), 4)) for number in range(40)]
    for node in nodes:
        vacancies.update(node)
    for _ in range(60):
        stir(node := random.choice(nodes), random)
        vacancies.update(node)
        reach = {node.name: node for node in random.sample(nodes, 30)}
        size, due = (random.randint(1, 3), 1), random.choice([NOW, 150])
        booked = [node for node in nodes if node.bookings]
        assert best(vacancies.among(reach, booked), size, due) == best(reach.values(), size, due)


def test_of_many_empty_nodes_it_offers_one():
    vacancies, nodes = FreeNodeIndex(SMALLEST), {name: NodeInfo(name, (4, 4)) for name in "cab"}
    for node in nodes.values():
        vacancies.update(node)
    assert [node.name for node in vacancies.among(nodes, [])] == ["a"]
