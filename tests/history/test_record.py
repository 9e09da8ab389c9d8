import json
from pathlib import Path

import pytest

from tests.command import sublet
from tests.history.events import at, policy_with, run, worker


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_events_come_in_time_order_each_once_and_within_the_period(files):
    first, second, third, fourth = (at(n, "task-submitted", task=f"t{n}") for n in range(4))
    namesake = at(2.5, "task-submitted", task="other")._replace(id=third.id)
    events, _ = files([third, first, fourth, second, third, namesake])

    result = sublet("record", events, "--from=2026-03-02T00:01", "--to=2026-03-02T00:03")

    assert [event["data"]["task"] for event in lines(result)] == ["t1", "t2", "other"]
    assert result.stderr == "Wrote 3 events. Left out: 1 repeat.\n"


def test_payloads_are_kept_only_when_asked(files):
    letter = at(1, "dead-letter", topic="t", partition=0, offset=0, original="secret")
    events, _ = files([*run("t", "w", 0, 1, 2, payload="secret"), letter])

    for form, mentions in (([], 2), (["--workload"], 1)):
        assert "secret" not in sublet("record", events, *form).stdout
        assert sublet("record", events, *form, "--payloads").stdout.count("secret") == mentions


def test_a_workload_has_the_successful_attempt_and_says_what_it_left_out(files):
    events, _ = files(
        [
            *run("t", "w1", 0, 1, 5, "evicted", kind="k", placement={"select": "true"}),
            at(6, "task-started", task="t", worker="w2"),
            at(16, "task-finished", task="t", peakMemory="1Ki"),
            *(*run("failed", "w", 0, 1, 2, "failed"), *run("runs", "w", 0, 3)),
            *(at(0, "task-submitted", task="blind"), at(1, "task-finished", task="blind")),
            *(at(1, "task-finished", task="older"), worker(100, "w3"), *run("t", "w3", 200, 201, 202)),
        ]
    )

    result = sublet("record", "--workload", events)

    assert lines(result) == [
        {"id": "t", "tenant": "a", "submit": "2026-03-02T00:00:00.000000Z", "duration": 600, "memory": 1024}
        | {"pool": "p", "kind": "k", "placement": {"select": "true"}}
    ]
    whys = "that ended failed", "still running", "with no task-started", "with no task-submitted", "whose id"
    assert all(f"1 task {why}" in result.stderr for why in whys)


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_gangs_and_holds_come_back_from_a_round_trip_with_the_same_figures(files, queue):
    files(
        [], policy_with(a=f"reserved: {{cpu: 2}}, queue: {queue}", b=f"reserved: {{cpu: 6}}, queue: {queue}")
    )
    tasks = [
        *(
            {"id": f"t{n}", "tenant": "a", "submit": n, "duration": 900.5 + n, "priority": n}
            for n in range(5)
        ),
        {"id": "gang", "tenant": "b", "submit": 60, "duration": 100, "placement": {"count": 2}},
        {"id": "hold", "tenant": "b", "submit": 5000, "duration": 50, "placement": {"exclusive": True}},
    ]
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))

    first = sublet("simulate", "policy.yaml", "tasks.jsonl", "--json", "--events=events.jsonl")
    recorded = sublet("record", "again.jsonl", "--workload", "--events=events.jsonl")

    assert recorded.stderr == "Wrote 7 tasks.\n"
    assert json.loads(first.stdout)["lending"]["total"]["evictions"] > 0
    assert sublet("simulate", "policy.yaml", "again.jsonl", "--json").stdout == first.stdout


def test_an_empty_period_is_named_as_the_cause(files):
    events, _ = files([at(0, "task-submitted", task="t")])

    result = sublet("record", events, "--from=2027-01-01", status=1)

    assert "nothing to record in that period" in result.stderr
