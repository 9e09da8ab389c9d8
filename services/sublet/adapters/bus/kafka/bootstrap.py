"""Chooses the server from which a new client learns of the others.

aiokafka tries them one by one, so a broker that is frozen or cut off would cost a whole timeout each time.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aiokafka.conn import AIOKafkaConnection, get_ip_port_afi
from aiokafka.errors import KafkaError


async def quickest(servers: str, security: Mapping[str, Any], timeout_s: float) -> str:
    """The first to answer. If none does, all of them, so that the client's own attempt finds out why."""
    if "," not in servers:
        return servers
    greetings = [asyncio.create_task(_greet(each, security, timeout_s)) for each in servers.split(",")]
    try:
        for greeting in asyncio.as_completed(greetings):
            with suppress(OSError, KafkaError):
                return await greeting
        return servers
    finally:
        for each in greetings:
            each.cancel()
        await asyncio.gather(*greetings, return_exceptions=True)


async def _greet(server: str, security: Mapping[str, Any], timeout_s: float) -> str:
    host, port, _ = get_ip_port_afi(server)
    connection = AIOKafkaConnection(host, port, request_timeout_ms=timeout_s * 1000, **security)
    try:
        # It asks for the broker's versions, and logs in.
        await connection.connect()
    finally:
        connection.close()
    return server
