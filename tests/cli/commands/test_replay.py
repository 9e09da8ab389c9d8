import json
from datetime import UTC, datetime
from pathlib import Path

import pytest


def write_events(*events):
    """Each is a second of the day, a name, a task and any more data. Task a1 is tenant a's."""
    lines = [
        {
            "specversion": "1.0",
            "type": f"dev.sublet.task-{name}.v1",
            "source": "test",
            "id": str(number),
            "time": clock(seconds),
            "data": {"task": task, "tenant": task[0], **dict(*more)},
        }
        for number, (seconds, name, task, *more) in enumerate(events)
    ]
    Path("log").write_text("\n".join(map(json.dumps, lines)))


def clock(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):2030-01-01T%H:%M:%S}.000000Z"


def borrowing(workers):
    """A's tasks start on these workers a second apart, and at 100 s B wants one core more than is free."""
    return [
        *((0, "submitted", f"a{n}") for n in range(len(workers))),
        *((1 + n, "started", f"a{n}", {"worker": worker}) for n, worker in enumerate(workers)),
        *((100, "submitted", f"b{n}") for n in range(9 - len(workers))),
    ]


@pytest.mark.parametrize("keep", ["", '"source":"simulation"'], ids=["all", "only the applications'"])
def test_a_simulations_events_give_the_same_evictions(sublet, events, keep):
    def evictions(log):
        return [
            (each["time"], each["data"]["worker"], each["data"]["tasks"]) for each in events(log, "eviction")
        ]

    log = sublet("simulate policy.yaml tasks.csv --events -").stdout
    Path("log").write_text("\n".join(line for line in log.splitlines() if keep in line))
    replayed = sublet("replay policy.yaml log").stdout
    assert evictions(replayed) == evictions(log) != []
    assert all(each["source"].startswith("sublet/") for each in events(replayed))


@pytest.mark.parametrize("workers", [["ant", "bee", "cat"], ["a-2", "a-1", "a-0"], ["a-3", "x", "a-1"]])
def test_workers_have_the_names_that_the_file_gives_them(sublet, events, workers):
    write_events(*borrowing(workers))
    log = sublet(f"replay policy.yaml log --until {clock(1000)}").stdout
    changes = [each["data"] for each in events(log, "worker-changed")]
    assert {each["worker"] for each in changes if each["tenant"] == "a"} == set(workers)
    [eviction] = events(log, "eviction")
    assert (eviction["time"], eviction["data"]["worker"]) == (clock(280), workers[-1])
    assert eviction["data"]["tasks"] == ["a2"]


def test_a_named_worker_is_in_the_pool_that_its_task_is_routed_to(sublet, events):
    with Path("policy.yaml").open("a") as policy:
        policy.write(
            "---\n{apiVersion: sublet.dev/v1alpha1, kind: Pool, metadata: {name: big},"
            " spec: {tenant: a, targetRef: {name: big}, worker: {requests: {cpu: 4}}}}"
        )
    write_events((0, "submitted", "a1", {"requests": {"cpu": 3}}), (1, "started", "a1", {"worker": "ox"}))
    changes = events(sublet("replay policy.yaml log").stdout, "worker-changed")
    assert {(each["data"]["pool"], each["data"]["worker"]) for each in changes} == {("big", "ox")}


def test_the_events_of_one_instant_are_all_read_before_any_decision(sublet, events):
    write_events(
        (0, "submitted", "a1"),
        (0, "started", "a1", {"worker": "ant"}),
        (0, "submitted", "a2"),
        (0, "started", "a2", {"worker": "bee"}),
    )
    changes = events(sublet("replay policy.yaml log").stdout, "replica-change")
    assert [each["data"]["replicas"] for each in changes] == [2]


def test_a_worker_that_goes_straight_to_its_next_task_is_never_taken_for_idle(sublet, events):
    next_task = (150, "finished", "a0"), (150, "submitted", "a9"), (150, "started", "a9", {"worker": "ant"})
    write_events(*borrowing(["ant", "bee", "cat"]), *next_task)
    changes = events(sublet("replay policy.yaml log").stdout, "replica-change")
    assert [each["data"]["replicas"] for each in changes if each["data"]["pool"] == "a"] == [3]


def test_a_replay_ends_a_minute_after_the_last_event_or_when_it_is_told(sublet, events):
    def evicts(options=""):
        return bool(events(sublet(f"replay policy.yaml log {options}").stdout, "eviction"))

    story = borrowing(["ant", "bee", "cat"])
    write_events(*story, (219, "submitted", "a8"))
    assert not evicts()
    write_events(*story, (220, "submitted", "a8"))
    assert evicts()
    assert not evicts(f"--until {clock(279)}")
