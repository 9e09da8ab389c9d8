"""Measures the CPU time of each step of a controller."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from sublet.controllers.framework.controller import Controller, Input, Now, Output


@dataclass
class TimedController:
    controller: Controller
    steps_s: list[float] = field(default_factory=list)

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        began = time.process_time()
        outputs = self.controller.step(inputs, now)
        self.steps_s.append(time.process_time() - began)
        return outputs

    def next_deadline(self) -> float | None:
        return self.controller.next_deadline()
