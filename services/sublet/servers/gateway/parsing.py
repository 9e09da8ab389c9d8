"""Turns a request's body into its model. Payloads and results stay text, and unknown fields are skipped."""

import codecs
from itertools import takewhile
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel, ValidationError

from sublet.api.envelope import UnreadableError, parse_fields
from sublet.api.events import TaskSubmitted
from sublet.api.gateway import LARGEST_BATCH, Batch, why_too_large
from sublet.api.validation import field_errors
from sublet.servers.gateway.refusals import RefusalError

Model = TypeVar("Model", bound=BaseModel)

# An array-like struct skips the elements past its last field. A list would make millions of objects of them.
_Tasks = msgspec.defstruct(
    "_Tasks", [(f"task{n}", msgspec.Raw, None) for n in range(LARGEST_BATCH + 1)], array_like=True
)
_decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(msgspec.defstruct("_Batch", [("tasks", _Tasks)]))


def parse(model: type[Model], text: bytes) -> Model:
    try:
        return validated(model, parse_fields(text, model))
    except UnreadableError as error:
        raise RefusalError(error.reason, str(error).replace("The record", "The body", 1)) from None


def validated(model: type[Model], fields: dict[str, Any]) -> Model:
    # Many serialisers write `null` for a field that was left out.
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise RefusalError("InvalidData", field_errors(error, model, given)[0].message) from None


def split_batch(text: bytes) -> list[msgspec.Raw]:
    """Find the text of each task in a batch, without parsing any."""
    try:
        found = msgspec.structs.astuple(_decoder.decode(text.removeprefix(codecs.BOM_UTF8)).tasks)
    except (ValueError, RecursionError):
        parse(Batch, text)  # This names the mistake.
        raise RefusalError("NotJson", "The body is not JSON.") from None
    if found[-1] is not None:
        raise RefusalError("InvalidData", f"tasks should have at most {LARGEST_BATCH:,} items.")
    return list(takewhile(lambda task: task is not None, found))


def parse_task(index: int, raw: msgspec.Raw) -> TaskSubmitted:
    """Parse one task of a batch."""
    if not (text := bytes(raw)).startswith(b"{"):
        raise RefusalError("InvalidData", f"tasks[{index}] should be a mapping.")
    try:
        task = parse(TaskSubmitted, text)
        check_size("PayloadTooLarge", "payload", task.payload)
    except RefusalError as error:
        reason, message = error.refusal.reason, error.refusal.message
        where = {"NotJson": "", "TooDeep": f"tasks[{index}]: "}.get(reason, f"tasks[{index}].")
        raise RefusalError(reason, where + message) from None
    return task


def check_size(reason: str, field: str, value: Any) -> None:
    if complaint := why_too_large(field, value):
        raise RefusalError(reason, complaint)
