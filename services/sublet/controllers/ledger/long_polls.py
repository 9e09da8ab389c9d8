"""Requests that the ledger keeps unanswered until their subject, a task or a worker, changes."""

from collections import Counter
from typing import Generic, TypeVar

from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.requests import ReplyBody
from sublet.controllers.ledger.context import StepContext

Body = TypeVar("Body")

MOST_PER_SUBJECT = 1000
"""For a worker, its slots are added to this."""
MOST_PER_TENANT = 50_000
_SWEEP_EVERY_S = 60


class LongPolls(Generic[Body]):
    """A gateway times out its own requests, so expired ones are dropped lazily and need no timer.

    For the same reason, a poll beyond the limits need not be kept. Its caller asks again after its wait.
    """

    def __init__(self, context: StepContext) -> None:
        self._context = context
        self._by_subject: dict[str, dict[str, tuple[Body, float]]] = {}
        self._subject_of: dict[str, str] = {}
        self._count_of: Counter[str] = Counter()
        self._swept_at = 0.0

    def __contains__(self, subject: str) -> bool:
        return subject in self._by_subject

    def add(self, request: str, subject: str, body: Body, wait_s: float) -> None:
        time = self._context.now.time
        self.remove(request)
        polls, tenant = self._by_subject.get(subject, {}), tenant_of(subject)
        if polls and len(polls) >= MOST_PER_SUBJECT + self._context.concurrency_of(subject):
            self.remove(next(iter(polls)))
        if not wait_s or self._count_of[tenant] < MOST_PER_TENANT:
            self._by_subject.setdefault(subject, {})[request] = (body, time + wait_s)
            self._subject_of[request] = subject
            self._count_of[tenant] += 1
        if time > self._swept_at + _SWEEP_EVERY_S:
            self._swept_at = time
            for each in list(self._by_subject):
                self.on(each)

    def remove(self, request: str) -> None:
        if (subject := self._subject_of.pop(request, None)) is not None:
            del self._by_subject[subject][request]
            self._count_of[tenant_of(subject)] -= 1
            if not self._by_subject[subject]:
                del self._by_subject[subject]

    def answer(self, request: str, reply: ReplyBody) -> None:
        self._context.replies.add(tenant_of(self._subject_of[request]), request, reply)
        self.remove(request)

    def on(self, subject: str) -> list[tuple[str, Body]]:
        """The id and body of each request that still waits on the subject, oldest first."""
        time = self._context.now.time
        polls = list(self._by_subject.get(subject, {}).items())
        for request in (request for request, (_, until) in polls if until < time):
            self.remove(request)
        return [(request, body) for request, (body, until) in polls if until >= time]
