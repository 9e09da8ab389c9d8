"""Chooses the bootstrap server for a new client.

aiokafka tries the servers one by one, so a frozen or unreachable broker would cost a whole timeout.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aiokafka.conn import AIOKafkaConnection, get_ip_port_afi
from aiokafka.errors import KafkaError


async def quickest(servers: str, security: Mapping[str, Any], timeout_s: float) -> str:
    """Return the first server to answer. If none does, return all, so that the client finds out why."""
    if "," not in servers:
        return servers
    attempts = [asyncio.create_task(_connect(each, security, timeout_s)) for each in servers.split(",")]
    try:
        for attempt in asyncio.as_completed(attempts):
            with suppress(OSError, KafkaError):
                return await attempt
        return servers
    finally:
        for each in attempts:
            each.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)


async def _connect(server: str, security: Mapping[str, Any], timeout_s: float) -> str:
    host, port, _ = get_ip_port_afi(server)
    connection = AIOKafkaConnection(host, port, request_timeout_ms=timeout_s * 1000, **security)
    try:
        # Connecting also asks for the broker's API versions, and authenticates.
        await connection.connect()
    finally:
        connection.close()
    return server
