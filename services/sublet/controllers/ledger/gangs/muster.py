"""Follows the site of each task with a placement, and begins its attempt when all its workers are there."""

from collections.abc import Callable, Iterable

from sublet.api.events import TaskPlaced, TaskStarted
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Changes, name_of, tenant_of
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.gangs import Site
from sublet.controllers.framework.messages import Member
from sublet.controllers.ledger.attempts import End
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.crew import Crew
from sublet.controllers.ledger.gangs.outcomes import Outcomes
from sublet.controllers.ledger.gangs.register import Progress
from sublet.controllers.ledger.pod_ends import end_of_pod
from sublet.controllers.ledger.queue import Queue

_SITE_LOST = End("evicted", "SiteLost", "Its nodes were lost or taken back.")


class Muster:
    def __init__(self, clerk: Clerk, queue: Queue, crew: Crew, outcomes: Outcomes, shard: Shard) -> None:
        self._clerk, self._book, self._roster = clerk, clerk.book, clerk.roster
        self._register, self._queue, self._crew = clerk.register, queue, crew
        self._outcomes, self._shard = outcomes, shard
        self._workers_at: dict[str, dict[str, None]] = {}
        """By the id of their site."""
        self._stirred = dict.fromkeys(self._register.entries)
        self.deadlines: dict[str, float] = {}
        """By task, the earliest that any of its workers has."""

    def follow(self, changes: Changes, departing: Iterable[str], *, everything: bool) -> None:
        """Without a full report, the scaler's silence about a site says nothing."""
        for worker, before in changes.members.items():
            self._follow_member(worker, before, self._roster.members.get(worker))
        for worker in (*departing, *changes.departures):
            if member := self._roster.members.get(worker):
                self.stir(member)
        for key in list(self._stirred):
            self._read_pods(key)
        for key in dict.fromkeys([*changes.sites, *(self._register.entries if everything else ())]):
            if key in self._register.entries:
                self._follow_site(key)
        if changes.sites or everything:
            self._forget_spent()

    def stir(self, member: Member) -> None:
        if (task_at := self._register.task_at) and (key := task_at.get(member.site or "")):
            self._stirred[key] = None

    def attend(self, claim_of: Callable[[str], str | None]) -> list[str]:
        """Return the workers for which there may be news."""
        register, workers = self._register, []
        keys, self._stirred = self._stirred | register.changed, {}
        for key in keys:
            if (entry := register.entries.get(key)) and entry.site and not entry.gang.running:
                self._begin_if_whole(key, entry.site, claim_of)
            self._read_pods(key)
            team = [key_of(tenant_of(key), name) for name in self._team_of(key)]
            self.deadlines.pop(key, None)
            if deadline := min(filter(None, map(self._crew.deadline, team)), default=None):
                self.deadlines[key] = deadline
            workers += team
        for _, site in register.moved:
            workers += (seated := self._workers_at.get(site.id, {}))
            self._book.changed_workers.update(seated)
        self._outcomes.watch(keys)
        return workers

    def _team_of(self, key: str) -> tuple[str, ...]:
        entry = self._register.entries.get(key)
        return self._book.tasks[key].workers if entry and entry.gang.running else ()

    def _follow_member(self, worker: str, before: Member | None, member: Member | None) -> None:
        if before and (site := before.site) and worker in self._workers_at.get(site, ()):
            del self._workers_at[site][worker]
            self._book.changed_workers[worker] = None
            if not self._workers_at[site]:
                del self._workers_at[site]
        if member and (site := member.site) and self._shard.has(tenant_of(worker)):
            self._workers_at.setdefault(site, {})[worker] = self._book.changed_workers[worker] = None
            self.stir(member)

    def _follow_site(self, key: str) -> None:
        entry, site = self._register.entries[key], self._roster.sites.get(key)
        if entry.site is not None and (site is None or site.id != entry.site.id):
            if entry.gang.running:
                self._outcomes.end(key, _SITE_LOST)
                return
            self._register.leave_site(key)
        if site and site.seated and site.is_for(entry.gang):
            self._register.take_site(key, site, self._clerk.now.time)

    def _forget_spent(self) -> None:
        """A worker that is seen only later is removed by the scaler, which has no site for it."""
        if empty := self._register.spent.keys() - self._workers_at.keys():
            for site in empty - {site.id for site in self._roster.sites.values()}:
                del self._register.spent[site]

    def _begin_if_whole(self, key: str, site: Site, claim_of: Callable[[str], str | None]) -> None:
        workers = self._workers_at.get(site.id, {})
        if key not in self._roster.sites or len(workers) < len(site.nodes) * (not site.gang.placement.bare):
            return
        pods = {
            self._roster.members[w].pod.seat: self._roster.members[w].pod
            for w in workers
            if self._is_ready(w)
        }
        if any(seat not in pods for seat in site.seats):
            return
        team, progress = [pods[seat] for seat in site.seats], Progress()
        for pod in team:
            if key in self._queue.orders and pod.job is None:
                if (claim := claim_of(key_of(tenant_of(key), pod.name))) is None:
                    return
                progress.claims[pod.name] = claim
        addresses = [pod.address for pod in team if pod.address]
        progress.addresses = addresses if len(addresses) == len(team) else []
        self._begin(key, site, [pod.name for pod in team], progress)

    def _is_ready(self, worker: str) -> bool:
        member = self._roster.members[worker]
        leaving = worker in self._roster.departures or member.pod.draining or member.pod.killed_at is not None
        return member.is_worker and (member.pod.ended is not None or (member.pod.ready and not leaving))

    def _begin(self, key: str, site: Site, team: list[str], progress: Progress) -> None:
        clerk, entry, task = self._clerk, self._register.entries[key], self._book.take(key)
        name, tenant, cause, attempt = name_of(key), tenant_of(key), entry.gang.cause, task.next_attempt
        task.state, task.at, task.attempt = "running", clerk.now.time, attempt
        task.team, task.worker, entry.progress = tuple(team), next(iter(team), None), progress
        clerk.put(key, task, cause)
        if team:
            placed = TaskPlaced(
                task=name,
                tenant=tenant,
                pool=name_of(entry.gang.pool),
                attempt=attempt,
                workers=team,
                nodes=list(site.nodes),
                reason="WorkersReady",
                message="All of its workers are ready.",
            )
            clerk.emit(placed, cause)
        for worker in team if key in self._queue.orders else ():
            clerk.emit(TaskStarted(task=name, tenant=tenant, worker=worker, attempt=attempt), cause)

    def _read_pods(self, key: str) -> None:
        """A Job's outcome is its pod's. In Sublet's own queue, a worker's storage limit fails a task too."""
        for name in self._team_of(key):
            member = self._roster.members.get(worker := key_of(tenant_of(key), name))
            if member is None or not (pod := member.pod).ended or not self._team_of(key):
                continue
            if pod.passed_storage_limit and key not in self._queue.orders:
                continue
            if pod.ended == "succeeded" or not self._crew.is_taken_away(worker):
                self._outcomes.report(key, name, end_of_pod(pod))
