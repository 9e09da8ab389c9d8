"""Rules 1 to 8 over random worlds.

`SEEDS=0:3000 make test ARGS=tests/controllers/properties` runs more of them.
"""

from collections import Counter

import pytest

from tests.controllers.properties.referee import Referee
from tests.controllers.properties.worlds import SEEDS, Post, random_world

FAULTS = {
    "sound": (),
    "restarts": ("restarts",),
    "repeated": ("repeated",),
    "late": ("late", "repeated"),
    "lost": ("lost", "late", "repeated"),
}


def play(seed, faults):
    world = random_world(seed)
    post = Post(world, faults)
    referee = Referee(world, post.engine.cluster.nodes, informed=not {"late", "lost"} & set(faults))
    post.on_delivery = lambda envelope: referee.delivered(envelope._replace(time=post.engine.time))
    post.engine.listeners += [referee.hear, *post.listeners]
    post.engine.run(post)
    referee.check_the_end()
    return referee.seen


@pytest.mark.timeout(0)
@pytest.mark.parametrize("post", FAULTS)
def test_the_rules_hold_in_random_worlds(post):
    seen = Counter()
    for seed in SEEDS:
        try:
            seen += play(seed, FAULTS[post])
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
    assert play(seed, ())["task-finished"]
