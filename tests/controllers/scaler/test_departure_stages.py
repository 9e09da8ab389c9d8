"""What the table of a departure's transitions must guarantee."""

import pytest

from sublet.controllers.framework.messages.departures import TRANSITIONS, Stage, Trigger


def reachable_from(start):
    reached = {start}
    while more := {after for (before, _), after in TRANSITIONS.items() if before in reached} - reached:
        reached |= more
    return reached


def test_every_stage_and_trigger_is_used():
    assert reachable_from(Stage.RUNNING) == set(Stage)
    assert {trigger for _, trigger in TRANSITIONS} == set(Trigger)


def test_a_terminating_pod_never_becomes_a_worker_again():
    assert reachable_from(Stage.LEAVING) == {Stage.LEAVING, Stage.STUCK}


def test_an_evicted_worker_cannot_become_a_victim_again():
    with pytest.raises(ValueError, match="stage evicted has no transition for the trigger reclaim"):
        Stage.EVICTED.after(Trigger.RECLAIM)
