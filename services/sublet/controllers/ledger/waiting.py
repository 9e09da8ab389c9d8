"""Requests that wait in the ledger until there is something to say."""

from typing import Generic, TypeVar

Question = TypeVar("Question")

_SWEEP_EVERY_S = 60


class WaitingRoom(Generic[Question]):
    """Each waits for news of one subject. Their gateways give up on them unasked, so no timer is needed."""

    def __init__(self) -> None:
        self._by_subject: dict[str, dict[str, tuple[Question, float]]] = {}
        self._subject_of: dict[str, str] = {}
        self._swept_at = 0.0

    def __contains__(self, subject: str) -> bool:
        return subject in self._by_subject

    def add(self, request: str, subject: str, question: Question, time: float, wait_s: float) -> None:
        self.remove(request)
        self._by_subject.setdefault(subject, {})[request] = (question, time + wait_s)
        self._subject_of[request] = subject
        if time > self._swept_at + _SWEEP_EVERY_S:
            self._swept_at = time
            for each in list(self._by_subject):
                self.about(each, time)

    def remove(self, request: str) -> None:
        if (subject := self._subject_of.pop(request, None)) is not None:
            del self._by_subject[subject][request]
            if not self._by_subject[subject]:
                del self._by_subject[subject]

    def about(self, subject: str, time: float) -> list[tuple[str, Question]]:
        waiting = list(self._by_subject.get(subject, {}).items())
        for request in (request for request, (_, until) in waiting if until < time):
            self.remove(request)
        return [(request, question) for request, (question, until) in waiting if until >= time]
