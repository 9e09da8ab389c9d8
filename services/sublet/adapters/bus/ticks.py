"""Lets the timers of one process fire together. At rest, waking costs more than the work does."""

import asyncio


def until_tick_s(period_s: float) -> float:
    """To the multiple of the period, on the loop's clock, that is nearest to one period from now."""
    return 1.5 * period_s - (asyncio.get_running_loop().time() + period_s / 2) % period_s
