"""A fixed set of seeds. `python -m loadtest.faults` runs any number."""

import logging
import os
import subprocess
import sys
from collections import Counter
from functools import cache

import pytest
from click.testing import CliRunner

from loadtest.faults.__main__ import main
from loadtest.faults.simulated.trial import KINDS, try_seed
from sublet.api.events import Eviction
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.controller import Emit
from sublet.controllers.ledger.tasks import event_filter
from sublet.controllers.preemptor import Preemptor
from sublet.controllers.scaler.service import Scaler
from tests.repository import ROOT

QUICK_SEEDS = range(4)
"""These have mistakes, workers that ignore notices, Sublet's own queue, and tenants that lag."""
MORE_SEEDS = range(4, 12)
HARD_SEEDS = (
    *(14, 17, 25, 65, 119, 134, 142, 176, 179, 253, 298, 560, 605, 704, 776, 1217, 1445, 1651),
    *(1780, 2869, 2919, 4633, 5255, 5838, 6390, 7819, 8602, 9426),
)
"""Later seeds that reach rare orders of events."""

cached_trial = cache(try_seed)


@pytest.fixture(autouse=True)
def quiet():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize(
    "seed",
    [*QUICK_SEEDS, *(pytest.param(each, marks=pytest.mark.slow) for each in (*MORE_SEEDS, *HARD_SEEDS))],
)
def test_the_rules_hold_and_the_grid_settles(seed):
    assert not cached_trial(seed).failures, str(cached_trial(seed))


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="One borrower keeps both lent cores, for a cause that is not known.")
def test_two_lent_cores_end_up_split_after_a_pod_that_was_never_ready():
    assert not cached_trial(317).failures, str(cached_trial(317))


@pytest.mark.parametrize(
    "seed", [3, *(pytest.param(each, marks=pytest.mark.slow) for each in (0, 1, 2, 4, 5))]
)
def test_the_rules_hold_for_the_tenants_own_pods_too(seed):
    trial = try_seed(seed, own_pods=True)

    assert not trial.failures, str(trial)
    assert any(getattr(each.envelope.event, "own_pod", None) for each in trial.history)


@pytest.mark.slow
def test_every_kind_of_fault_occurs_and_does_no_harm():
    """This runs as many seeds as it needs, because any change to a controller changes what a seed hits."""
    fault_counts = Counter()
    for seed in range(60):
        if (found := set(fault_counts)) == set(KINDS):
            break
        assert not cached_trial(seed).failures, str(cached_trial(seed))
        fault_counts += cached_trial(seed).fault_counts
    assert found == set(KINDS)


@pytest.mark.slow
def test_a_seed_runs_alike_in_any_process():
    program = "from loadtest.faults.simulated.trial import try_seed; print(repr(try_seed(3)))"
    for hash_seed in ("1", "2"):
        printed = subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            stderr=subprocess.DEVNULL,
            text=True,
        )
        assert printed.splitlines() == [repr(cached_trial(3))]


def test_a_failure_names_the_seed_that_repeats_it(monkeypatch):
    step = Preemptor.step

    def step_too_early(self, inputs, now):
        return step(self, inputs, now._replace(watermark=now.watermark + 20))

    monkeypatch.setattr(Preemptor, "step", step_too_early)

    result = CliRunner().invoke(main, ["--seeds", "1:2"])

    assert result.exit_code == 1
    assert "after its notice could first be read" in result.output
    assert "--seeds 1:2" in result.output


def alter_events(monkeypatch, controller, change):
    step = controller.step

    def altered_step(self, inputs, now):
        outputs = (change(each) if isinstance(each, Emit) else each for each in step(self, inputs, now))
        return [each for each in outputs if each is not None]

    monkeypatch.setattr(controller, "step", altered_step)


@pytest.mark.slow
def test_an_eviction_for_a_pod_that_the_cluster_never_had_is_caught(monkeypatch):
    def for_a_missing_pod(emit):
        is_eviction = isinstance(emit.event, Eviction)
        return (
            emit._replace(event=emit.event.model_copy(update={"claimant_pod": "ghost"}))
            if is_eviction
            else emit
        )

    alter_events(monkeypatch, Preemptor, for_a_missing_pod)

    assert any(
        "ghost, which does not exist" in each for seed in range(12) for each in try_seed(seed).failures
    )


@pytest.mark.slow
def test_a_worker_that_is_removed_with_a_task_and_no_announcement_is_caught(monkeypatch):
    seed = next(seed for seed in range(2, 100, 5) if cached_trial(seed).late_starts)
    assert not cached_trial(seed).failures, str(cached_trial(seed))

    alter_events(monkeypatch, Scaler, lambda emit: None if isinstance(emit.event, Eviction) else emit)

    assert any("no eviction has named" in each for each in try_seed(seed).failures)


@pytest.mark.slow
def test_services_that_take_a_lagging_tenants_workers_for_idle_are_caught(monkeypatch):
    for controller in (Scaler, Actuator):

        def unaware_step(self, inputs, now, step=controller.step):
            return step(self, inputs, now._replace(lagging={}))

        monkeypatch.setattr(controller, "step", unaware_step)

    assert any("while it runs" in each for seed in range(3, 200, 7) for each in try_seed(seed).failures)


@pytest.mark.slow
def test_a_wait_that_no_event_explains_is_caught(monkeypatch):
    alter_events(
        monkeypatch, Scaler, lambda emit: None if getattr(emit.event, "overdue_pool", None) else emit
    )

    assert any("is not told why" in each for seed in range(60) for each in try_seed(seed).failures)


@pytest.mark.slow
def test_a_ledger_that_misses_the_ends_of_tasks_does_not_settle(monkeypatch):
    monkeypatch.setattr(event_filter, "is_fresh", lambda task, event, *_: event.name == "task-started")

    assert any("did not settle" in failure for failure in try_seed(0).failures)


@pytest.mark.parametrize("seeds", ["7", "3:3", "a:b", "-1:4"])
def test_seeds_must_be_a_range(seeds):
    result = CliRunner().invoke(main, ["--seeds", seeds])

    assert result.exit_code == 2
    assert "should be A:B" in result.output
