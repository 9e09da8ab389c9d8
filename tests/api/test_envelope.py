import base64
import json
import random

import pytest

from sublet.api.envelope import CONTENT_TYPE, Envelope, UnreadableError, decode, encode
from sublet.api.events import TaskFinished, TaskSubmitted

DATA = {"task": "t1", "tenant": "app-a", "requests": {"cpu": "500m"}}
BARE = json.dumps(DATA).encode()
EVENT = TaskSubmitted(task="t1", tenant="app-a", requests={"cpu": 0.5})
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
NEW_YEAR = 1767225600
ATTRIBUTES = {
    "specversion": "1.0",
    "type": "dev.sublet.task-submitted.v1",
    "source": "/app",
    "id": "e1",
    "time": "2026-01-01T01:00:00+01:00",
}
BINARY_HEADERS = [(f"ce_{name}", value.encode()) for name, value in ATTRIBUTES.items()]


def structured(**changes):
    return json.dumps(ATTRIBUTES | {"data": DATA} | changes).encode()


def with_field(text):
    return b'{"task": "t1", "tenant": "app-a", %s}' % text


def read(value, headers=()):
    return decode(value, headers, expected=TaskSubmitted, id="record", time=7)


def test_what_is_written_reads_back():
    event = TaskSubmitted(task="t1", tenant="a", payload={"text": "two\nlines", "nothing": None})
    envelope = Envelope("e1", "/ledger", NEW_YEAR + 0.25, event, "e0", TRACEPARENT, 0)
    assert decode(encode(envelope)) == envelope
    assert b"\n" not in encode(envelope)


def test_what_is_written_is_a_cloudevent_without_nulls():
    event = TaskFinished(task="t1", tenant="a", peak_memory="1Ki")
    assert json.loads(encode(Envelope("e1", "/app", NEW_YEAR, event))) == {
        "specversion": "1.0",
        "type": "dev.sublet.task-finished.v1",
        "source": "/app",
        "id": "e1",
        "time": "2026-01-01T00:00:00.000000Z",
        "datacontenttype": "application/json",
        "data": {"task": "t1", "tenant": "a", "outcome": "succeeded", "peakMemory": 1024},
    }


@pytest.mark.parametrize(
    ("value", "headers"),
    [
        pytest.param(structured(), [CONTENT_TYPE], id="structured"),
        pytest.param(structured(), [], id="structured without its header"),
        pytest.param(structured(data=None, data_base64=base64.b64encode(BARE).decode()), [], id="base64"),
        pytest.param(BARE, BINARY_HEADERS, id="binary"),
        pytest.param(b"\0\0\0\0{" + structured(), [], id="schema number"),
        pytest.param(b"\1" + bytes(range(16)) + BARE, BINARY_HEADERS, id="schema GUID"),
        pytest.param(b"\xef\xbb\xbf" + structured() + b"\r\n", [], id="byte-order mark"),
    ],
)
def test_every_mode_gives_the_same_envelope(value, headers):
    assert read(value, headers) == Envelope("e1", "/app", NEW_YEAR, EVENT)


def test_bare_data_takes_the_rest_from_its_record():
    assert read(BARE) == Envelope("record", "", 7, EVENT)


def test_extensions_are_read_from_binary_headers():
    extensions = [
        ("ce_causationid", b"e0"),
        ("ce_traceparent", TRACEPARENT.encode()),
        ("ce_subletepoch", b"4"),
    ]
    assert read(BARE, BINARY_HEADERS + extensions)[-3:] == ("e0", TRACEPARENT, 4)


@pytest.mark.parametrize("value", [BARE, structured(), structured(traceparent="broken")])
def test_a_plain_header_carries_the_trace(value):
    assert read(value, [("traceparent", TRACEPARENT.encode())]).traceparent == TRACEPARENT


@pytest.mark.parametrize("traceparent", ["nonsense", 5, f"00-{'0' * 32}-b7ad6b7169203331-01"])
def test_a_malformed_traceparent_is_dropped(traceparent):
    headers = [("traceparent", b"\xff"), ("traceparent", None)]
    assert read(structured(traceparent=traceparent), headers) == Envelope("e1", "/app", NEW_YEAR, EVENT)


def test_unknown_fields_and_nulls_are_ignored():
    event = read(with_field(b'"colour": "red", "priority": null, "requests": null')).event
    assert event == TaskSubmitted(task="t1", tenant="app-a")


@pytest.mark.parametrize(
    ("value", "reason", "words"),
    [
        (b"", "NotJson", "empty"),
        (b"\0\0", "NotJson", "empty"),
        (b"hello", "NotJson", "hello"),
        (with_field(b'"kind": "\xff"'), "NotJson", "UTF-8"),
        (with_field(b'"kind": "\\ud800"'), "NotJson", "kind"),
        (with_field(b'"priority": NaN'), "NotJson", "priority"),
        (with_field(b'"timeout": 1e999'), "InvalidData", "timeout: 1e999 is too large"),
        pytest.param(b"[" * 100_000, "NotJson", "not JSON", id="endless nesting"),
        pytest.param(with_field(b'"payload": ' + b"[" * 200 + b"]" * 200), "TooDeep", "payload", id="deep"),
        (b"[]", "NotAnObject", "a list"),
        (b'{"task": "t1"}', "InvalidData", "tenant is missing"),
        (with_field(b'"requests": {"cpu": -1}'), "InvalidData", "requests.cpu: -1 is negative"),
        (with_field(b'"requests": {"cpu": "NaN"}'), "InvalidData", "requests.cpu"),
        (with_field(b'"pool": ["a", ""]'), "InvalidData", "pool[1] is empty"),
        (with_field(b'"maxAttempts": 0'), "InvalidData", "maxAttempts should be greater"),
        (structured(type="dev.sublet.task-finished.v1"), "WrongType", "task-finished"),
        (structured(specversion="0.3"), "InvalidEnvelope", "specversion"),
        (structured(data=None), "InvalidEnvelope", "data is missing"),
        (structured(data="t1"), "InvalidEnvelope", "data should be"),
        (structured(data=None, data_base64="é"), "InvalidEnvelope", "data_base64"),
        (structured(time="2026-01-01T00:00:00"), "InvalidEnvelope", "time zone"),
        (structured(id=["e1"]), "InvalidEnvelope", "id should be"),
        (structured(subletepoch="x"), "InvalidEnvelope", "subletepoch"),
    ],
)
def test_an_unreadable_record_says_why(value, reason, words):
    with pytest.raises(UnreadableError) as caught:
        read(value)
    assert caught.value.reason == reason
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (BARE, "no CloudEvent"),
        (structured(type="x"), "not one of"),
        (structured(time=None), "time is missing"),
    ],
)
def test_without_a_record_the_event_must_say_its_type_and_time(value, words):
    with pytest.raises(UnreadableError, match=words):
        decode(value)


def test_a_damaged_record_is_refused_in_one_line_or_can_be_written_again():
    dice = random.Random(1)
    oddities = [None, True, -1, 2**64, 1e308, "", "\n", "\ud800", "x" * 2000, [], [{}], {}, {"a\n": [None]}]
    names = [*ATTRIBUTES, "data", "data_base64", "causationid", "traceparent", "subletepoch"]
    fields = [field.alias for field in TaskSubmitted.model_fields.values()]
    values = [structured(**{name: odd}) for name in names for odd in oddities]
    values += [structured(data=DATA | {field: odd}) for field in fields for odd in oddities]
    for _ in range(3000):
        damaged = bytearray(structured())
        damaged[dice.randrange(len(damaged))] = dice.randrange(256)
        values.append(bytes(damaged))
    for value in values:
        try:
            envelope = read(value)
        except UnreadableError as error:
            assert str(error).isprintable()
            assert len(str(error)) < 400
        else:
            assert decode(encode(envelope)) == envelope
