"""Tells a repeat of a submission from another task under the same name, where Sublet runs or holds it."""

from hashlib import blake2b

import orjson

from sublet.api import exact_json
from sublet.api.events import NAME_IN_USE, TaskSubmitted
from sublet.api.gateway import Refusal
from sublet.controllers.ledger.ended import REMEMBER_S
from sublet.controllers.ledger.task import Task


def digest_of(event: TaskSubmitted) -> str:
    """The order of an object's keys makes no difference, nor does spelling out a default."""
    text = exact_json.dumps(event.model_dump(exclude_defaults=True), orjson.OPT_SORT_KEYS)
    return blake2b(text, digest_size=8).hexdigest()


def is_bare_hold(event: TaskSubmitted) -> bool:
    return event.placement is not None and event.placement.bare


def refusal_of(event: TaskSubmitted, known: Task, digest: str | None) -> Refusal | None:
    """`digest` is that of the known task. One from an external queue, or from version 0.1.0, has none."""
    if digest == digest_of(event):
        return None
    state = f"is {known.state}" if known.is_open else "has ended"
    other = "a task of that name" if digest is None else "a different task of that name"
    unknown = ", and Sublet cannot tell whether this is the same one" if digest is None else ""
    message = (
        f"Task {event.task} was not submitted: {other} {state}{unknown}. Use another name. "
        f"A name is free again {REMEMBER_S // 60} minutes after its task has ended."
    )
    return Refusal(reason=NAME_IN_USE, message=message)
