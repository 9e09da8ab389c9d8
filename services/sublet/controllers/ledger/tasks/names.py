"""Tells a repeated submission from a different task under the same name, by a hash of the submission."""

from hashlib import blake2b

import orjson

from sublet.api import exact_json
from sublet.api.events import NAME_IN_USE, TaskSubmitted
from sublet.api.gateway import Refusal
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.ledger.tasks.record import TaskRecord
from sublet.controllers.ledger.tasks.retention import RETENTION_S

_LONGEST_SORTED_BYTES = 4096
_MOST_SORTED_BRACKETS = 100


def digest_of(event: TaskSubmitted) -> str:
    """The order of an object's keys makes no difference, and neither does spelling out a default.

    A large payload is hashed as it was written, since sorting its keys would mean parsing it.
    """
    fields = event.model_dump(exclude_defaults=True)
    if isinstance(payload := fields.get("payload"), exact_json.RawJson) and _is_large(payload.text):
        fields["payload"] = orjson.Fragment(payload.text)
    return blake2b(exact_json.dumps(fields, orjson.OPT_SORT_KEYS), digest_size=8).hexdigest()


def _is_large(text: bytes) -> bool:
    return len(text) > _LONGEST_SORTED_BYTES or text.count(b"[") + text.count(b"{") > _MOST_SORTED_BRACKETS


def is_bare_hold(event: TaskSubmitted) -> bool:
    return event.placement is not None and event.placement.bare


def check_name(event: TaskSubmitted, known: TaskRecord, digest: str | None) -> Refusal | None:
    """`digest` is that of the known task. A task of an external queue, or of version 0.1.0, has none."""
    if known.state == "dropped" or digest == digest_of(event):
        return None
    state = f"is {known.state}" if known.is_open else "has ended"
    other = "a task of that name" if digest is None else "a different task of that name"
    unknown = ", and Sublet cannot tell whether this is the same one" if digest is None else ""
    message = (
        f"Task {event.task} was not submitted: {other} {state}{unknown}. Use another name. "
        f"A name is free again {RETENTION_S // 60} minutes after its task has ended."
    )
    return Refusal(reason=NAME_IN_USE, message=message)


def unknown_task(key: str, noun: str = "task") -> Refusal:
    message = f"Tenant {tenant_of(key)} has no {noun} {name_of(key)}. One that has ended is kept for an hour."
    return Refusal(reason="UnknownTask", message=message)
