"""Serializes the messages between services, and defines the two that only the runtime sends.

The tags in the tables below are stored in Kafka. Rename a class freely, but never change or reuse its tag.
After adding a kind, record it with `python -m tests.stored.golden`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Self

from pydantic import TypeAdapter, ValidationError

from sublet.api import events, gateway
from sublet.api.exact_json import INTERNAL, from_stored, to_stored
from sublet.controllers.framework.cluster import Pod, PodProfile
from sublet.controllers.framework.controller import LagCause, Message
from sublet.controllers.framework.messages import requests
from sublet.controllers.framework.messages.balancer import BalancerReport, PodInventory
from sublet.controllers.framework.messages.gangs import ReserverReport
from sublet.controllers.framework.messages.ledger import DemandReport, TaskEventBatch
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.scaler import ActuationFailure, PlanReport
from sublet.controllers.framework.messages.warmer import WarmerReport
from sublet.controllers.framework.serialization import declare_tags, stored_as
from sublet.runtime.framing import Frame, unreadable


@dataclass(frozen=True, slots=True)
class Watermark:
    """The sender has published the effects of all its input up to this time. The fields are `Now`'s."""

    watermark: Annotated[float, stored_as("heard")]
    hidden_since: float | None = None
    lagging: Mapping[str, float] = field(default_factory=dict)
    lag_causes: Mapping[str, LagCause] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ResyncRequest:
    """Asks for a watermark now rather than at the next heartbeat, and for these services' full reports."""

    resync: Annotated[tuple[str, ...], stored_as("recap")] = ()


@dataclass(frozen=True, slots=True)
class _PackedInventory:
    """A `PodInventory` with each profile written once, so that pods still share it in the reader's memory."""

    full: bool
    gone: list[str]
    groups: list[tuple[PodProfile | None, dict[str, Pod]]]

    @classmethod
    def of(cls, inventory: PodInventory) -> Self:
        groups: dict[int, tuple[PodProfile | None, dict[str, Pod]]] = {}
        for key, pod in inventory.pods.items():
            if pod is not None:
                groups.setdefault(id(pod.profile), (pod.profile, {}))[1][key] = replace(pod, profile=None)
        return cls(
            inventory.full, [key for key, pod in inventory.pods.items() if pod is None], [*groups.values()]
        )

    def unpacked(self) -> PodInventory:
        inventory = PodInventory(self.full, dict.fromkeys(self.gone))
        for profile, pods in self.groups:
            inventory.pods.update((key, replace(pod, profile=profile)) for key, pod in pods.items())
        return inventory


WireMessage = Message | Watermark | ResyncRequest

MESSAGES: dict[str, type[WireMessage]] = {
    "News": TaskEventBatch,
    "ClusterReport": ClusterReport,
    "DemandReport": DemandReport,
    "PlanReport": PlanReport,
    "ReserverReport": ReserverReport,
    "Census": PodInventory,
    "BalancerReport": BalancerReport,
    "WarmerReport": WarmerReport,
    "Setback": ActuationFailure,
    "Requests": requests.Requests,
    "Replies": requests.Replies,
    "Pulse": Watermark,
    "Ask": ResyncRequest,
}
_TASK_EVENTS = {
    "TaskSubmitted": events.TaskSubmitted,
    "TaskStarted": events.TaskStarted,
    "TaskFinished": events.TaskFinished,
}
_REQUESTS = {
    "Tell": requests.PublishEvent,
    "Watch": requests.WatchTask,
    "Cancel": requests.CancelTasks,
    "Introduce": requests.IdentifyWorker,
    "Take": requests.ClaimTask,
    "Renew": requests.RenewLease,
    "Finish": requests.FinishAttempt,
    "Keep": requests.RenewHold,
    "Release": requests.ReleaseHold,
    "ListHolds": requests.ListHolds,
    "Withdraw": requests.CancelRequest,
}
_REPLIES = {
    "TaskStatus": gateway.TaskStatus,
    "Cancelled": requests.Cancelled,
    "WorkerStatus": gateway.WorkerStatus,
    "Lease": gateway.Lease,
    "Renewal": gateway.Renewal,
    "Finished": requests.Finished,
    "HoldStatus": gateway.HoldStatus,
    "HoldList": gateway.HoldList,
    "Refusal": gateway.Refusal,
}

declare_tags(WireMessage, MESSAGES)
declare_tags(events.AnyTaskEvent, _TASK_EVENTS)
declare_tags(events.DemandEvent, {**_TASK_EVENTS, "QueueDepth": events.QueueDepth})
declare_tags(requests.RequestBody, _REQUESTS)
declare_tags(requests.ReplyBody, _REPLIES)

TAG_OF = {kind: tag for tag, kind in MESSAGES.items()}


@cache
def adapter_of(tag: str) -> TypeAdapter[Any]:
    return TypeAdapter(_PackedInventory if MESSAGES[tag] is PodInventory else MESSAGES[tag])


def wrap(message: WireMessage, sender: str, epoch: int) -> Frame:
    tag = TAG_OF[type(message)]
    body = _PackedInventory.of(message) if isinstance(message, PodInventory) else message
    encoded = adapter_of(tag).dump_json(body, by_alias=True, exclude_defaults=True, context=INTERNAL)
    return Frame(tag, sender, epoch, to_stored(encoded), _only_tenant(message))


def _only_tenant(message: WireMessage) -> str | None:
    tenants = set()
    if isinstance(message, TaskEventBatch):
        tenants = {event.tenant for event, _, _ in message.events}
    elif isinstance(message, requests.Requests):
        tenants = {request.tenant for request in message.items}
    return tenants.pop() if len(tenants) == 1 else None


def split_by_tenant(frame: Frame) -> list[Frame]:
    """Split a frame of events or requests that names no tenant. Earlier releases mix tenants."""
    parts: dict[str, Any] = {}
    match unwrap(frame):
        case TaskEventBatch(shard, entries):
            for entry in entries:
                parts.setdefault(entry[0].tenant, TaskEventBatch(shard, [])).events.append(entry)
        case requests.Requests(shard, items):
            for request in items:
                parts.setdefault(request.tenant, requests.Requests(shard, [])).items.append(request)
    return [wrap(part, frame.sender, frame.epoch) for part in parts.values()]


def unwrap(frame: Frame) -> WireMessage:
    """Raises `FormatError` for a kind or a value that this version does not know."""
    if frame.kind not in MESSAGES:
        raise unreadable(f"A message from {frame.sender}", f"the kind {frame.kind!r} is unknown")
    try:
        body: WireMessage | _PackedInventory = adapter_of(frame.kind).validate_json(
            from_stored(frame.body), context=INTERNAL
        )
    except ValidationError as error:
        raise unreadable(f"A {frame.kind} message from {frame.sender}", error) from None
    return body.unpacked() if isinstance(body, _PackedInventory) else body
