"""All that touches aiokafka's private parts. `test_kafka_internals.py` fails if a release changes them."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from aiokafka.conn import CloseReason

from sublet.adapters.credentials import CredentialError

CLOSE_TIMEOUT_S = 1


def fetch_partitions_together(consumer: Any) -> None:
    """Make a started consumer wait for a busy reader, rather than fetch only some of its partitions.

    Once fetched records have waited 0.1 s, aiokafka fetches without their partition, whose next record must
    then sit out that whole fetch. A poll takes from every partition, so waiting for it starves none.
    """
    consumer._fetcher._prefetch_backoff = 3600


def reload_credentials_on_reconnect(client: Any, security: Callable[[], Mapping[str, Any]]) -> None:
    """aiokafka reconnects with its first credentials for ever, so a rotation would silence a reader."""
    inner = _inner_client(client)
    on_closed = inner._on_connection_closed

    def reload(connection: object, reason: int | None) -> None:
        if reason != CloseReason.SHUTDOWN:
            with suppress(CredentialError):
                options = security()
                inner._ssl_context = options["ssl_context"]
                inner._sasl_plain_password = options.get("sasl_plain_password")
        on_closed(connection, reason)

    inner._on_connection_closed = reload


async def abort(client: Any) -> None:
    """Close a client without the broker's help. Nothing needs flushing, since every send is awaited.

    While the broker is unreachable, `stop()` hangs, or raises halfway and leaves tasks that retry for ever.
    Those tasks would deliver a record long after its send had failed.
    """
    inner = _inner_client(client)
    client._closed = True
    # Cancel repeatedly, because some of the tasks answer a cancellation by waiting for something else.
    while tasks := [task for task in asyncio.all_tasks() if _inner_client(_owner_of(task)) is inner]:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.01)
    with suppress(Exception):
        async with asyncio.timeout(CLOSE_TIMEOUT_S):
            await inner.close()


def _owner_of(task: asyncio.Task[Any]) -> object:
    """Return the aiokafka object whose method the task runs, if there is one."""
    frame = getattr(task.get_coro(), "cr_frame", None)
    if frame is not None and frame.f_globals.get("__name__", "").startswith("aiokafka."):
        return frame.f_locals.get("self")
    return None


def _inner_client(owner: object) -> Any:
    """Return the `AIOKafkaClient` of a producer, a consumer or one of their parts."""
    return getattr(owner, "client", None) or getattr(owner, "_client", owner)
