"""Three applications share 1,000 cores. One lends its part, and takes most of it back."""

import pytest

from sublet.api.events import Eviction, Notice, TaskFinished
from tests.scenario import GRACE, HEED, POD_START, Scenario, tenant

B_RETURNS = 1000


@pytest.fixture(scope="module")
def story():
    grid = Scenario(
        tenant("a", reserved=500), tenant("b", reserved=200), tenant("c", reserved=300), capacity=1000
    )
    # One task in twenty of the first to start ends within the grace.
    grid.submit("a", seconds=[1100 if n % 20 == 0 else 2000 for n in range(500)] + [2000] * 500)
    grid.submit("c", seconds=[1100 if n % 20 == 0 else 2000 for n in range(300)] + [2000] * 300)
    grid.submit("b", 200, seconds=500)
    held = [grid.run(until=100).workers, grid.run(until=B_RETURNS).workers]
    held.append(grid.submit("b", 150, seconds=1000).run(until=B_RETURNS + GRACE).workers)
    return grid.run(until=20_000), held


def test_cores_are_lent_and_taken_back(story):
    _, held = story
    assert [tuple(each.values()) for each in held] == [(500, 200, 300), (600, 0, 400), (525, 150, 325)]


def test_those_that_finish_hand_over_at_once_and_the_rest_are_evicted_at_the_deadline(story):
    grid, _ = story
    assert grid.times(Notice, state="served") == [B_RETURNS] * 150
    assert grid.starts("b")[200:] == [1105 + HEED + POD_START] * 40 + [B_RETURNS + GRACE + POD_START] * 110
    assert grid.times(Eviction) == [B_RETURNS + GRACE] * 110


def test_every_task_succeeds_and_every_worker_goes(story):
    grid, _ = story
    succeeded = {each.task for each in grid.events(TaskFinished, outcome="succeeded")}
    assert len(succeeded) == 1950
    assert succeeded > set(grid.evicted_tasks)
    assert not grid.cluster.pods
