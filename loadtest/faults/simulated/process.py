"""The simulated process of one replica of a service, which can be killed, frozen or given a skewed clock."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from loadtest.stack.virtual_time import clock

Effect = Literal["journal", "publish", "call"]
Moment = Literal["before", "after"]


@dataclass
class Process:
    skew_s: float = 0
    on_effect: Callable[["Process", Moment, Effect, bool], None] = lambda *_: None
    """Called at each side effect. The flag is true for a decision, and false for a heartbeat or watermark."""
    is_dead: bool = False
    thaws_at: float = 0

    def clock(self) -> float:
        return clock() + self.skew_s

    @property
    def is_stopped(self) -> bool:
        return self.is_dead or clock() < self.thaws_at

    async def proceed(self) -> None:
        """Block while the process is stopped. Every read and every side effect passes through here."""
        while self.is_stopped:  # noqa: ASYNC110
            await asyncio.sleep(max(self.thaws_at - clock(), 1))

    async def reach(self, moment: Moment, effect: Effect, *, decisive: bool) -> None:
        if not self.is_stopped:
            self.on_effect(self, moment, effect, decisive)
        await self.proceed()
