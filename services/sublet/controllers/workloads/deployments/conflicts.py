"""Notices another controller that keeps undoing Sublet's changes to a Deployment, and declines the fight."""

from dataclasses import dataclass
from typing import Protocol

from sublet.controllers.framework.cluster import Deployment
from sublet.controllers.framework.controller import OperatorWarning

PUT_RIGHT_TIMES = 2
HOLD_OFF_S = 600
FORGET_AFTER_S = 1800
"""Longer than the interval at which a GitOps tool usually applies its manifests again."""


class _Statuses(Protocol):
    rivals: dict[str, str]

    def refresh(self) -> None: ...


@dataclass(slots=True)
class _Dispute:
    resets: int = 0
    held_until: float | None = None
    forgotten_at: float = 0


class ConflictDetector:
    def __init__(self, statuses: _Statuses) -> None:
        self._statuses = statuses
        self._disputes: dict[str, _Dispute] = {}

    def note_reset(self, pool: str, deployment: Deployment, time: float) -> list[OperatorWarning]:
        dispute = self._disputes.setdefault(pool, _Dispute())
        dispute.resets, dispute.forgotten_at = dispute.resets + 1, time + FORGET_AFTER_S
        if dispute.resets <= PUT_RIGHT_TIMES:
            return []
        dispute.held_until = time + HOLD_OFF_S
        if pool in self._statuses.rivals:
            return []
        deed = "setting the replicas of" if deployment.gated else "taking the scheduling gate out of"
        sentence = self._statuses.rivals[pool] = (
            f"Something else, such as an HPA or a GitOps tool, keeps {deed} Deployment "
            f"{deployment.namespace}/{deployment.name}. Sublet now waits {HOLD_OFF_S // 60} minutes "
            "after each such change before it puts it right."
        )
        self._statuses.refresh()
        return [OperatorWarning("ReplicasReset", f"Pool {pool}: {sentence}")]

    def holds_off(self, pool: str) -> bool:
        return pool in self._disputes and self._disputes[pool].held_until is not None

    def due(self, heard: float) -> list[str]:
        """The pools that may be put right again."""
        freed = []
        for pool, dispute in list(self._disputes.items()):
            if dispute.held_until is not None and dispute.held_until <= heard:
                dispute.held_until = None
                freed.append(pool)
            if dispute.forgotten_at <= heard:
                del self._disputes[pool]
                if self._statuses.rivals.pop(pool, None):
                    self._statuses.refresh()
        return freed

    def next_due(self) -> float | None:
        if not self._disputes:
            return None
        return min((each.held_until or each.forgotten_at for each in self._disputes.values()), default=None)
