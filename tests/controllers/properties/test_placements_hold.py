"""Competing holds and gangs in random worlds: no deadlock, starvation, lock left or share got round."""

from collections import Counter

import pytest

from tests.controllers.properties.placed import PlacementChecker, alone, placed_world
from tests.controllers.properties.worlds import SEEDS, UnreliableBus


def run_world(world, faults=()):
    bus = UnreliableBus(world, faults)
    checker = PlacementChecker(world, bus.engine.cluster)
    bus.engine.listeners += [checker.on_event, *bus.listeners]
    bus.engine.run(bus)
    checker.check_the_end()
    return checker


def judge(seed, faults):
    checker = run_world(world := placed_world(seed), faults)
    for key, outcome in checker.outcomes.items():
        if outcome not in ("succeeded", "refused"):
            assert run_world(alone(world, key)).outcomes[key] != "succeeded", (
                f"{key} starved, and can run alone."
            )
    return checker.seen


@pytest.mark.timeout(60)
@pytest.mark.parametrize("seed", [28, 69, 101, 102, 179, 182, 298, 364, 677, 793, 830, 847, 896])
def test_a_hard_world_neither_goes_round_in_circles_nor_locks_up(seed):
    assert judge(seed, ())["pod"]


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("faults", [(), ("restarts",)], ids=["sound", "restarts"])
def test_placements_hold_in_random_worlds(faults):
    seen = Counter()
    for seed in SEEDS:
        try:
            seen += judge(seed, faults)
        except AssertionError as breach:
            breach.add_note(f"SEEDS={seed}:{seed + 1} repeats this.")
            raise
    assert len(SEEDS) < 100 or min(seen["granted"], seen["gang"]) > len(SEEDS)
    assert len(SEEDS) < 100 or min(seen["Hold"], seen["Reclaim"]) > len(SEEDS) / 10
