"""Detects another controller that keeps undoing Sublet's changes to a Deployment, and backs off."""

from collections import Counter
from collections.abc import Callable

from sublet.controllers.framework.cluster import Deployment
from sublet.controllers.framework.controller import OperatorWarning, earliest
from sublet.controllers.framework.timers import Timers

RESETS_BEFORE_BACKOFF = 2
HOLD_OFF_S = 600
FORGET_AFTER_S = 1800
"""Longer than the interval at which a GitOps tool usually applies its manifests again."""


class ConflictDetector:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.messages: dict[str, str] = {}
        """By pool, a description of its conflict. `on_change` is called when one is added or removed."""
        self._on_change = on_change
        self._resets: Counter[str] = Counter()
        self._backoffs = Timers[str]()
        self._expiries = Timers[str]()

    def note_reset(self, pool: str, deployment: Deployment, time: float) -> list[OperatorWarning]:
        self._resets[pool] += 1
        self._expiries.set(pool, time + FORGET_AFTER_S)
        if self._resets[pool] <= RESETS_BEFORE_BACKOFF:
            return []
        self._backoffs.set(pool, time + HOLD_OFF_S)
        if pool in self.messages:
            return []
        action = "setting the replicas of" if deployment.gated else "taking the scheduling gate out of"
        self.messages[pool] = (
            f"Something else, such as an HPA or a GitOps tool, keeps {action} Deployment "
            f"{deployment.namespace}/{deployment.name}. Sublet now waits {HOLD_OFF_S // 60} minutes "
            "after each such change before it puts it right."
        )
        self._on_change()
        return [OperatorWarning("ReplicasReset", f"Pool {pool}: {self.messages[pool]}")]

    def is_backing_off(self, pool: str) -> bool:
        return pool in self._backoffs

    def pop_due(self, watermark: float) -> list[str]:
        """Forget old conflicts, and return the pools whose backoff has ended."""
        if not self._resets:
            return []
        for pool in self._expiries.pop_due(watermark):
            del self._resets[pool]
            if self.messages.pop(pool, None):
                self._on_change()
        return list(self._backoffs.pop_due(watermark))

    def next_due(self) -> float | None:
        return earliest([self._backoffs.next_due(), self._expiries.next_due()]) if self._resets else None
