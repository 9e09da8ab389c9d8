import pickle
from decimal import Decimal

import orjson
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from sublet.api import exact_json
from sublet.api.envelope import Cause, UnreadableError, decode, encode
from sublet.api.events import TaskSubmitted, payload_text
from sublet.controllers.framework.messages.requests import PublishEvent, Request, Requests
from sublet.controllers.ledger.queue.jobs import job_task_of
from sublet.controllers.ledger.queue.task_queue import TaskSpec
from sublet.controllers.ledger.tasks.record import TaskRecord
from sublet.runtime.wire import unwrap, wrap

NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,4})?", fullmatch=True)


def submitted(payload, more=""):
    record = f'{{"task": "t", "tenant": "a", "payload": {payload}{more}}}'
    return decode(record.encode(), expected=TaskSubmitted, time=0)


@given(NUMBERS | st.floats(allow_nan=False, allow_infinity=False).map(repr))
@example("123456789012345678901234567890")
@example("9" * 5000)
@example("-0")
@example('"a, 1.10]"')
@example('{"sublet.dev/json":"1"}')
@example('{"payload":{"sublet.dev/json":"1"}}')
def test_a_payload_is_passed_on_as_it_was_written(text):
    for payload in (f'[{text},{{"n":{text}}}]', *([] if text.startswith('"') else [text])):
        envelope = submitted(payload)
        message = Requests(0, [Request("1", "a", PublishEvent(envelope.event))])
        [request] = unwrap(wrap(message, "gateway/0", 0)).items
        assert payload_text(pickle.loads(pickle.dumps(request.question.event.payload))) == payload
        assert f'"payload":{payload}}}'.encode() in encode(envelope)


def test_a_job_is_given_the_same():
    payload = "[123456789012345678901234567890,1.10]"
    order = TaskSpec.of(submitted(payload).event, Cause("1"), 0)
    assert job_task_of(TaskRecord(None, 0), order).payload == payload


def test_python_gets_ordinary_numbers_and_may_give_decimals():
    whole, long = TaskSubmitted(
        task="t",
        tenant="a",
        payload=exact_json.loads(b"[123456789012345678901234567890, 0.1000000000000000000001]"),
    ).payload
    assert (type(whole), whole) == (int, 123456789012345678901234567890)
    assert (long + 1, Decimal(str(long))) == (1.1, Decimal("0.1000000000000000000001"))
    assert payload_text(TaskSubmitted(task="t", tenant="a", payload=[Decimal("1.10")]).payload) == "[1.10]"


@pytest.mark.parametrize("payload", [float("nan"), Decimal("Infinity"), {1: 2}, {"a": object()}])
def test_what_json_cannot_hold_is_refused(payload):
    with pytest.raises(ValidationError, match="JSON"):
        TaskSubmitted(task="t", tenant="a", payload=payload)


@pytest.mark.parametrize(
    "text",
    ["[1.5, NaN]", '[1.5, "\\ud800"]', "[01.5]", "[1.5.5]", "{1.5: 2}", "[" * 1020 + "1.5" + "]" * 1020],
)
def test_a_number_makes_no_invalid_json_valid(text):
    with pytest.raises(orjson.JSONDecodeError):
        exact_json.loads(text.encode())


@pytest.mark.parametrize("field", ["timeout", "priority", "maxAttempts"])
@pytest.mark.parametrize("number", ["1e400", "9" * 400])
def test_other_fields_keep_their_limits_beside_a_payload(field, number):
    with pytest.raises(UnreadableError, match=field):
        submitted("1", f', "{field}": {number}')


@pytest.mark.parametrize("more", ["", ', "payload": 1.5'])
@pytest.mark.parametrize("name", ["1234567890123456789", "123456789012345678901234567890"])
def test_a_task_that_is_named_by_a_long_number_keeps_every_digit(name, more):
    record = f'{{"task": {name}, "tenant": "a"{more}}}'.encode()
    assert decode(record, expected=TaskSubmitted, time=0).event.task == name
