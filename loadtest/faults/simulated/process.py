"""One copy of a service, as the things that can befall it."""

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
    """Also told whether the effect carries a decision, as a beat or a pulse does not."""
    is_dead: bool = False
    thaws_at: float = 0

    def clock(self) -> float:
        return clock() + self.skew_s

    @property
    def is_stopped(self) -> bool:
        return self.is_dead or clock() < self.thaws_at

    async def proceed(self) -> None:
        """Everything that a process reads or does waits here, so a stopped one is deaf and mute."""
        while self.is_stopped:  # noqa: ASYNC110
            await asyncio.sleep(max(self.thaws_at - clock(), 1))

    async def reach(self, moment: Moment, effect: Effect, *, decisive: bool) -> None:
        if not self.is_stopped:
            self.on_effect(self, moment, effect, decisive)
        await self.proceed()
