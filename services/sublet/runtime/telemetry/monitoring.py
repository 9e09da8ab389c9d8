"""Serves the kubelet's probes and `/metrics`. With no port and no OTLP collector, no metrics are kept.

Neither probe checks Kafka or Kubernetes. A restart cures no outage, and a gateway that stays in its Service
can tell its callers what is wrong.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from socket import socket

from sublet.runtime.telemetry.otlp import exporter_named
from sublet.runtime.telemetry.registry import MetricRegistry


@asynccontextmanager
async def monitored(listener: socket | None) -> AsyncIterator[tuple[MetricRegistry | None, asyncio.Event]]:
    """Yield the metric registry, and the event that the caller sets once the process is ready."""
    otlp = exporter_named("METRICS", "prometheus") == "otlp"
    if listener is None and not otlp:
        yield None, asyncio.Event()
        return

    from sublet.runtime.telemetry.exporter import MetricExporter

    registry = MetricRegistry(time.time)
    async with (
        MetricExporter(registry, otlp=otlp) as exporter,
        probed(listener, exporter.scrape) if listener else nullcontext(asyncio.Event()) as started,
    ):
        yield registry, started


_EXPOSITION = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


@asynccontextmanager
async def probed(listener: socket, scrape: Callable[[], Awaitable[bytes]]) -> AsyncIterator[asyncio.Event]:
    """`/healthz` passes while the event loop runs, and `/readyz` from the yielded event until shutdown."""
    started, owner = asyncio.Event(), asyncio.current_task()
    assert owner is not None

    # Imported late, because a process that serves no HTTP should not pay for aiohttp in memory.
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
