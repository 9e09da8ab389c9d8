"""Whatever happens to a task with a placement, it runs on all the workers of one allocation or on none."""

from random import Random

import pytest

from sublet.controllers.framework.messages.requests import FinishAttempt, ReleaseHold
from sublet.controllers.framework.messages.scaler import PlanReport
from tests.controllers.ledger.bench import finished, started
from tests.controllers.ledger.gangs import Gangs
from tests.scenario import pool


def happen(random, desk, queue, allocation):
    """Return the name of the latest allocation."""
    worker, outcome = (
        f"{allocation}{random.randrange(2)}",
        random.choice(["succeeded", "failed", "oom", "evicted"]),
    )
    gang, roll = desk.gang(), random.randrange(12)
    if roll < 4 and gang and not gang.running:
        desk.seat(allocation := f"{allocation}s")
        for index in range(2 if roll and queue == "sublet" else 0):
            desk.waiting_take(f"{allocation}{index}")
    elif roll == 4:
        desk.lose_allocation()
    elif roll == 5 and worker in desk.busy:
        desk.remove_worker(worker)
    elif roll == 6:
        desk.restart().step(PlanReport(full=True, allocations={"a/t": desk.allocation}))
    elif roll == 7:
        desk.wait(until=desk.time + random.choice([5, 40, 700]))
    elif roll == 8:
        desk.apply(pool(random.choice("ab")), queue=queue)
    elif roll == 9 and queue == "sublet":
        desk.ask(FinishAttempt(worker, "t", desk.status().attempt, outcome))
    elif roll == 9 and worker in desk.busy:
        desk.hear(started(worker, at=desk.time), finished(worker, at=desk.time, outcome=outcome))
    elif roll == 10:
        desk.place(count=2, exclusive=True)
    return allocation


@pytest.mark.parametrize("queue", ["sublet", "external"])
@pytest.mark.parametrize("seed", range(20))
def test_it_never_runs_in_part_and_leaves_nothing_behind(seed, queue):
    random, desk, allocation = Random(seed), Gangs(queue=queue), "s"
    desk.place(count=2, exclusive=True)
    desk.seat(allocation)
    for _ in range(60):
        allocation = happen(random, desk, queue, allocation)
        running = desk.status().state == "running"
        assert desk.busy == ({f"{allocation}0", f"{allocation}1"} if running else set())
        assert bool(desk.gang() and desk.gang().running) == running
    desk.ask(ReleaseHold("t", "cancelled"))
    assert (desk.gang(), desk.busy, desk.ledger.next_deadline()) == (None, set(), None)
    assert desk.retired == desk.workers
