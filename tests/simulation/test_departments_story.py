import json
from collections import Counter

from sublet.api.units import parse_time
from tests.command import sublet
from tests.departments_story import EXAMPLE, STEPS

STEPS_END_AT_MINUTE = (10, 20, 30, 40, 60)


def test_the_morning_gives_the_numbers_of_its_page(tmp_path):
    policy, file = EXAMPLE / "policy.yaml", tmp_path / "events.jsonl"
    sublet("simulate", policy, EXAMPLE / "workload.csv", f"--events={file}")
    events = [json.loads(line) for line in file.read_text().splitlines()]
    start, workers, steps = parse_time(events[0]["time"]), {}, []
    for minute in STEPS_END_AT_MINUTE:
        evictions = 0
        while parse_time(events[0]["time"]) < start + minute * 60:
            event = events.pop(0)
            evictions += ".eviction." in event["type"]
            if ".worker-changed." in event["type"]:
                workers[event["data"]["worker"]] = event["data"]
        steps.append(
            (Counter((w["tenant"], w["flavor"]) for w in workers.values() if w["state"] != "gone"), evictions)
        )

    assert steps == STEPS
    assert not any(".eviction." in event["type"] for event in events)
    sublet("audit", policy, file)
