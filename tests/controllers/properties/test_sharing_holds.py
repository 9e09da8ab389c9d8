"""Some of the worlds of `python -m loadtest.sharing`, with a recount of the scaler after each step."""

from collections import Counter

import pytest

from loadtest.sharing.trial import try_world
from sublet.controllers.scaler.service import Scaler
from tests.controllers.scaler.recount import RecountedScaler


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_sharing_holds_in_random_worlds():
    results = [try_world(seed, RecountedScaler) for seed in range(24)]
    assert [str(each) for each in results if each.kind] == []
    exercised = sum((each.exercised for each in results), Counter())
    assert all(
        exercised[each] for each in ("evictions for a team", "evictions for a department", "edits: move")
    )


def test_a_scaler_that_stops_deciding_fails_its_world():
    class StuckScaler(Scaler):
        def step(self, inputs, now):
            return super().step(inputs, now)[:0]

    assert try_world(0, StuckScaler).kind in ("wait", "overdue")


def known_fault(seed, reason):
    return pytest.param(seed, marks=pytest.mark.xfail(strict=True, reason=reason))


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [
        known_fault(125, "Borrowers on the only node that suits another borrower never make way for it."),
        pytest.param(234, id="two teams want the one GPU that neither reserves"),
    ],
)
def test_sharing_holds_in_a_hard_world(seed):
    result = try_world(seed)
    assert result.kind is None, result
