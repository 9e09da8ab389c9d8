"""A source that reads a RabbitMQ queue through the management API.

AMQP tells only how many messages are ready, which hides the work in progress. The API also has the
unacknowledged ones, by queue and by channel. Each queue and channel reports its figures on its own timer,
by default every 5 s, so they are a little old and need not agree with each other.
"""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self, TypeVar
from urllib.parse import quote, unquote

import msgspec

from sublet.adapters.sources import UNKNOWN_CONSUMER, Consumer, Reading, SourceError
from sublet.adapters.sources.http import SourceHttp
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import RabbitMqQueue

IDLE_AFTER_S = 10
"""How long a channel must show no work before it counts as idle. Its figure is renewed twice in that time."""
SHARED_FOR_S = 1
"""For this long, one list of a virtual host's channels serves all of its queues."""
_LIST_TIMEOUT_S = 10

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
Shape = TypeVar("Shape")


class _Peer(msgspec.Struct):
    name: str = ""
    connection_name: str = ""
    peer_host: str | None = None


class _ConsumerDetails(msgspec.Struct):
    consumer_tag: str
    ack_required: bool
    channel_details: _Peer | tuple[()] = ()
    """This is empty until the channel has reported, and for protocols that have no channels."""


class _QueueFigures(msgspec.Struct):
    name: str
    type: str = "classic"
    state: str = "running"
    messages_ready: _Count | None = None
    messages_unacknowledged: _Count | None = None
    consumer_details: tuple[_ConsumerDetails, ...] = ()
    arguments: dict[str, Any] = {}


class _ChannelFigures(msgspec.Struct):
    name: str
    messages_unacknowledged: _Count | None = None
    consumer_count: _Count | None = None
    connection_details: _Peer | tuple[()] = ()


class _ConnectionNames(msgspec.Struct):
    name: str
    user_provided_name: Any = None


@dataclass(frozen=True)
class _VhostClients:
    channels: dict[str, _ChannelFigures] = field(default_factory=dict)
    connections: dict[str, Any] = field(default_factory=dict)
    """From the broker's name for a connection to the name that the client gave it."""

    def unacknowledged(self, channel: str) -> int | None:
        return self.channels[channel].messages_unacknowledged if channel in self.channels else None

    def names(self, connection: str) -> tuple[str, ...]:
        name = self.connections.get(connection)
        return (name,) if isinstance(name, str) else ()


class RabbitMqSource:
    default_interval_s: ClassVar[float] = 2

    @staticmethod
    def server_of(queue: RabbitMqQueue) -> Hashable:
        return queue.url

    def __init__(self, queue: RabbitMqQueue, secret: SourceSecret) -> None:
        url = queue.url or secret.require("url")
        if url.lower().startswith(("amqp:", "amqps:")):
            message = "the Secret's url is for AMQP. Name the management API, such as http://HOST:15672"
            raise SourceError("SecretUnusable", message)
        self._http = SourceHttp(url, secret)
        self._prefix, self._default_vhost = self._http.url.raw_path.rstrip("/"), "/"
        if queue.url is None:
            # A connection string ends with its virtual host, as KEDA's do.
            prefix, _, vhost = self._http.url.raw_path.rpartition("/")
            self._prefix, self._default_vhost = prefix.rstrip("/"), unquote(vhost) or "/"
        self._lists: dict[str, tuple[float, asyncio.Task[_VhostClients | SourceError]]] = {}
        self._idle_since: dict[tuple[str, str], dict[str, float]] = {}

    async def __aenter__(self) -> Self:
        await self._http.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        tasks = [task for _, task in self._lists.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._http.__aexit__(*exception)

    async def read(self, queue: RabbitMqQueue) -> Reading:
        vhost = self._default_vhost if queue.vhost == "/" else queue.vhost
        key = (vhost, queue.queue)
        try:
            figures = await self._get(_QueueFigures, _QueueFigures, "queues", *key)
            waiting, running = _counts(figures)
            clients = await self._clients(vhost) if figures.consumer_details or running else _VhostClients()
        except BaseException:
            # A consumer may take work while nobody looks.
            self._idle_since.pop(key, None)
            raise
        now, earlier = asyncio.get_running_loop().time(), self._idle_since.get(key, {})
        self._idle_since[key] = {
            channel: earlier.get(channel, now)
            for channel in _channels_of(figures)
            if clients.unacknowledged(channel) == 0
        }
        idle = {channel for channel, since in self._idle_since[key].items() if now - since >= IDLE_AFTER_S}
        most_workers = 1 if figures.arguments.get("x-single-active-consumer") is True else None
        return Reading(waiting, running, _consumers(figures, clients, idle), most_workers)

    async def _clients(self, vhost: str) -> _VhostClients:
        now = asyncio.get_running_loop().time()
        if vhost not in self._lists or _has_expired(*self._lists[vhost], now):
            self._lists[vhost] = (now, asyncio.create_task(self._list_clients(vhost)))
        # Other queues may wait for the same answer, so it must outlive this read.
        outcome = await asyncio.shield(self._lists[vhost][1])
        if isinstance(outcome, SourceError):
            raise SourceError(outcome.reason, outcome.message)
        return outcome

    async def _list_clients(self, vhost: str) -> _VhostClients | SourceError:
        """Return an error rather than raise it, since every read that waited may have been cancelled."""
        path = ("vhosts", vhost)
        try:
            async with asyncio.timeout(_LIST_TIMEOUT_S):
                connections = await self._get(list[_ConnectionNames], _ConnectionNames, *path, "connections")
                channels = await self._get(list[_ChannelFigures], _ChannelFigures, *path, "channels")
        except TimeoutError:
            return SourceError("TimedOut", f"{self._http.server} did not list its channels in time")
        except SourceError as error:
            return error
        return _VhostClients(
            {each.name: each for each in channels},
            {each.name: each.user_provided_name for each in connections},
        )

    async def _get(self, shape: type[Shape], columns: type[msgspec.Struct], *path: str) -> Shape:
        if {".", ".."} & {*path}:
            # The server would resolve these as it does in a file's path, even if they are escaped.
            raise SourceError("NotFound", "the management API cannot address a name that is . or ..")
        escaped = "/".join(quote(part, safe="") for part in path)
        url = self._http.url.with_path(f"{self._prefix}/api/{escaped}", encoded=True)
        answer = await self._http.request("GET", url.with_query(columns=",".join(columns.__struct_fields__)))
        try:
            return msgspec.convert(answer.json(), shape)
        except msgspec.ValidationError:
            message = f"the answer of {answer.server} is not that of RabbitMQ's management API"
            raise SourceError("InvalidAnswer", message) from None


def _has_expired(asked_at: float, task: asyncio.Task[Any], now: float) -> bool:
    return task.done() and now - asked_at >= SHARED_FOR_S


def _counts(queue: _QueueFigures) -> tuple[int, int]:
    if queue.type == "stream":
        raise SourceError(
            "InvalidAnswer", "the queue is a stream, which keeps the messages that were consumed"
        )
    if queue.state not in ("running", "idle", "flow"):
        raise SourceError("Incomplete", "the queue is not running: it is starting, or its node is down")
    if queue.messages_ready is None or queue.messages_unacknowledged is None:
        raise SourceError("Incomplete", "the queue has no figures: it is new, or statistics are disabled")
    return queue.messages_ready, queue.messages_unacknowledged


def _channels_of(queue: _QueueFigures) -> set[str]:
    return {(each.channel_details or _Peer()).name for each in queue.consumer_details}


def _consumers(queue: _QueueFigures, clients: _VhostClients, idle: set[str]) -> tuple[Consumer, ...]:
    """Name the busy consumers, and add `UNKNOWN_CONSUMER` unless all others are known to be idle."""
    consumers = []
    for each in queue.consumer_details:
        peer = each.channel_details or _Peer()
        # A channel without a figure is not known to be busy. If it were taken to be, it could never leave.
        is_busy = peer.name not in idle and clients.unacknowledged(peer.name) is not None
        names = (each.consumer_tag, *clients.names(peer.connection_name))
        consumers.append(Consumer(names, peer.peer_host, is_busy))

    held = [clients.unacknowledged(channel) for channel in _channels_of(queue)]
    is_unexplained = sum(filter(None, held)) < (queue.messages_unacknowledged or 0)
    if is_unexplained:
        # A worker that uses basic.get, or has cancelled its consumer to drain, is not listed with the queue.
        consumers += [
            Consumer(clients.names(link.name), link.peer_host, is_busy=True)
            for each in clients.channels.values()
            if each.messages_unacknowledged and not each.consumer_count and (link := each.connection_details)
        ]
    hides_work = None in held or not all(each.ack_required for each in queue.consumer_details)
    # Since the figures were taken, any worker may have connected and received a message that was ready.
    if is_unexplained or hides_work or queue.messages_ready:
        consumers.append(UNKNOWN_CONSUMER)
    return tuple(consumers)
