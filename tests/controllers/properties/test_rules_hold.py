"""Rules 1 to 8 over random worlds.

`SEEDS=0:3000 make test ARGS=tests/controllers/properties` runs more of them.
"""

from collections import Counter

import pytest

from tests.controllers.properties.checker import RuleChecker
from tests.controllers.properties.worlds import SEEDS, UnreliableBus, random_world

FAULTS = {
    "sound": (),
    "restarts": ("restarts",),
    "repeated": ("repeated",),
    "late": ("late", "repeated"),
    "lost": ("lost", "late", "repeated"),
}


def run_world(seed, faults):
    world = random_world(seed)
    bus = UnreliableBus(world, faults)
    checker = RuleChecker(world, bus.engine.cluster.nodes, informed=not {"late", "lost"} & set(faults))
    bus.on_delivery = lambda envelope: checker.delivered(envelope._replace(time=bus.engine.time))
    bus.engine.listeners += [checker.on_event, *bus.listeners]
    bus.engine.run(bus)
    checker.check_the_end()
    return checker.seen


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("faults", FAULTS)
def test_the_rules_hold_in_random_worlds(faults):
    seen = Counter()
    for seed in SEEDS:
        try:
            seen += run_world(seed, FAULTS[faults])
        except AssertionError as breach:
            breach.add_note(f"SEEDS={seed}:{seed + 1} repeats this.")
            raise
    assert len(SEEDS) < 100 or min(seen["claim"], seen["notice"], seen["eviction"]) > len(SEEDS) / 2


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "seed",
    [pytest.param(1562, id="a claim that no eviction can place"), pytest.param(2136, id="a line a day long")],
)
def test_the_rules_hold_in_a_hard_world(seed):
    assert run_world(seed, ())["task-finished"]
