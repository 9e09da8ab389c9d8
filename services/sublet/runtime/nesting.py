"""Runs the parts of a process together, and stops them in order."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def run_nested(*parts: Coroutine[Any, Any, None]) -> None:
    """Runs until cancelled or until a part fails. The last stops first, while the others still run."""
    tasks = [asyncio.create_task(part) for part in parts]
    try:
        done, _ = await asyncio.wait(tasks, return_when="FIRST_EXCEPTION")
        for task in done:
            task.result()
    finally:
        for task in reversed(tasks):
            task.cancel()
            await asyncio.wait([task])
