"""The checks of a crash run can fail, and its schedule never takes down two brokers at once."""

from datetime import UTC, datetime

import pytest

from loadtest.faults.crashes.checks import breaches
from loadtest.faults.crashes.schedule import BROKER, rounds
from loadtest.stack.rigs.application import Application
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.recorder import PodLifetime, Recorder


def at(time):
    return datetime.fromtimestamp(time, UTC).isoformat()


class Run:
    """A borrows B's one core, and gives it back by the rules."""

    def __init__(self):
        self.recorder = Recorder(None, None, "")
        self.application = Application("a", None)
        self.bind("a-1", "a", 1)
        self.bind("a-2", "a", 1, terminating_at=31, gone_at=32)
        self.bind("b-1", "b", 33)
        self.say("notice", 20, worker="a-2", state="served", deadline=at(30))
        self.evict(30)

    def bind(self, name, tenant, time, **end):
        self.recorder.lifetimes[name] = PodLifetime(name, name, tenant, time, **end)

    def say(self, name, time, **data):
        self.recorder.events[name].append({"id": f"{name}-{time}", "time": at(time), "data": data})

    def evict(self, time):
        self.say("eviction", time, worker="a-2", uid="a-2", tenant="a", reason="Reclaim")

    def remove_busy(self, published_at):
        self.say("replica-change", 40, remove=["a-1"])
        self.bind("a-1", "a", 1, terminating_at=40)
        self.say("eviction", 41, worker="a-1", uid="a-1", tenant="a", reason="RemovedAsIdle")
        self.application.cut_short.append("a-1")
        self.application.start_published_at["a-1"] = published_at

    def breaches(self):
        return list(breaches(Layout({"a": 1, "b": 1}, 10), self.recorder, {"a": self.application}))


def test_a_repeated_event_and_a_race_with_scale_in_are_no_breach():
    run = Run()
    run.evict(30)
    run.remove_busy(published_at=39.5)
    assert run.breaches() == []


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda run: run.bind("b-1", "b", 31.5), "3 workers were bound at once"),
        (lambda run: run.bind("a-1", "a", 1, gone_at=50), "neither evicted nor removed"),
        (lambda run: run.evict(31), "evicted 2 times"),
        (lambda run: run.recorder.events["notice"].clear(), "without a notice in force"),
        (lambda run: run.say("notice", 25, worker="a-2", state="withdrawn"), "without a notice in force"),
        (lambda run: run.bind("a-2", "a", 1, terminating_at=29, gone_at=32), "before its deadline"),
        (lambda run: run.recorder.lifetimes.pop("a-1"), "which it has reserved"),
        (lambda run: run.remove_busy(published_at=2), "removed as idle"),
        (lambda run: run.say("task-ended", 5, message="It has expired."), "gave up a task"),
    ],
)
def test_each_breach_is_found(spoil, words):
    spoil(run := Run())
    [breach] = run.breaches()
    assert words in breach


def test_a_hundred_faults_hit_every_service_in_every_way_and_never_two_brokers_at_once():
    schedule = list(rounds(100, seed=7))
    faults = [fault for each in schedule for fault in each]

    assert schedule == list(rounds(100, seed=7)) != list(rounds(100, seed=8))
    assert len(faults) == 100
    assert len({str(fault) for fault in faults if fault.target in SERVICES}) == 3 * len(SERVICES)
    assert max(sum(fault.target == BROKER for fault in each) for each in schedule) == 1
