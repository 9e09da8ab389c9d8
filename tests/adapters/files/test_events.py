import json

from sublet.adapters.files.events import read_events


def event(task, time="2026-01-01T00:00:00Z", **changes):
    attributes = {"specversion": "1.0", "type": "dev.sublet.task-submitted.v1", "time": time}
    return json.dumps(attributes | {"data": {"task": task, "tenant": "a"}} | changes)


def test_events_come_by_time_and_then_in_the_order_of_the_file(write):
    lines = [event("late", "2026-01-01T00:00:01Z"), "", "# a comment", event("z"), event("a")]
    envelopes = read_events(write("e.jsonl", "\n".join(lines)))
    assert [(each.event.task, each.id) for each in envelopes] == [
        ("z", "line-4"),
        ("a", "line-5"),
        ("late", "line-1"),
    ]


def test_each_bad_line_is_named(write, refusal):
    lines = [event("fine"), event("t", None), event(""), event("t", type="order")]
    assert refusal(read_events, write("e.jsonl", "\n".join(lines))) == [
        "e.jsonl:2: time is missing.",
        "e.jsonl:3: task is empty.",
        """e.jsonl:4: type "order" is not one of Sublet's events.""",
    ]


def test_an_indented_array_is_refused_once(write, refusal):
    [line] = refusal(read_events, write("e.json", json.dumps([json.loads(event("t"))], indent=2)))
    assert line.startswith("e.json:1: Write one JSON object a line")
