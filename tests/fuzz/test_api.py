"""Whatever is written in an event or a field, only the documented error comes out."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from sublet.api.envelope import UnreadableError, decode, encode
from sublet.api.events import EVENTS, TaskSubmitted
from sublet.api.policy.cron import window_at
from sublet.api.policy.windows import TimeWindow
from sublet.api.selection import compiled
from sublet.api.units import format_duration, format_time, parse_duration, parse_quantity, parse_time
from tests.fuzz.inputs import EXAMPLES, altered, fuzz, phrases, values, words

VALID_EVENTS = [json.loads((EXAMPLES / f"{name}.json").read_bytes()) for name in EVENTS]
HEADERS = ("ce_specversion", "ce_type", "ce_id", "ce_time", "ce_subletepoch", "traceparent")
NODE = {"node.name": "n", "node.labels": {"a": "1"}} | {
    f"node.{field}": {"cpu": 1.0} for field in ("values", "usage", "allocatable")
}


def valid_except(name, **fields):
    event = VALID_EVENTS[list(EVENTS).index(name)]
    return event | {"data": event["data"] | fields}


def reads_back_or_is_refused(value, headers=(), **record):
    try:
        envelope = decode(value, headers, **record)
    except UnreadableError as error:
        assert error.reason.isalpha()
        assert len(str(error).encode()) < 2000
    else:
        again = decode(encode(envelope))
        assert again.time == pytest.approx(envelope.time, rel=0, abs=1e-4)
        assert again._replace(time=0) == envelope._replace(time=0)


@fuzz
@given(st.sampled_from(VALID_EVENTS).flatmap(altered))
@example(valid_except("replica-change", replicas="9" * 20))
@example(valid_except("node-metric", pods=[{"name": "p", "usage": {}, "priority": "9" * 400}]))
def test_a_structured_event(document):
    reads_back_or_is_refused(json.dumps(document).encode())


@fuzz
@given(
    st.binary() | altered(valid_except("task-submitted")["data"]).map(lambda data: json.dumps(data).encode()),
    st.lists(st.tuples(st.sampled_from(HEADERS), st.binary() | words.map(str.encode)), max_size=2),
)
@example(b'{"task": "t", "tenant": "a", "payload": ' + b"[" * 64 + b"]" * 64 + b"}", [])
def test_a_bare_or_binary_event(value, headers):
    reads_back_or_is_refused(value, headers, expected=TaskSubmitted, id="place", time=0)


@fuzz
@given(values | phrases(*"019.+-eE", "Ki", "m", "G"))
def test_a_quantity(written):
    try:
        amount = parse_quantity(written)
    except ValueError as error:
        assert " is " in str(error)
    else:
        assert 0 <= amount == parse_quantity(json.loads(json.dumps(amount)))


@fuzz
@given(values | phrases(*"019.-smhd", "ms"))
def test_a_duration(written):
    try:
        seconds = parse_duration(written)
    except ValueError as error:
        assert " is " in str(error)
    else:
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0, abs=0.001)


@fuzz
@given(values | st.builds("{}{}".format, st.datetimes(), st.sampled_from(["Z", "+23:59", "-01"]) | words))
def test_a_time(written):
    try:
        seconds = parse_time(written)
    except ValueError as error:
        assert " is not " in str(error) or "no time zone" in str(error)
    else:
        assert parse_time(format_time(seconds)) == pytest.approx(seconds, rel=0, abs=1e-4)


CRON_FIELD = st.sampled_from(["*", "1", "2", "*/7", "1-5"]) | phrases(*"*/-,#0127LW", "31", "FRI", "FEB")


@fuzz
@given(
    st.lists(st.just("*") | CRON_FIELD, min_size=5, max_size=5).map(" ".join),
    st.sampled_from(["UTC", "Europe/Paris", "Australia/Lord_Howe"]) | words,
    st.sampled_from([60, 86400, 100 * 365 * 86400]),
    st.integers(0, 2**32),
)
def test_a_window(cron, zone, duration, time):
    with suppress(ValidationError):
        TimeWindow.model_validate({"cron": cron, "timeZone": zone, "duration": duration})
        _, changes = window_at(cron, zone, duration, time)
        assert changes > time


TERM = st.sampled_from(["node.name", "node.labels.a", 'node.values["cpu"]', "size(node.labels)", "5", '"a"'])
CALL = st.sampled_from(["node.name.matches({})", "int({}) > 0", "{} in node.labels", "has({})", "{} < 5"])


@fuzz
@given(
    phrases("node", ".", "labels", "matches", "exists", "in", "&&", "==", *"()[],x1", between=" ")
    | st.builds(str.format, CALL, TERM | words | phrases(*"a*({}[\\", "{2}").map(json.dumps))
)
def test_a_select(expression):
    if isinstance(selection := compiled(expression), str):
        assert 0 < len(selection.encode()) < 2000
    else:
        assert selection.accepts(NODE) in (True, False)
