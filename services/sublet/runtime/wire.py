"""Messages between services as bytes, and the two that only the runtime sends.

The tags in the tables below are stored in Kafka. Rename a class freely, but never change or reuse its tag.
After adding a kind, record it with `python -m tests.stored.golden`.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from sublet.api import api, events
from sublet.api.verbatim import INTERNAL
from sublet.controllers.framework import messages, requests
from sublet.controllers.framework.balancing import BalancerReport, Census
from sublet.controllers.framework.cluster import Pod, Profile
from sublet.controllers.framework.gangs import ReserverReport
from sublet.controllers.framework.headroom import WarmerReport
from sublet.controllers.framework.tagged import declare_tags
from sublet.runtime.framing import Parcel, unreadable


@dataclass(frozen=True, slots=True)
class Pulse:
    """The sender has passed on everything that was said up to this time."""

    heard: float
    hidden_since: float | None = None
    """As in `Now`."""


@dataclass(frozen=True, slots=True)
class Ask:
    """Asks for a pulse now rather than at the next beat, and for full reports from these services."""

    recap: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _PackedCensus:
    """Each profile is written once, so that pods which share one still do when they are read."""

    full: bool
    gone: list[str]
    groups: list[tuple[Profile | None, dict[str, Pod]]]

    @classmethod
    def of(cls, census: Census) -> Self:
        groups: dict[int, tuple[Profile | None, dict[str, Pod]]] = {}
        for key, pod in census.pods.items():
            if pod is not None:
                groups.setdefault(id(pod.profile), (pod.profile, {}))[1][key] = replace(pod, profile=None)
        return cls(census.full, [key for key, pod in census.pods.items() if pod is None], [*groups.values()])

    def unpacked(self) -> Census:
        census = Census(self.full, dict.fromkeys(self.gone))
        for profile, pods in self.groups:
            census.pods.update((key, replace(pod, profile=profile)) for key, pod in pods.items())
        return census


Wired = messages.Message | Pulse | Ask

MESSAGES: dict[str, type[Wired]] = {
    "News": messages.News,
    "ClusterReport": messages.ClusterReport,
    "DemandReport": messages.DemandReport,
    "PlanReport": messages.PlanReport,
    "ReserverReport": ReserverReport,
    "Census": Census,
    "BalancerReport": BalancerReport,
    "WarmerReport": WarmerReport,
    "Setback": messages.Setback,
    "Requests": requests.Requests,
    "Replies": requests.Replies,
    "Pulse": Pulse,
    "Ask": Ask,
}
_TASK_EVENTS = {
    "TaskSubmitted": events.TaskSubmitted,
    "TaskStarted": events.TaskStarted,
    "TaskFinished": events.TaskFinished,
}
_QUESTIONS = {
    "Tell": requests.Tell,
    "Watch": requests.Watch,
    "Cancel": requests.Cancel,
    "Introduce": requests.Introduce,
    "Take": requests.Take,
    "Renew": requests.Renew,
    "Finish": requests.Finish,
    "Keep": requests.Keep,
    "Release": requests.Release,
    "ListHolds": requests.ListHolds,
    "Withdraw": requests.Withdraw,
}
_ANSWERS = {
    "TaskStatus": api.TaskStatus,
    "Cancelled": requests.Cancelled,
    "WorkerStatus": api.WorkerStatus,
    "Lease": api.Lease,
    "Renewal": api.Renewal,
    "Finished": requests.Finished,
    "HoldStatus": api.HoldStatus,
    "HoldList": api.HoldList,
    "Refusal": api.Refusal,
}

declare_tags(Wired, MESSAGES)
declare_tags(events.TaskNews, _TASK_EVENTS)
declare_tags(events.DemandNews, {**_TASK_EVENTS, "QueueDepth": events.QueueDepth})
declare_tags(requests.Question, _QUESTIONS)
declare_tags(requests.Answer, _ANSWERS)

TAG_OF = {kind: tag for tag, kind in MESSAGES.items()}


@cache
def adapter_of(tag: str) -> TypeAdapter[Any]:
    return TypeAdapter(_PackedCensus if MESSAGES[tag] is Census else MESSAGES[tag])


def wrap(message: Wired, sender: str, epoch: int) -> Parcel:
    tag = TAG_OF[type(message)]
    body = _PackedCensus.of(message) if isinstance(message, Census) else message
    return Parcel(
        tag, sender, epoch, adapter_of(tag).dump_json(body, exclude_defaults=True, context=INTERNAL)
    )


def unwrap(parcel: Parcel) -> Wired:
    """Raises `FormatError` for a kind or a value that this version does not know."""
    if parcel.kind not in MESSAGES:
        raise unreadable(f"A message from {parcel.sender}", f"the kind {parcel.kind!r} is unknown")
    try:
        body: Wired | _PackedCensus = adapter_of(parcel.kind).validate_json(parcel.body, context=INTERNAL)
    except ValidationError as error:
        raise unreadable(f"A {parcel.kind} message from {parcel.sender}", error) from None
    return body.unpacked() if isinstance(body, _PackedCensus) else body
