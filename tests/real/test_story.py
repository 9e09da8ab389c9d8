"""The story at a tenth of its size, played once."""

import asyncio
import subprocess
import sys

import pytest

from loadtest.benchmarks.story import TRACEPARENT, Story, layout
from loadtest.stack.rigs.topics import seconds
from tests.real.story_checks import check_story_and_shares
from tests.repository import ROOT

GRACE_S = 12


@pytest.fixture(scope="module")
def story(rig_up):
    async def play():
        async with rig_up(layout(cores=100, grace_s=GRACE_S)) as rig:
            await (story := Story(rig)).play()
            return story

    return asyncio.run(play())


@pytest.fixture
def recorder(story):
    return story.rig.recorder


def workers_in(events):
    return sorted(event["data"]["worker"] for event in events)


def test_cores_are_reserved_lent_and_taken_back(story):
    check_story_and_shares(story)


def test_noticed_workers_that_finish_hand_over_and_the_rest_are_evicted(recorder):
    noticed, evicted = workers_in(recorder.notices("served")), workers_in(recorder.events["eviction"])
    removed = {name for event in recorder.events["replica-change"] for name in event["data"]["remove"]}

    assert (len(noticed), len(evicted)) == (15, 10)
    assert noticed == sorted([*evicted, *removed.intersection(noticed)])
    assert recorder.notices("withdrawn") == []


def test_no_worker_is_evicted_before_its_notice_has_stood_for_the_whole_grace(recorder):
    notices = {notice["data"]["worker"]: notice for notice in recorder.notices("served")}

    for eviction in recorder.events["eviction"]:
        notice = notices[eviction["data"]["worker"]]
        deadline = seconds(notice["data"]["deadline"])
        assert deadline - seconds(notice["time"]) == pytest.approx(GRACE_S, abs=0.01)
        assert recorder.lifetimes[eviction["data"]["uid"]].terminating_at >= deadline


def test_only_the_chosen_pods_go(recorder):
    assert recorder.ended() == recorder.chosen()
    assert len(recorder.ended()) == 20 + 15 + 15


def test_bound_workers_fill_the_capacity_and_never_exceed_it(recorder):
    assert recorder.most_bound == 100


def test_only_evicted_tasks_are_interrupted_and_each_runs_again(story, recorder):
    evicted = [
        (e["data"]["tenant"], task) for e in recorder.events["eviction"] for task in e["data"]["tasks"]
    ]
    applications = story.rig.applications.items()
    interrupted = [(tenant, task.name) for tenant, each in applications for task in each.interrupted]
    again = [
        (tenant, t.name) for tenant, each in applications for t in each.running.values() if t.attempt == 2
    ]

    assert len(evicted) == 10
    assert sorted(evicted) == sorted(interrupted) == sorted(again)


def test_notices_and_evictions_carry_the_claimants_trace_and_cause(story, recorder):
    events = [*recorder.notices("served"), *recorder.events["eviction"]]

    assert {event["data"]["claimant"] for event in events} == {"app-b"}
    assert {event.get("traceparent") for event in events} == {TRACEPARENT}
    assert {event["causationid"] for event in events} <= {claim["id"] for claim in story.claims}


def test_the_application_imports_nothing_of_sublet():
    code = "import sys, loadtest.stack.rigs.application; print('sublet' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT) == b"False\n"
