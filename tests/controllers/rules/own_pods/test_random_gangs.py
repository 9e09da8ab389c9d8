"""Among random gangs and single pods, every pod finishes and no gang ever runs in part."""

import random
from collections import defaultdict

import pytest

from sublet.api.events import Eviction
from tests.controllers.rules.own_pods.gangs import GangScenario
from tests.own_pods import own_pods
from tests.scenario import department, hosts, tenant


def play(seed):
    rng, sizes = random.Random(seed), {}
    parent = {"parent": "d"} if seed % 2 else {}
    teams = [tenant(name, own_pods(name), reserved=4, **(parent if name != "c" else {})) for name in "abc"]
    grid = GangScenario(*teams, *[department("d", reserved=8)] * (seed % 2), nodes=hosts(3, size=4))
    for index in range(25):
        grid.run(until=grid.engine.time + rng.choice([0, 3, 60, 300]))
        pod = {
            "pool": rng.choice("aabc"),
            "seconds": rng.choice([20, 200, 900]),
            "priority": rng.randrange(2),
        }
        if rng.random() < 0.4:
            grid.create(name=f"single{index}", size=rng.choice([1, 2]), **pod)
            sizes[f"single{index}"] = 1
        else:
            size = sizes[f"g{index}"] = rng.randint(2, 6)
            grid.gang(f"g{index}", 1, of=size, size=rng.choice([0.5, 1, 3]), **pod)
            grid.run(until=grid.engine.time + rng.choice([0, 0, 100]))
            grid.gang(f"g{index}", size - 1, of=size, **pod)
        if rng.random() < 0.2:
            grid.restart(rng.choice(["scaler", "observer", "actuator", "preemptor"]))
    return grid.run(until=100_000), sizes


def by_job(times):
    grouped = defaultdict(list)
    for name, time in times:
        grouped[name.partition(".")[0].partition("-")[0]].append(time)
    return grouped


@pytest.mark.parametrize("seed", range(8))
def test_every_pod_finishes_and_no_gang_runs_in_part(seed):
    grid, sizes = play(seed)
    assert {job: len(times) for job, times in by_job(grid.finished.items()).items()} == sizes
    evicted = zip([each.worker for each in grid.evictions], grid.times(Eviction), strict=True)
    for grouped in (by_job(grid.started.items()), by_job(evicted)):
        for job, times in grouped.items():
            assert all(times.count(time) == sizes[job] for time in times), job
