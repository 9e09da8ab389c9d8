"""Whatever happens to a task with a placement, it runs on all the workers of one allocation or on none."""

from random import Random

import pytest

from sublet.controllers.framework.messages.requests import FinishAttempt, ReleaseHold
from sublet.controllers.framework.messages.scaler import PlanReport
from tests.controllers.ledger.gangs.harness import GangHarness
from tests.controllers.ledger.harness import finished, started
from tests.scenario import pool


def happen(random, ledger, queue, allocation):
    """Return the name of the latest allocation."""
    worker, outcome = (
        f"{allocation}{random.randrange(2)}",
        random.choice(["succeeded", "failed", "oom", "evicted"]),
    )
    gang, roll = ledger.gang(), random.randrange(12)
    if roll < 4 and gang and not gang.running:
        ledger.seat(allocation := f"{allocation}s")
        for index in range(2 if roll and queue == "sublet" else 0):
            ledger.waiting_claim(f"{allocation}{index}")
    elif roll == 4:
        ledger.lose_allocation()
    elif roll == 5 and worker in ledger.busy:
        ledger.remove_worker(worker)
    elif roll == 6:
        ledger.restart().step(PlanReport(full=True, allocations={"a/t": ledger.allocation}))
    elif roll == 7:
        ledger.wait(until=ledger.time + random.choice([5, 40, 700]))
    elif roll == 8:
        ledger.apply(pool(random.choice("ab")), queue=queue)
    elif roll == 9 and queue == "sublet":
        ledger.request(FinishAttempt(worker, "t", ledger.status().attempt, outcome))
    elif roll == 9 and worker in ledger.busy:
        ledger.send(started(worker, at=ledger.time), finished(worker, at=ledger.time, outcome=outcome))
    elif roll == 10:
        ledger.place(count=2, exclusive=True)
    return allocation


@pytest.mark.parametrize("queue", ["sublet", "external"])
@pytest.mark.parametrize("seed", range(20))
def test_it_never_runs_in_part_and_leaves_nothing_behind(seed, queue):
    random, ledger, allocation = Random(seed), GangHarness(queue=queue), "s"
    ledger.place(count=2, exclusive=True)
    ledger.seat(allocation)
    for _ in range(60):
        allocation = happen(random, ledger, queue, allocation)
        running = ledger.status().state == "running"
        assert ledger.busy == ({f"{allocation}0", f"{allocation}1"} if running else set())
        assert bool(ledger.gang() and ledger.gang().running) == running
    ledger.request(ReleaseHold("t", "cancelled"))
    assert (ledger.gang(), ledger.busy, ledger.controller.next_deadline()) == (None, set(), None)
    assert ledger.retired == ledger.workers
