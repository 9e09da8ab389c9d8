"""Helpers for a whole process: ordered shutdown, and garbage collection."""

import asyncio
import gc
from collections.abc import Coroutine
from typing import Any


async def run_nested(*parts: Coroutine[Any, Any, None]) -> None:
    """Run the parts until cancelled or until one fails. Then stop them one at a time, the last one first."""
    tasks = [asyncio.create_task(part) for part in parts]
    try:
        done, _ = await asyncio.wait(tasks, return_when="FIRST_EXCEPTION")
        for task in done:
            task.result()
    finally:
        for task in reversed(tasks):
            task.cancel()
            await asyncio.wait([task])


def collect_garbage_seldom() -> None:
    """Tables hold many long-lived objects that form no cycles, and each full collection walks them all."""
    gc.freeze()
    gc.set_threshold(50_000)
