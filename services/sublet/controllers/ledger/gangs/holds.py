"""Answers those who ask after holds, keep them and break them."""

from collections.abc import Callable, Iterable
from typing import Literal

from sublet.api.gateway import HoldList, HoldStatus, Refusal
from sublet.api.policy import key_of
from sublet.api.units import to_datetime
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.requests import ListHolds, ReleaseHold, RenewHold, ReplyBody
from sublet.controllers.ledger.attempts import End
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.gangs.outcomes import SUBMITTER, Outcomes
from sublet.controllers.ledger.waiting import WaitingRoom

_RELEASES = {
    "succeeded": End("succeeded", "Released", "Its submitter has released it."),
    "failed": End("failed", "Failed", "Its submitter reports failure."),
    "cancelled": End("cancelled", "Cancelled", "The hold was broken."),
}


class Holds:
    def __init__(self, clerk: Clerk, outcomes: Outcomes, reply: Callable[[str, ReplyBody], None]) -> None:
        self._clerk, self._book, self._entries = clerk, clerk.book, clerk.register.entries
        self._outcomes, self._reply = outcomes, reply
        self._keeps: WaitingRoom[RenewHold] = WaitingRoom()
        self._stirred: dict[str, None] = {}

    def withdraw(self, request: str) -> None:
        self._keeps.remove(request)

    def ask(
        self, request: str, tenant: str, question: RenewHold | ReleaseHold | ListHolds
    ) -> ReplyBody | None:
        if isinstance(question, ListHolds):
            return self._list(tenant)
        task = self._book.tasks.get(key := key_of(tenant, question.task))
        if task is None or task.hold_since is None:
            message = f"Tenant {tenant} has no hold {question.task}. One that has ended is kept for an hour."
            return Refusal(reason="UnknownTask", message=message)
        if isinstance(question, ReleaseHold):
            return self._release(key, question)
        self._outcomes.renew(key, SUBMITTER)
        self._book.touch(key, self._clerk.now.time)
        self._keeps.add(request, key, question, self._clerk.now.time, question.wait_s)
        self._stirred[key] = None
        return None

    def attend(self, keys: Iterable[str]) -> None:
        stirred, self._stirred = self._stirred, {}
        for key in filter(self._book.tasks.__contains__, dict.fromkeys([*keys, *stirred])):
            for request, keep in self._keeps.about(key, self._clerk.now.time):
                if (status := self._status(key)) != keep.known or not keep.wait_s:
                    self._keeps.remove(request)
                    self._reply(request, status)

    def _release(self, key: str, release: ReleaseHold) -> ReplyBody:
        if entry := self._entries.get(key):
            if release.outcome != "cancelled" and not entry.gang.placement.bare:
                message = f"The outcome of task {release.task} is its workers' to give. It can be cancelled."
                return Refusal(reason="Forbidden", message=message)
            self._outcomes.end(key, _RELEASES[release.outcome])
        return self._status(key)

    def _list(self, tenant: str) -> HoldList:
        places = sorted(
            (-entry.gang.priority, entry.gang.since, entry.gang.number, key)
            for key, entry in self._entries.items()
            if entry.gang.placement.exclusive and tenant_of(key) == tenant
        )
        return HoldList(holds=[self._status(key) for *_, key in places])

    def _status(self, key: str) -> HoldStatus:
        task, entry, cache = self._book.tasks[key], self._entries.get(key), self._clerk.cache
        allocation, chosen = entry.allocation if entry else None, cache.allocations.get(key)
        state: Literal["waiting", "draining", "granted", "ended"] = "granted" if allocation else "waiting"
        if entry is None:
            state = "ended"
        elif allocation is None and chosen and chosen.is_for(entry.gang):
            state, allocation = "draining", chosen
        ending = None if entry else task.ending
        why = ending or (None if state == "granted" else cache.delays.get(key))
        return HoldStatus(
            task=name_of(key),
            tenant=tenant_of(key),
            state=state,
            nodes=allocation.hosts if allocation else [],
            since=to_datetime(task.hold_since or 0),
            lease=self._clerk.terms_of(key).lease,
            deadline=to_datetime(allocation.deadline)
            if allocation and allocation.deadline is not None
            else None,
            outcome=ending.outcome if ending else None,
            reason=why.reason if why else None,
            message=why.message if why else None,
        )
