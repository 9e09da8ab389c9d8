"""Follows each hold from its site to its grant and its release."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sublet.api.events import Hold
from sublet.controllers.framework.cache import Changes, Roster, name_of, tenant_of
from sublet.controllers.framework.controller import Emit, Now, Remark
from sublet.controllers.framework.gangs import Site
from sublet.controllers.framework.store import Store

SETTLING_S = 2
"""A pod that the scheduler placed before it saw the lock is bound, and seen, within this time."""

_MESSAGES = {
    "Locking": "Its nodes take no new work, and what runs there finishes.",
    "Empty": "Its nodes are locked, and nothing else runs there.",
    "Ended": "The task no longer needs its nodes.",
    "NodeLost": "One of its nodes is down or gone.",
    "Retry": "The attempt is over, and the task is to be placed again.",
    "Yielded": "The task has given up these nodes, and waits for its turn again.",
}


@dataclass(frozen=True, slots=True)
class Kept:
    site: Site
    granted: bool = False


class Holds:
    def __init__(self, store: Store, roster: Roster) -> None:
        self._roster = roster
        self._kept = store.table("holds", Kept)
        self._members_on: defaultdict[str, set[str]] = defaultdict(set)
        self._waiting_for: defaultdict[str, set[str]] = defaultdict(set)
        """By node, the tasks whose holds there are not yet granted."""
        self._settled_at: dict[str, float] = {}
        """By task whose nodes are all locked, when no pod can still be racing with the locks."""
        self._alarms: dict[str, float] = {}
        """By task, when to look at it again."""
        self._dropped_at: dict[str, float] = {}
        self._remarks: dict[str, Remark] = {}
        self._news: dict[str, str | None] = {}
        for task, kept in self._kept.items():
            if not kept.granted:
                self._wait(task, kept.site)

    @property
    def due(self) -> float:
        return min(self._alarms.values(), default=math.inf)

    def take_grants(self, *, everything: bool) -> dict[str, str | None]:
        """Those that have changed since the last call, or all."""
        news, self._news = self._news, {}
        return (
            {task: kept.site.id for task, kept in self._kept.items() if kept.granted} if everything else news
        )

    def review(self, changes: Changes, now: Now, *, everything: bool) -> Iterator[Emit | Remark]:
        nodes = self._move_members(changes)
        tasks = {*changes.sites, *(self._kept if everything else ())}
        if self._waiting_for:
            tasks.update(
                task for node in (*nodes, *changes.nodes) for task in self._waiting_for.get(node, ())
            )
        if self._alarms:
            tasks.update(task for task, time in self._alarms.items() if time <= now.heard)
        # Releases first, so that a reader who adds up what is held never passes the capacity.
        for task in sorted(tasks, key=lambda task: (not self._has_gone(task), task)):
            yield from self._follow(task, now)

    def _move_members(self, changes: Changes) -> list[str]:
        """Returns the nodes whose members have changed."""
        nodes = []
        for key, old in changes.members.items():
            if old is not None and (node := old.pod.node) is not None:
                self._members_on[node].discard(key)
                if not self._members_on[node]:
                    del self._members_on[node]
                nodes.append(node)
            if (new := self._roster.members.get(key)) is not None and new.pod.node is not None:
                self._members_on[new.pod.node].add(key)
        return nodes

    def _has_gone(self, task: str) -> bool:
        kept, site = self._kept.get(task), self._roster.sites.get(task)
        return kept is not None and (site is None or site.id != kept.site.id)

    def _follow(self, task: str, now: Now) -> Iterator[Emit | Remark]:
        kept, site = self._kept.get(task), self._roster.sites.get(task)
        self._alarms.pop(task, None)
        if kept is not None and self._has_gone(task):
            reason = self._why_released(task, kept.site)
            # The scaler's word can arrive here before the news that it acted on.
            if reason == "Yielded" and not self._has_come(
                task, self._dropped_at.setdefault(task, now.time), now
            ):
                return
            self._dropped_at.pop(task, None)
            if kept.granted:
                self._news[task] = None
            else:
                self._stop_waiting(task, kept.site)
            del self._kept[task]
            yield _hold(task, kept.site, "released", reason)
            kept = None
        if site is None or not site.gang.placement.exclusive:
            return
        if kept is None:
            kept = self._kept[task] = Kept(site)
            self._wait(task, site)
            yield _hold(task, site, "draining", "Locking")
        if not kept.granted:
            yield from self._grant(task, site, now)

    def _grant(self, task: str, site: Site, now: Now) -> Iterator[Emit | Remark]:
        if not self._has_settled(task, site, now) or self._has_workers(site) or not site.cleared:
            return
        if lodgers := [pod for host in site.hosts for pod in self._roster.nodes[host].lodgers]:
            remark = Remark(
                "Lodgers", f"The hold of {task} waits for these pods to end: {', '.join(lodgers)}."
            )
            if self._remarks.get(task) != remark:
                self._remarks[task] = remark
                yield remark
            return
        self._kept[task] = Kept(site, granted=True)
        self._news[task] = site.id
        self._stop_waiting(task, site)
        yield _hold(task, site, "granted", "Empty")

    def _has_settled(self, task: str, site: Site, now: Now) -> bool:
        if self._has_lost_node(site) or any(self._roster.nodes[host].lock != site.id for host in site.hosts):
            self._settled_at.pop(task, None)
            return False
        # From `time`, since `heard` may still lie before the moment of the lock.
        return self._has_come(task, self._settled_at.setdefault(task, now.time + SETTLING_S), now)

    def _has_come(self, task: str, time: float, now: Now) -> bool:
        """If it has not, the task is looked at again then."""
        if time > now.heard:
            self._alarms[task] = time
        return time <= now.heard

    def _has_workers(self, site: Site) -> bool:
        members = (self._roster.members[key] for host in site.hosts for key in self._members_on.get(host, ()))
        return any(member.site != site.id and member.pod.ended is None for member in members)

    def _has_lost_node(self, site: Site) -> bool:
        return any(
            node is None or node.down_since is not None for node in map(self._roster.nodes.get, site.hosts)
        )

    def _why_released(self, task: str, site: Site) -> str:
        if self._has_lost_node(site):
            return "NodeLost"
        if (gang := self._roster.gangs.get(task)) is None:
            return "Ended"
        return "Yielded" if site.is_for(gang) else "Retry"

    def _wait(self, task: str, site: Site) -> None:
        for host in site.hosts:
            self._waiting_for[host].add(task)

    def _stop_waiting(self, task: str, site: Site) -> None:
        for host in site.hosts:
            self._waiting_for[host].remove(task)
            if not self._waiting_for[host]:
                del self._waiting_for[host]
        self._settled_at.pop(task, None)
        self._remarks.pop(task, None)


def _hold(task: str, site: Site, state: Literal["draining", "granted", "released"], reason: str) -> Emit:
    event = Hold(
        task=name_of(task),
        tenant=tenant_of(task),
        nodes=site.hosts,
        state=state,
        reason=reason,
        message=_MESSAGES[reason],
    )
    return Emit(event, site.gang.cause)
