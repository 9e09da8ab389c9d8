"""Limits the pools whose pods are refused or cannot run to the room that they can use."""

import math
from collections.abc import Container, Iterable, MutableMapping
from dataclasses import replace

from sublet.cluster.port import Deployment, Failure, Template
from sublet.cluster.port.sights import PROGRESS_DEADLINE_S
from sublet.frame.messages import Target
from sublet.frame.resources import UNLIMITED
from sublet.frame.roster import Changes, Roster
from sublet.scaler.calendar import EVER, NOW
from sublet.scaler.health import UNSCHEDULABLE_FOR_S, Health, Record
from sublet.scaler.parts import Pool, Worker
from sublet.scaler.sizes import fits
from sublet.scaler.survey import Survey

PATIENCE_S = 30
"""Kubernetes' own retries mend many a failure in this time. Evictions stop at once, all the same."""
RETRY_AFTER_S, RETRY_ALONE_AFTER_S, LONGEST_RETRY_S = 60, 300, 3600
"""When a failing pool's last pod is made again. If other pods run, its node may be at fault."""


class Triage:
    """Outlives every layout."""

    def __init__(self, roster: Roster, records: MutableMapping[str, Record]) -> None:
        self._roster, self._records = roster, records
        self._health: dict[str, Health] = {}
        self._pods_allowed: dict[str, tuple[int, float | None]] = {}
        """By pool whose pods are refused, how many it can have, and since when it has had fewer."""
        self._failed_on: dict[str, set[str]] = {}
        """By pool with no sound pod, the nodes on which its pods have failed."""
        self._due: dict[str, float] = {}

    @property
    def due(self) -> float | None:
        return min(self._due.values(), default=None)

    def health_of(self, pool: str) -> Health:
        if pool not in self._health:
            self._health[pool] = Health(self._records.get(pool) or Record(None))
        return self._health[pool]

    def refusal_of(self, pool: str) -> Failure | None:
        return target.failure if (target := self._roster.targets.get(pool)) else None

    def failure_of(self, pool: str) -> Failure | None:
        """Why a pod of the pool cannot run."""
        health, shape = self.health_of(pool), self._roster.shapes.get(pool)
        latest = next((start.failure for start in health.starts.values() if start.failure), None)
        # One Job that has failed may only have had a bad task.
        is_sure = len(health.record.failed) > isinstance(self._roster.targets.get(pool), Template)
        remembered = health.record.failure if health.is_failing and is_sure else None
        return (shape and shape.failure) or latest or remembered

    def is_troubled(self, pool: Pool) -> bool:
        return pool.pod_limit < UNLIMITED or bool(self.refusal_of(pool.key) or self.failure_of(pool.key))

    def seats_to_try(self, pool: Pool) -> int:
        """How many more of its pods may take room for which others have lost their work."""
        if (health := self.health_of(pool.key)).is_failing:
            return 0
        return UNLIMITED if health.record.proven else max(0, 1 - len(health.starts) - self.empty_seats(pool))

    def empty_seats(self, pool: Pool) -> int:
        return sum(each.is_replica and each.key not in self._roster.members for each in pool.unbound.values())

    def see(self, changes: Changes, awaiting: Container[str], time: float) -> bool:
        """Return whether this calls for a plan. A gated pod does only in a pool that is `awaiting` some."""
        roster, keys = self._roster, dict.fromkeys(changes.members)
        if renewed := {pool for pool, before in changes.targets.items() if self._see_target(pool, before)}:
            keys.update((key, None) for key, member in roster.members.items() if member.pool in renewed)
        pools = set(renewed)
        for key in keys:
            member, earlier = roster.members.get(key), changes.members.get(key)
            if earlier and earlier.pool in self._health and (member is None or member.pool != earlier.pool):
                self._health[earlier.pool].see(key, None, time)
                pools.add(earlier.pool)
            if member is not None:
                current = member.pod.killed_at is None and not roster.is_outdated(member)
                self.health_of(member.pool).see(key, member if current else None, time)
                pools.add(member.pool)
        for key in (*changes.activity, *keys):
            member, activity = roster.members.get(key), roster.activity.get(key)
            start = self.health_of(member.pool).starts.get(key) if member else None
            if start and activity and activity.tasks:
                start.has_task = True
                pools.add(start.member.pool)
        self._due.update(dict.fromkeys(pools, -math.inf))
        return bool(renewed) or any(pool in awaiting or pool in self._pods_allowed for pool in pools)

    def _see_target(self, pool: str, before: Target | None) -> bool:
        """Return whether its pods must all be looked at again."""
        if (target := self._roster.targets.get(pool)) is None:
            return False
        is_new = self.health_of(pool).see_revision(target.revision)
        return (
            is_new or before is None or (_rolls(before), before.failure) != (_rolls(target), target.failure)
        )

    def start_over(self) -> None:
        """The pools have been laid out anew."""
        pools = self._roster.policy.pool_keyed
        for table in (self._health, self._records, self._pods_allowed, self._failed_on):
            for key in table.keys() - pools.keys():
                del table[key]
        self._due = dict.fromkeys(pools, -math.inf)

    def attend(self, survey: Survey, heard: float, time: float) -> None:
        for key in [key for key, due in self._due.items() if due <= heard and key in survey.pools]:
            pool, health, target = survey.pools[key], self.health_of(key), self._roster.targets.get(key)
            deadline_s = target.progress_deadline_s if isinstance(target, Deployment) else PROGRESS_DEADLINE_S
            times = [*self._judge_unschedulable(survey, pool, heard, time)]
            if pool.spec.template_ref and health.is_failing and not (pool.open_tasks or health.starts):
                health.forget_failures()
            times.append(health.judge(deadline_s, heard, time))
            self._clear_nodes_of_blame(survey, pool)
            if not pool.paused:
                times += self._replace_failed(survey, pool, heard, time)
            times += self._limit(survey, pool, heard, time)
            if health.record != self._records.get(key):
                self._records[key] = health.record
            self._due[key] = min((each for each in times if each > heard), default=math.inf)
            if self._due[key] == math.inf:
                del self._due[key]
            survey.room.altered[pool] = None

    def _judge_unschedulable(self, survey: Survey, pool: Pool, heard: float, time: float) -> Iterable[float]:
        """In an elastic grid, an unschedulable pod is what brings a node."""
        health = self.health_of(pool.key)
        for key, start in () if survey.elastic else health.starts.items():
            worker, pod = survey.workers.get(key), start.member.pod
            if start.unschedulable_since is None or worker is None or not worker.is_replica:
                continue
            yield (due := start.unschedulable_since + UNSCHEDULABLE_FOR_S)
            if due > heard:
                continue
            if survey.has_room(worker):
                health.fail(start, pod.failure or Failure("Unschedulable", ""), time)
            else:
                # Its node has changed since it was chosen, which is no fault of the template.
                survey.room.send_off(worker, "Unschedulable", time)

    def _clear_nodes_of_blame(self, survey: Survey, pool: Pool) -> None:
        """Pods that failed on several nodes and ran on none had a fault of their own, which is now mended."""
        health = self.health_of(pool.key)
        if health.has_sound_pod:
            if len(self._failed_on.pop(pool.key, ())) > 1:
                survey.stop_shunning(pool)
            return
        for key in health.failed():
            if (worker := survey.workers.get(key)) and worker.node:
                self._failed_on.setdefault(pool.key, set()).add(worker.node.name)

    def _replace_failed(self, survey: Survey, pool: Pool, heard: float, time: float) -> Iterable[float]:
        """A failing pool keeps one failed pod. Any other makes way, as does one of an older template."""
        health, roster = self.health_of(pool.key), self._roster
        for worker in self._outdated_and_unready(pool):
            survey.room.send_off(worker, "Outdated", time)
        failed = {
            each: start
            for key, start in health.failed().items()
            if (each := survey.workers.get(key)) and each.is_replica and start.ready_since is None
            if not roster.is_busy(key)
        }
        kept = min(failed, key=lambda w: failed[w].failed_at) if health.is_failing and failed else None
        for worker, start in failed.items():
            unschedulable = start.member.pod.unschedulable
            due = start.failed_at + (0 if unschedulable and not health.is_failing else PATIENCE_S)
            moves = self._is_worth_moving(worker, must_be_free=health.is_failing)
            if worker is kept and unschedulable and moves:
                due = start.failed_at
            elif worker is kept:
                soon = health.has_sound_pod or unschedulable
                backoff_s = (RETRY_AFTER_S if soon else RETRY_ALONE_AFTER_S) * 2 ** min(
                    health.record.retries, 6
                )
                due = start.failed_at + min(backoff_s, LONGEST_RETRY_S)
            yield due
            if due <= heard:
                if moves:
                    survey.shun_node_of(worker, time)
                survey.room.send_off(worker, "Unschedulable" if unschedulable else "PodFailed", time)
                health.record = replace(health.record, retries=health.record.retries + (worker is kept))

    def _outdated_and_unready(self, pool: Pool) -> list[Worker]:
        members = self._roster.members
        if not (pool.rolling or pool.spec.template_ref):
            return []
        return [
            worker
            for worker in pool.idle.values()
            if worker.is_replica and (member := members.get(worker.key)) and member.pod.failure
            if not (member.pod.ready or member.pod.ended) and self._roster.is_outdated(member)
        ]

    @staticmethod
    def _is_worth_moving(worker: Worker, *, must_be_free: bool) -> bool:
        """Whether its node may be at fault, and its pool has another to try."""
        pool, node = worker.pool, worker.node
        if node is None:
            return False
        if worker.key not in pool.unbound and any(
            w.ready and w is not worker and w.pool is pool for w in node.workers.values()
        ):
            return False
        others = (each for each in pool.reach.nodes.values() if each is not node)
        return any(fits(pool.size, each.spare(NOW, EVER) if must_be_free else each.size) for each in others)

    def _limit(self, survey: Survey, pool: Pool, heard: float, time: float) -> Iterable[float]:
        health, shape = self.health_of(pool.key), self._roster.shapes.get(pool.key)
        pool.pod_limit, pool.retries = UNLIMITED, False
        if (since := health.record.failing_since) is not None:
            yield since + PATIENCE_S
            if since + PATIENCE_S <= heard:
                running = [w for w in pool.workers.values() if w.is_replica and w.key not in pool.unbound]
                pool.pod_limit = 1 + sum(
                    w.key not in health.starts or self._roster.is_busy(w.key) for w in running
                )
                pool.retries = not (health.has_sound_pod or pool.spec.template_ref)
        pods = pool.replicas - sum(
            w.is_replica and w.key not in self._roster.members for w in pool.unbound.values()
        )
        if shape is not None and shape.failure is not None:
            pool.pod_limit, pool.retries = min(pool.pod_limit, pods), False
        yield from self._limit_to_pods(pool, pods + len(health.gated), heard, time)
        seats = [w for w in pool.unbound.values() if w.is_replica and w.key not in self._roster.members]
        for seat in [seat for seat in seats[::-1] if seat.site is None][
            : max(0, pool.replicas - pool.pod_limit)
        ]:
            survey.room.send_off(seat, "PodRefused" if self.refusal_of(pool.key) else "PodFailed", time)

    def _limit_to_pods(self, pool: Pool, pods: int, heard: float, time: float) -> Iterable[float]:
        """The limit falls only once the pool has had fewer pods for a while, so that one can be replaced."""
        if self.refusal_of(pool.key) is None:
            self._pods_allowed.pop(pool.key, None)
            return
        allowed, since = self._pods_allowed.get(pool.key, (UNLIMITED, None))
        since = time if since is None else since
        if pods >= allowed or since + PATIENCE_S <= heard:
            self._pods_allowed[pool.key] = pods, None
        else:
            self._pods_allowed[pool.key] = allowed, since
            yield since + PATIENCE_S
        pool.pod_limit = min(pool.pod_limit, self._pods_allowed[pool.key][0])


def _rolls(target: Target) -> bool:
    return isinstance(target, Deployment) and target.rolling and not target.paused
