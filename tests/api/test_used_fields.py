"""What Sublet does not use is neither parsed nor passed on, and what it does use is read as ever."""

import base64
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.api import exact_json
from sublet.api.envelope import UnreadableError, decode
from sublet.api.events import EVENTS, LARGEST_PAYLOAD_BYTES, NodeMetric, TaskSubmitted
from sublet.api.exact_json import OmittedJson, RawJson
from sublet.controllers.framework.bus import Partition, Record
from sublet.controllers.framework.controller import Now, Shard
from sublet.controllers.intake import Intake, read_own_record
from sublet.controllers.ledger.tasks.names import digest_of
from sublet.runtime.wire import unwrap, wrap
from tests.controllers.ledger.harness import LedgerHarness
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.fuzz.inputs import EXAMPLES
from tests.scenario import tenant

ROWS = [{}] * 30_000
"""As objects these take 20 times the bytes of their text."""
DATA = {"task": "t", "tenant": "a"}
EVENT = {"specversion": "1.0", "type": "dev.sublet.task-submitted.v1", "data": DATA}


def read(document, headers=(), expected=TaskSubmitted):
    value = document if isinstance(document, bytes) else json.dumps(document).encode()
    try:
        return decode(value, headers, expected=expected, time=0).event
    except UnreadableError as error:
        return f"{error.reason}: {error}"


def forwarded(payload):
    value = json.dumps(DATA | {"payload": payload}).encode()
    record = Record(Partition("sublet.task-submitted", 0), 0, 0, value, ())
    [batch] = Intake(None, Shard()).step([record], Now(0, 0))
    return wrap(batch, "intake/0", 0)


@pytest.mark.parametrize(
    ("document", "outcome"),
    [
        (DATA | {"payload": ROWS}, "task='t'"),
        (DATA | {"payload": ROWS[:20_000]}, "task='t'"),
        (DATA | {"unknown": ROWS}, "task='t'"),
        (DATA | {"data": ROWS}, "task='t'"),
        (DATA | {"placement": {"count": 2, "unknown": ROWS}}, "count=2"),
        (DATA | {f"k{n}": [] for n in range(10_000)}, "task='t'"),
        (EVENT | {"extension": ROWS}, "task='t'"),
        (EVENT | {"data": DATA | {"unknown": ROWS}}, "task='t'"),
        (
            EVENT
            | {
                "data": None,
                "data_base64": base64.b64encode(json.dumps(DATA | {"x": ROWS}).encode()).decode(),
            },
            "task='t'",
        ),
        (EVENT | {"id": ROWS}, "id should be a string"),
        (EVENT | {"data": ROWS}, "data should be a JSON object, not a list"),
        (ROWS, "NotAnObject"),
        (DATA | {"priority": ROWS}, "priority should be a whole number, not a list"),
        (DATA | {"pool": ["ab"] * 30_000}, "EventTooLarge: pool holds more than 1,000 values"),
        (DATA | {"requests": {"cpu": ROWS}}, "EventTooLarge: requests holds more than 1,000 values"),
    ],
)
def test_no_object_is_built_for_a_value_that_is_not_used(document, outcome):
    value = json.dumps(document).encode()
    assert outcome in str(read(value))
    tracemalloc.start()
    read(value)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 7 * len(value)


@pytest.mark.parametrize("name", EVENTS)
@pytest.mark.parametrize("expected", [True, False])
def test_a_long_record_gives_the_same_event_as_a_short_one(name, expected):
    example = json.loads((EXAMPLES / f"{name}.json").read_bytes())
    padded = example | {"data": example["data"] | {"padding": "x" * 2000}}
    assert read(padded, expected=EVENTS[name] if expected else None) == EVENTS[name](**example["data"])


def test_a_full_node_is_within_the_limit_for_pods():
    pod = {"name": "p", "namespace": "n", "uid": "u", "usage": {"cpu": 1, "memory": 1}, "priority": 0}
    assert len(read({"node": "n", "pods": [pod] * 1000}, expected=NodeMetric).pods) == 1000
    assert "pods holds more than 20,000" in read({"node": "n", "pods": [pod] * 3000}, expected=NodeMetric)


@pytest.mark.parametrize("field", ["task", "priority", "timeout", "requests"])
def test_a_number_of_any_length_is_refused_by_its_field(field):
    number = b"9" * 5000 if field != "requests" else b'{"cpu": %s}' % (b"9" * 5000)
    outcome = read(b'{"task": "t", "tenant": "a", "%s": %s}' % (field.encode(), number))
    assert outcome.startswith(f"InvalidData: {field}")


def test_what_is_skipped_must_still_be_json_in_utf8():
    assert read(b'{"task": "t", "tenant": "a", "x": "\xff"}').startswith("NotJson: The record is not UTF-8")
    assert read(b'{"task": "t", "tenant": "a", "x": [1,]}').startswith("NotJson")


def test_headers_are_limited():
    assert read(DATA, [("h", b"")] * 1000) == TaskSubmitted(**DATA)
    assert read(DATA, [("h", b"")] * 1001).startswith("EventTooLarge: The record has more headers")


def test_a_payload_reaches_the_ledger_without_being_parsed(monkeypatch):
    monkeypatch.delattr(exact_json, "loads")
    [(event, _, _)] = unwrap(forwarded({"b": [1.5, "a b"], "a": None})).events
    assert event.payload.text == b'{"b":[1.5,"a b"],"a":null}'


def test_an_oversized_payload_is_passed_on_only_as_its_size():
    frame = forwarded(ROWS)
    [(event, _, _)] = unwrap(frame).events
    assert event.payload == OmittedJson(90_001)
    assert len(frame.body) < 300


def test_escapes_do_not_count_against_the_limit_of_a_payload():
    payload = {'"\\u': "é" * (LARGEST_PAYLOAD_BYTES // 2 - 20), "\\": ["😀\n"]}
    [(event, _, _)] = unwrap(forwarded(payload)).events
    assert (type(event.payload), event.payload) == (RawJson, payload)


def depth_of(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(depth_of, children), default=0)


TEXT = st.text('[]{}"\\a', max_size=4)


@settings(max_examples=60)
@given(
    st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=12),
    st.integers(0, 40),
)
def test_depth_is_measured_without_parsing(value, wrappers):
    deep = value
    for _ in range(wrappers):
        deep = [deep]
    text, depth = json.dumps([deep, value, [deep], deep]).encode(), depth_of(deep) + 2
    assert (exact_json.is_deeper(text, depth - 1), exact_json.is_deeper(text, depth)) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        b"[1.10,1.5,1e400,1E-7,0.0001,-0.0]",
        b'{"\\u00e9":"\\/\\u001f\x7f","z":null,"\\ud83d\\ude00":1,"\\uffff":2}',
        b'{"b":123456789012345678901234567890,"a":true}',
        b'{"b":-0,"a":1}',
        pytest.param(b"9" * 4000, id="long"),
    ],
)
def test_a_raw_payload_has_the_digest_of_its_objects(text):
    """Digests are stored, and a repeated submission must match its own."""
    raw, objects = (TaskSubmitted(**DATA, payload=each) for each in (RawJson(text), exact_json.loads(text)))
    assert digest_of(raw) == digest_of(objects)


def test_sublets_queue_names_the_size_of_an_oversized_payload_and_another_queue_takes_the_task():
    own, external = QueueHarness(), LedgerHarness(tenant("a"))
    for ledger in (own, external):
        ledger.step(unwrap(forwarded(ROWS)))
    assert own.emitted[-1].message == "The payload is 90,001 bytes, and the limit is 65,536."
    assert external.open == {"a": 1}


def test_a_worker_gets_the_text_after_a_restart():
    ledger = QueueHarness()
    ledger.step(unwrap(forwarded({"b": "é", "a": 1})))
    assert ledger.restart().claim("w1").payload.text == b'{"b":"\\u00e9","a":1}'


@pytest.mark.parametrize(
    ("document", "reason", "words"),
    [
        (DATA, "InvalidEnvelope", "each must say its type"),
        (EVENT | {"data": DATA | {"tenant": "b"}}, "WrongTenant", 'should be "a" on this topic, not "b"'),
        (EVENT | {"type": "dev.sublet.eviction.v1"}, "WrongType", "takes task-submitted, task-started"),
    ],
)
def test_a_tenants_own_topic_takes_only_its_own_typed_events(document, reason, words):
    record = Record(Partition("own", 0), 0, 0, json.dumps(document).encode(), ())
    letter = read_own_record(record, "a").event
    assert letter.reason == reason
    assert words in letter.message
