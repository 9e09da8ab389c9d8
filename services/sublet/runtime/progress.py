"""Shows how far a leader has read. The journal has the positions that count, so no failure here matters."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from sublet.adapters.bus.ticks import until_tick_s
from sublet.controllers.framework.bus import Bus, BusError, Partition
from sublet.runtime.telemetry.board import Dials

_EVERY_S = 5


async def show_progress(
    bus: Bus, group: str, positions: Mapping[Partition, int], dials: Dials | None
) -> None:
    while True:
        with suppress(BusError):
            await bus.show(group, dict(positions))
        if dials is not None:
            with suppress(BusError):
                ends = await bus.bounds(list(positions))
                dials.lag = sum(max(0, each.stop - positions[partition]) for partition, each in ends.items())
        await asyncio.sleep(until_tick_s(_EVERY_S))
