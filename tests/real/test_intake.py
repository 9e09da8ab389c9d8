import base64
import json

from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.topics import cloud_event

STRUCTURED = [("content-type", b"application/cloudevents+json")]
BINARY = [
    ("ce_specversion", b"1.0"),
    ("ce_type", b"dev.sublet.task-submitted.v1"),
    ("ce_source", b"test"),
    ("ce_id", b"1"),
    ("content-type", b"application/json"),
]
REGISTRY_PREFIX = b"\x00\x00\x00\x00\x07"


def bare(task):
    return json.dumps({"task": task, "tenant": "app-a"}).encode()


def structured(task):
    return json.dumps(cloud_event("task-submitted", "test", {"task": task, "tenant": "app-a"})).encode()


async def test_an_unreadable_record_goes_to_dead_letter_and_every_way_of_writing_is_read_after_it(rig_up):
    records = [
        (b"\xffnot an event", []),
        (structured("with-header"), STRUCTURED),
        (structured("without-header"), []),
        (bare("binary"), BINARY),
        (REGISTRY_PREFIX + bare("registry"), []),
        (bare("bare"), []),
    ]
    async with rig_up(Layout({"app-a": 10}, grace_s=1, processes=[SERVICES])) as rig:
        topic, recorder = rig.topics.topic("task-submitted"), rig.recorder
        async with rig.topics.producer() as producer:
            for value, headers in records:
                await producer.send_and_wait(topic, value, partition=1, headers=headers)
        await rig.until("each task has a worker", lambda: recorder.bound() == {"app-a": 5})
        await rig.until("the dead letter is recorded", lambda: recorder.events["dead-letter"])

    [letter] = (event["data"] for event in recorder.events["dead-letter"])
    assert (letter["topic"], letter["partition"], letter["offset"]) == (topic, 1, 0)
    assert (letter["reason"], base64.b64decode(letter["original"])) == ("NotJson", b"\xffnot an event")
