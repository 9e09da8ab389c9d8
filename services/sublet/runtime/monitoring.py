"""Opens a process to those who watch it. If nobody does, it keeps no metrics and does not load their SDK."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from socket import socket

from sublet.runtime.health import probed
from sublet.runtime.telemetry.board import Board
from sublet.runtime.telemetry.otlp import exporter_named


@asynccontextmanager
async def monitored(listener: socket | None) -> AsyncIterator[tuple[Board | None, asyncio.Event]]:
    """Yields the board for the metrics, and the event to set once the process is ready."""
    otlp = exporter_named("METRICS", "prometheus") == "otlp"
    if listener is None and not otlp:
        yield None, asyncio.Event()
        return

    from sublet.runtime.telemetry.meter import Meter

    board = Board(time.time)
    async with (
        Meter(board, otlp=otlp) as meter,
        probed(listener, meter.scrape) if listener else nullcontext(asyncio.Event()) as started,
    ):
        yield board, started
