"""Answers the requests that list, renew, release and break holds."""

from collections.abc import Iterator
from typing import Literal

from sublet.api.gateway import HoldList, HoldStatus, Refusal
from sublet.api.policy import key_of
from sublet.api.units import to_datetime
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.requests import ListHolds, ReleaseHold, RenewHold, ReplyBody
from sublet.controllers.ledger.chores import GLANCE
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.gangs.attempts import SUBMITTER, GangAttempts
from sublet.controllers.ledger.long_polls import LongPolls
from sublet.controllers.ledger.replies import too_many_requests
from sublet.controllers.ledger.tasks.endings import AttemptEnd
from sublet.controllers.ledger.tasks.names import unknown_task
from sublet.controllers.ledger.tasks.store import TaskStore

MOST_LISTINGS = 1000
"""How many of a tenant's requests for its list may wait."""
_CHORE = "list holds"
_RELEASES = {
    "succeeded": AttemptEnd("succeeded", "Released", "Its submitter has released it."),
    "failed": AttemptEnd("failed", "Failed", "Its submitter reports failure."),
    "cancelled": AttemptEnd("cancelled", "Cancelled", "The hold was broken."),
}


class HoldRequests:
    def __init__(self, context: StepContext, tasks: TaskStore, attempts: GangAttempts) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._attempts = attempts
        self.renewals: LongPolls[RenewHold] = LongPolls(context)
        self._dirty: dict[str, None] = {}
        self._listings: dict[str, dict[str, tuple[Iterator[str], list[HoldStatus]]]] = {}
        """By tenant and request, the holds that are still to be described, and the list so far."""

    def handle(
        self, request: str, tenant: str, body: RenewHold | ReleaseHold | ListHolds
    ) -> ReplyBody | None:
        if isinstance(body, ListHolds):
            if len(listings := self._listings.setdefault(tenant, {})) >= MOST_LISTINGS:
                return too_many_requests(tenant)
            listings.setdefault(request, (self._ranked(tenant), []))
            return None
        task = self._tasks.records.get(key := key_of(tenant, body.task))
        if task is None or task.hold_since is None:
            return unknown_task(key, "hold")
        if isinstance(body, ReleaseHold):
            return self._release(key, body)
        self._attempts.renew(key, SUBMITTER)
        self._tasks.touch(key, self._context.now.time)
        self.renewals.add(request, key, body, body.wait_s)
        self._dirty[key] = None
        return None

    def answer_renewals(self, changed: list[str]) -> None:
        if not (changed or self._dirty):
            return
        dirty, self._dirty = self._dirty, {}
        for key in filter(self._tasks.records.__contains__, dict.fromkeys([*changed, *dirty])):
            for request, renewal in self.renewals.on(key):
                if (status := self._status(key)) != renewal.known or not renewal.wait_s:
                    self.renewals.answer(request, status)

    def _release(self, key: str, release: ReleaseHold) -> ReplyBody:
        if record := self._gangs.records.get(key):
            if release.outcome != "cancelled" and not record.gang.placement.bare:
                message = (
                    f"Only the workers of task {release.task} can report its outcome. You can cancel it."
                )
                return Refusal(reason="Forbidden", message=message)
            self._attempts.end(key, _RELEASES[release.outcome])
        return self._status(key)

    def answer_listings(self) -> None:
        """A long list is built over several steps, and leaves out the holds that end before their turn."""
        turns = self._context.turns
        for tenant, listings in list(self._listings.items()):
            while listings and turns.allows(_CHORE, tenant):
                keys, holds = listings[request := next(iter(listings))]
                if (key := next(keys, None)) is None:
                    del listings[request]
                    self._context.replies.add(tenant, request, HoldList(holds=holds))
                    turns.spend(_CHORE, tenant, 1 + len(self._gangs.records) * GLANCE**2)
                elif key in self._gangs.records:
                    holds.append(self._status(key))
                    turns.spend(_CHORE, tenant, 2 * GLANCE)
            if not listings:
                del self._listings[tenant]

    def _ranked(self, tenant: str) -> Iterator[str]:
        ranked = sorted(
            (-record.gang.priority, record.gang.since, record.gang.number, key)
            for key, record in self._gangs.records.items()
            if record.gang.placement.exclusive and tenant_of(key) == tenant
        )
        yield from (key for *_, key in ranked)

    def _status(self, key: str) -> HoldStatus:
        task, record, cache = self._tasks.records[key], self._gangs.records.get(key), self._cache
        allocation = record.allocation if record else None
        state: Literal["waiting", "draining", "granted", "ended"] = "granted" if allocation else "waiting"
        if record is None:
            state = "ended"
        elif allocation is None and (chosen := cache.allocations.get(key)) and chosen.is_for(record.gang):
            state, allocation = "draining", chosen
        ending = None if record else task.ending
        why = ending or (None if state == "granted" else cache.delays.get(key))
        deadline = allocation.deadline if allocation else None
        return HoldStatus(
            task=name_of(key),
            tenant=tenant_of(key),
            state=state,
            nodes=allocation.hosts if allocation else [],
            since=to_datetime(task.hold_since or 0),
            lease=self._context.tenant_spec(key).lease,
            deadline=None if deadline is None else to_datetime(deadline),
            outcome=ending.outcome if ending else None,
            reason=why.reason if why else None,
            message=why.message if why else None,
        )
