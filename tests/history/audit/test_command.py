"""`sublet audit` on the story, as it was simulated and after an edit by hand."""

import json
from datetime import datetime, timedelta

import pytest

from sublet.simulation import demo_story
from tests.command import sublet

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    policy, workload = demo_story.write(folder := tmp_path_factory.mktemp("story"))
    sublet("simulate", policy, workload, "--events", folder / "events.jsonl")
    return policy, folder / "events.jsonl"


def first(events, name, **data):
    kind = f"dev.sublet.{name}.v1"
    return next(each for each in events if each["type"] == kind and data.items() <= each["data"].items())


def move_an_eviction_early(events):
    eviction = first(events, "eviction")
    eviction["time"] = (datetime.fromisoformat(eviction["time"]) - timedelta(seconds=1)).isoformat()
    return eviction, "grace"


def delete_a_notice(events):
    eviction = first(events, "eviction")
    events.remove(first(events, "notice", worker=eviction["data"]["worker"]))
    return eviction, "notice"


def delete_an_eviction(events):
    events.remove(eviction := first(events, "eviction"))
    return first(events, "worker-changed", worker=eviction["data"]["worker"], reason="Terminating"), "busy"


def add_a_worker(events):
    model, before = first(events, "worker-changed"), first(events, "notice")
    extra = model | {"id": "extra", "time": before["time"], "data": model["data"] | {"worker": "extra"}}
    events.insert(events.index(before), extra)
    return extra, "capacity"


def test_the_story_passes(simulated):
    assert sublet("audit", *simulated).output.startswith("No breach in ")


@pytest.mark.parametrize("edit", [move_an_eviction_early, delete_a_notice, delete_an_eviction, add_a_worker])
def test_an_edited_story_fails_at_that_event(simulated, edit, tmp_path):
    events = [json.loads(line) for line in simulated[1].read_text().splitlines()]
    culprit, rule = edit(events)
    # What follows the culprit changes nothing, and takes long to read.
    kept = events[: events.index(culprit) + 1000]
    (edited := tmp_path / "edited.jsonl").write_text("\n".join(["# Edited.", *map(json.dumps, kept)]))

    breach = json.loads(sublet("audit", simulated[0], edited, "--json", status=1).output)["breach"]

    assert (breach["line"], breach["id"], breach["rule"]) == (events.index(culprit) + 2, culprit["id"], rule)


def written(tmp_path, name, time="2026-03-02T08:00:00Z", **data):
    event = {"specversion": "1.0", "type": f"dev.sublet.{name}.v1", "id": "e1", "time": time}
    data |= {"reason": "TasksOpen", "message": "Tasks are open."}
    (path := tmp_path / "events.jsonl").write_text(json.dumps(event | {"data": data}))
    return path


def test_a_breach_is_one_line(simulated, tmp_path):
    growth = {"tenant": "app-a", "pool": "app-a", "previous": 0, "replicas": 1001, "remove": []}
    events = written(tmp_path, "replica-change", **growth)
    assert sublet("audit", simulated[0], events, status=1).output == (
        f"{events}:1: replica-change e1 at 2026-03-02T08:00:00.000000Z breaks the rule `capacity`: "
        "Pool app-a grows to 1001, which brings the grid to 1001 cpu of 1000.\n"
    )


def test_the_events_of_another_policy_are_bad_input(simulated, tmp_path):
    events = written(tmp_path, "replica-change", tenant="x", pool="y", previous=0, replicas=1, remove=[])
    assert "pools that it does not have: x/y." in sublet("audit", simulated[0], events, status=2).output


@pytest.mark.parametrize(
    ("text", "cause"), [("{oops", ":1: The record is not JSON"), ("# None.", "no events")]
)
def test_a_file_without_events_is_bad_input(simulated, tmp_path, text, cause):
    (events := tmp_path / "events.jsonl").write_text(text)
    assert cause in sublet("audit", simulated[0], events, status=2).output


@pytest.mark.parametrize(("time", "status"), [("2026-03-02T07:00:00Z", 0), ("2026-03-02T09:00:00Z", 1)])
def test_an_edit_of_the_policy_counts_from_its_time(simulated, tmp_path, time, status):
    growth = {"tenant": "app-a", "pool": "app-a", "previous": 0, "replicas": 1001, "remove": []}
    events = written(tmp_path, "replica-change", **growth)
    (larger := tmp_path / "larger.yaml").write_text(simulated[0].read_text().replace("1000", "2000"))
    output = sublet("audit", simulated[0], events, "--edit", time, larger, status=status).output
    assert ("breaks the rule `capacity`" in output) == bool(status)
