"""Seeded runs in which an application loses, repeats and misdates its events, and uses names again.

The application knows what its workers really run, so it tells if a busy one is removed.
"""

import os
from random import Random

import pytest

from sublet.api.events import TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.ledger.external.lost_starts import SET_ASIDE_AFTER_S
from tests.scenario import Applications, Scenario, pool, tenant

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:20").split(":")))
HARD_SEEDS = (43, 70, 86)
"""These seeds reuse a task's name just after the task has ended."""
DAY = 86400


class Unreliable(Applications):
    """A task loses at most one event, and every producer has a clock of its own."""

    def __init__(self, grid, random):
        super().__init__(grid.engine, grid._pool_named)
        self.interrupted = []
        self.done = 0
        self._random = random
        self._numbered = random.random() < 0.5
        self._skews = {}
        self._loses = {}
        self._free_names = []
        self._sent = []

    def _say(self, kind, task, **fields):
        random, worker = self._random, fields.get("worker")
        if kind is TaskSubmitted:
            if self._free_names and random.random() < 0.5:
                task.name = self._free_names.pop()
            self._loses[task] = random.choice([TaskStarted, TaskFinished, *[None] * 10])
        elif fields.get("outcome") == "evicted":
            self.interrupted.append((self._engine.time, task.name, worker))
        elif kind is TaskFinished:
            self.done += 1
            if self._loses[task] is None:
                self._free_names.append(task.name)
        if self._loses[task] is kind:
            return
        if not self._numbered:
            fields.pop("attempt", None)
        skew_s = self._skews.setdefault(worker, random.choice([0, 0, 0.3, -0.3, 300, -300]))
        envelope = self._engine.record("test", kind(task=task.name, tenant=task.tenant, **fields))
        self._sent.append(envelope._replace(time=envelope.time + skew_s))
        self._engine.deliver(self._sent[-1])
        if random.random() < 0.3:
            self._engine.deliver(random.choice(self._sent[-10:]))


@pytest.mark.parametrize("seed", [*SEEDS, *HARD_SEEDS])
def test_every_task_runs_to_its_end_and_the_pool_then_empties(seed):
    random = Random(seed)
    grid = Scenario(tenant("a", pool(concurrency=random.choice([1, 1, 2])), task_expiry=DAY), capacity=8)
    grid.engine.listeners.remove(grid.applications.on_event)
    application = grid.applications = Unreliable(grid, random)
    grid.engine.listeners.append(application.on_event)
    time, tasks = 1000, 0
    for _ in range(20):
        seconds = [random.choice([3, 20, 100, 700]) for _ in range(random.choice([1, 1, 2, 5]))]
        time, tasks = time + random.choice([1, 10, 58, 200, 900]), tasks + len(seconds)
        grid.run(until=time).submit("a", seconds=seconds)

    grid.run(until=time + SET_ASIDE_AFTER_S / 2)
    assert (application.interrupted, application.done) == ([], tasks)
    assert grid.run(until=time + 2 * DAY).workers == {"a": 0}
