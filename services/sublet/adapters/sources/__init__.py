"""Sources read a queue's depth from outside, for an application that publishes no task events.

Each kind of source is one module with a class that implements `Source`, and has a row in `_KINDS`. A source
knows nothing of pods or events. The poller in `runtime/poller` reads it, sets its time limit, and publishes.
"""

from __future__ import annotations

from collections.abc import Hashable
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar, cast

if TYPE_CHECKING:
    from sublet.adapters.sources.secret import SourceSecret

Q_contra = TypeVar("Q_contra", contravariant=True)
SourceReason = Literal[
    "Unreachable",
    "TimedOut",
    "AccessDenied",
    "NotFound",
    "Incomplete",
    "InvalidAnswer",
    "SecretUnusable",
    "AddressForbidden",
    "ClientMissing",
    "OverLimit",
]

_KINDS = {
    "kafka": "KafkaSource",
    "redis": "RedisSource",
    "rabbitmq": "RabbitMqSource",
    "sqs": "SqsSource",
    "postgres": "PostgresSource",
    "prometheus": "PrometheusSource",
}
"""A kind is also the name of its module, and of the extra that installs its client if it needs one."""


class SourceError(Exception):
    """A source has no count that can be trusted.

    The message is one line that stays the same for one cause. It reaches statuses and logs, so it has no
    secret and nothing of an answer's body.
    """

    def __init__(self, reason: SourceReason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


class Consumer(NamedTuple):
    names: tuple[str, ...]
    """What the queue calls it: a consumer's name or tag, a client id, or a connection's name."""
    address: str | None
    """Its IP address."""
    is_busy: bool


UNKNOWN_CONSUMER = Consumer((), None, is_busy=True)
"""A source lists this to say that any worker may have work which the queue does not show."""


class Reading(NamedTuple):
    waiting: int
    running: int | None = None
    consumers: tuple[Consumer, ...] | None = None
    """The queue's consumers, if it can tell which are busy. Idle ones may be left out."""
    most_workers: int | None = None
    """How many workers can have work at once, such as the number of partitions."""


class Source(Protocol[Q_contra]):
    """A client of one server with one set of credentials, which many pools may share."""

    default_interval_s: ClassVar[float]

    @staticmethod
    def server_of(queue: Q_contra) -> Hashable:
        """Queues with an equal server and an equal Secret share one instance."""

    def __init__(self, queue: Q_contra, secret: SourceSecret) -> None:
        """Raise `SourceError` if the Secret cannot be used."""

    async def __aenter__(self) -> Self:
        """Open the client. This must succeed even while the server is away."""

    async def __aexit__(self, *exception: object) -> None: ...

    async def read(self, queue: Q_contra) -> Reading:
        """Return the queue's current depth. Raise `SourceError` rather than guess.

        The reads of one tick start in the same turn of the event loop, so they can share a request. The
        caller sets the time limit by cancelling, which must not fail the reads of other queues.
        """


def source_class(kind: str) -> type[Source[Any]]:
    """Import a kind's module only now, since its client may be an extra that is not installed."""
    try:
        module = import_module(f"{__name__}.{kind}")
    except ModuleNotFoundError:
        message = f"the client for {kind} is not installed: run pip install 'sublet[{kind}]'"
        raise SourceError("ClientMissing", message) from None
    return cast("type[Source[Any]]", getattr(module, _KINDS[kind]))
