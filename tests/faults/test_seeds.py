"""A fixed share of the seeds. `python -m loadtest.faults` runs any number."""

import logging
import os
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner

from loadtest.faults.__main__ import main
from loadtest.faults.storm import KINDS
from loadtest.faults.trial import try_seed
from sublet.ledger.task import Task
from sublet.preemptor import Preemptor

SHARE = range(12)
FOUND_FAULTS = {
    17: "A frozen actuator's call removed a worker that had long since taken a task.",
    25: "The preemptor stopped between journalling a notice and publishing it, for longer than the grace.",
    65: "A pod that was admitted while the observer was away counted as busy for ever.",
    179: "A worker that went with a dead node before it was written off was `Gone`, and not `NodeLost`.",
    253: "The scaler restarted, and planned before it had read of an eviction.",
    298: "The auditor read a pool's growth before the shrinking of the same instant that made its room.",
    560: "The auditor held the scaler to a start that a frozen intake had kept from it for 3 s.",
    704: "The auditor missed that a task had ended with its node, since the scaler's clock was behind.",
    1780: "A frozen actuator lowered replicas for gated pods that its successor had since admitted.",
    2869: "A budget undid an eviction while the preemptor was away, and the notice was never withdrawn.",
    2919: "The same, where the scaler had pardoned the worker before it read of the eviction.",
    4633: "The auditor did not count a worker that scale-in had named, and a budget had kept.",
    5255: "A frozen actuator admitted a pod to a seat that its successor had long since given up.",
    5838: "A noticed worker began to end while the scaler was down, and it failed at every start.",
    6390: "A frozen preemptor repeated an eviction that a budget had undone, and the scaler obeyed it.",
    7819: "A late notice was not counted again, since its worker was spared for a moment.",
    8602: "A claimant kept off a node for 5 minutes, since its pod had not been bound while that was down.",
    9426: "The auditor did not wait for the word that a terminating worker's node had died.",
}
"""Any change to a service moves what a seed hits, so the services' faults have scripted tests as well."""

tried = cache(try_seed)


@pytest.fixture(autouse=True)
def quiet():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("seed", [*SHARE, *FOUND_FAULTS])
def test_the_rules_hold_and_the_grid_settles(seed):
    assert not tried(seed).failures, str(tried(seed))


def test_every_kind_of_fault_strikes_and_does_no_harm():
    """It goes on beyond the share as far as it must, since any change to a service moves what a seed hits."""
    struck = Counter()
    for seed in range(60):
        if (found := set(struck)) == set(KINDS):
            break
        assert not tried(seed).failures, str(tried(seed))
        struck += tried(seed).struck
    assert found == set(KINDS)


def test_a_seed_runs_alike_in_any_process():
    program = "from loadtest.faults.trial import try_seed; print(repr(try_seed(3)))"
    for hash_seed in ("1", "2"):
        printed = subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            stderr=subprocess.DEVNULL,
            text=True,
        )
        assert printed.splitlines() == [repr(tried(3))]


def test_a_failure_names_the_seed_that_repeats_it(monkeypatch):
    step = Preemptor.step

    def hasty(self, inputs, now):
        return step(self, inputs, now._replace(heard=now.heard + 20))

    monkeypatch.setattr(Preemptor, "step", hasty)

    result = CliRunner().invoke(main, ["--seeds", "1:2"])

    assert result.exit_code == 1
    assert "after its notice could first be read" in result.output
    assert "--seeds 1:2" in result.output


def test_a_ledger_that_misses_the_ends_of_tasks_does_not_settle(monkeypatch):
    monkeypatch.setattr(Task, "is_news", lambda self, event, at: event.name == "task-started")

    assert any("did not settle" in failure for failure in try_seed(0).failures)


@pytest.mark.parametrize("seeds", ["7", "3:3", "a:b", "-1:4"])
def test_seeds_must_be_a_range(seeds):
    result = CliRunner().invoke(main, ["--seeds", seeds])

    assert result.exit_code == 2
    assert "should be A:B" in result.output
