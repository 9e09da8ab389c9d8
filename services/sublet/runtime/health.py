"""Answers a kubelet's probes, and Prometheus.

Neither probe asks Kafka or Kubernetes. A restart cures no outage, and a gateway that stays in its Service can
tell its callers what is wrong.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from socket import socket

_EXPOSITION = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


@asynccontextmanager
async def probed(listener: socket, scrape: Callable[[], Awaitable[bytes]]) -> AsyncIterator[asyncio.Event]:
    """`/healthz` answers while the event loop turns, and `/readyz` once the event is set, until a stop."""
    started, owner = asyncio.Event(), asyncio.current_task()
    assert owner is not None

    # Here, because a service that serves nothing else would pay for it in memory.
    from aiohttp import web

    async def is_alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def is_ready(_: web.Request) -> web.Response:
        if owner.cancelling():
            return web.Response(status=503, text="stopping\n")
        return web.Response(text="ok\n") if started.is_set() else web.Response(status=503, text="starting\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scrape(), headers=_EXPOSITION)

    application = web.Application()
    application.add_routes(
        [web.get("/healthz", is_alive), web.get("/readyz", is_ready), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield started
    finally:
        await runner.cleanup()
