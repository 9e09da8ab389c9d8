"""Keeps one call under way for each subject, and repeats it until its effect is seen."""

from typing import TypeVar

from sublet.controllers.framework.cluster import Call, CallResult

AnyCall = TypeVar("AnyCall", bound=Call)

RETRY_AFTER_S = 1
EXPECT_EFFECT_WITHIN_S = 5


class CallTracker:
    def __init__(self, expect_effect_within_s: float = EXPECT_EFFECT_WITHIN_S) -> None:
        self._expect_effect_within_s = expect_effect_within_s
        self._latest: dict[str, Call] = {}
        self._unanswered: dict[Call, str] = {}
        self._in_flight: set[str] = set()
        self._again_at: dict[str, float] = {}

    @property
    def is_idle(self) -> bool:
        """Whether no call is to be repeated."""
        return not self._again_at

    def latest(self, subject: str) -> Call | None:
        return self._latest.get(subject)

    def awaits(self, call: Call) -> bool:
        return call in self._unanswered

    def begin(self, subject: str, call: Call) -> bool:
        """Whether to make this call now."""
        if subject in self._in_flight or (self._latest.get(subject) == call and subject in self._again_at):
            return False
        self._again_at.pop(subject, None)
        self._latest[subject], self._unanswered[call] = call, subject
        self._in_flight.add(subject)
        return True

    def pursue(self, subject: str, call: AnyCall | None) -> list[AnyCall]:
        """The call, if it is to be made now. `None` means that nothing more is wanted."""
        if call is None:
            self.settle(subject)
        return [call] if call is not None and self.begin(subject, call) else []

    def answered(self, answer: CallResult, time: float) -> str:
        subject = self._unanswered.pop(answer.call)
        self._in_flight.remove(subject)
        rebuffed = answer.outcome in ("refused", "failed")
        self._again_at[subject] = time + (RETRY_AFTER_S if rebuffed else self._expect_effect_within_s)
        return subject

    def is_pending(self, subject: str) -> bool:
        return subject in self._in_flight or subject in self._again_at

    def settle(self, subject: str) -> None:
        """Nothing more is wanted for this subject."""
        if subject not in self._in_flight:
            self._latest.pop(subject, None)
            self._again_at.pop(subject, None)

    def due(self, time: float) -> list[str]:
        if not self._again_at:
            return []
        subjects = [subject for subject, again_at in self._again_at.items() if again_at <= time]
        for subject in subjects:
            del self._again_at[subject]
        return subjects

    def next_due(self) -> float | None:
        return min(self._again_at.values()) if self._again_at else None
