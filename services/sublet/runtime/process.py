"""Helpers for a whole process: ordered shutdown, and garbage collection."""

import asyncio
import gc
import sys
from collections.abc import Coroutine
from typing import Any

YOUNG_OBJECTS = 25_000
"""The two young generations together hold at most three times as many, which bounds their collections."""
GROWTH_IN_BLOCKS = 1_000_000
"""About 80 MB of small objects."""
_NEVER = 2**30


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


class _FullCollections:
    """The collector calls this before and after each collection."""

    def __init__(self) -> None:
        self._fewest_blocks = sys.getallocatedblocks()
        """Since the last full collection."""

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop":
            blocks = sys.getallocatedblocks()
            self._fewest_blocks = blocks if info["generation"] == 2 else min(self._fewest_blocks, blocks)
            has_grown = blocks - self._fewest_blocks > GROWTH_IN_BLOCKS
            gc.set_threshold(YOUNG_OBJECTS, 1, 0 if has_grown else _NEVER)


def collect_garbage_seldom() -> None:
    """Run a full collection only once memory has grown, since it stops the process to walk every table.

    Python's own rule counts the objects that have grown old, even if reference counting has freed them since.
    """
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS, 1, _NEVER)
    gc.callbacks[:] = [each for each in gc.callbacks if not isinstance(each, _FullCollections)]
    gc.callbacks.append(_FullCollections())
