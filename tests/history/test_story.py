"""The commands on the demo's story, as a user would run them."""

import csv
import json
from collections import defaultdict

import pytest

from sublet.api.units import format_duration, parse_time
from tests.command import sublet

pytestmark = pytest.mark.slow

B_WAITS = "--at=2026-01-01T00:21:00"


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("story")
    sublet("demo", "--save", folder)
    played = sublet(
        "simulate", folder / "story.yaml", folder / "story.csv", "--events", folder / "events.jsonl", "--json"
    )
    (folder / "figures.json").write_text(played.stdout)
    return folder


@pytest.fixture(scope="module")
def flags(story):
    return f"--events={story / 'events.jsonl'}", f"--policy={story / 'story.yaml'}"


@pytest.fixture(scope="module")
def events(story):
    by_name = defaultdict(list)
    for event in map(json.loads, (story / "events.jsonl").read_text().splitlines()):
        by_name[event["type"].split(".")[2]].append({"time": parse_time(event["time"]), **event["data"]})
    return by_name


def open_notices(events):
    """At 00:21, by the events alone."""
    then = parse_time("2026-01-01T00:21:00Z")
    last = {each["worker"]: each["state"] for each in events["notice"] if each["time"] <= then}
    gone = {w["worker"] for w in events["worker-changed"] if w["state"] == "gone" and w["time"] <= then}
    return {worker for worker, state in last.items() if state == "served"} - gone


def test_explain_names_who_evicted_a_task_why_and_when_and_what_it_lost(flags, events):
    eviction = events["eviction"][0]
    [task] = eviction["tasks"]
    began = next(each["time"] for each in events["task-started"] if each["task"] == task)

    lines = sublet("explain", task, *flags).stdout.splitlines()

    [line] = [line for line in lines if "was evicted" in line]
    assert line.startswith("2026-01-01 00:23:00 UTC  It was evicted by app-b (Reclaim)")
    assert "app-b still needs its reserved room after a notice of 3m." in line
    assert line.endswith(f"It lost {format_duration(eviction['time'] - began)} of work.")
    assert any(f"Its worker {eviction['worker']} got notice" in each for each in lines[: lines.index(line)])
    assert any("It started again" in each for each in lines[lines.index(line) :])
    assert "succeeded" in "".join(lines[-4:])


def test_explain_tells_a_waiting_task_what_it_waits_for(flags, events):
    text = sublet("explain", "task", "b-again-149", *flags, B_WAITS).stdout

    assert "it has waited for 1m in pool app-b." in text
    assert f"notice is out to {len(open_notices(events))} workers of app-a and app-c" in text
    assert "is evicted by 2026-01-01 00:23:00 UTC, in 2m." in text
    assert "tasks ahead of it" in text


def test_status_shows_the_notices_and_who_borrows(flags, events):
    status = json.loads(sublet("status", "--json", *flags, B_WAITS).stdout)

    assert {notice["worker"] for notice in status["notices"]} == open_notices(events) != set()
    assert sum(tenant["held"] for tenant in status["tenants"]) == 1000
    assert [tenant["borrowed"] > 0 for tenant in status["tenants"]] == [True, False, True]


def test_usage_agrees_with_the_simulators_figures(story, flags, events):
    figures = json.loads((story / "figures.json").read_text())["lending"]
    hours = (events["task-finished"][-1]["time"] - parse_time(figures["start"])) / 3600

    rows = list(csv.DictReader(sublet("usage", "--csv", *flags).stdout.splitlines()))

    for row, cores in zip(rows, (500, 200, 300), strict=True):
        busy, lost, expected = float(row["busy"]), float(row["lost"]), figures["tenants"][row["tenant"]]
        assert busy / (cores * hours) == pytest.approx(expected["utilisation"], abs=1e-4)
        assert lost / (busy - lost) == pytest.approx(expected["lostWork"], abs=1e-4)
    lent, borrowed = (sum(float(row[name]) for row in rows) for name in ("lent", "borrowed"))
    assert lent == pytest.approx(borrowed) != 0


def test_a_recorded_workload_simulates_to_the_same_figures(story):
    recorded = sublet("record", story / "again.jsonl", "--workload", "--events", story / "events.jsonl")

    again = sublet("simulate", story / "story.yaml", story / "again.jsonl", "--json")

    assert recorded.stderr == "Wrote 2,350 tasks.\n"
    assert again.stdout == (story / "figures.json").read_text()
