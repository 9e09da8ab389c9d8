"""Checks that a team or a department gets its reserved room back from borrowers in the promised time.

A level waits while its reservation covers a worker that one of its pools lacks, and one node would have a
place for that worker without the borrowers that it may evict. The wait ends when the level gets a worker.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from sublet.api.units import format_time
from sublet.history.audit.borrowing import Workers, may_be_borrowed
from sublet.history.audit.breaches import Rule, Suspicion
from sublet.history.audit.checks.overdue import POD_START_S
from sublet.history.audit.model import AuditModel, granted
from sublet.history.audit.objects import AuditedPool, AuditedWorker
from sublet.history.audit.own_pods import AuditedPod
from sublet.history.audit.quotas import CountedPod, excess
from sublet.history.audit.room import RoomSearch, is_unobstructed, nodes_for

_Place = tuple[AuditedPool, str]
"""A pool, and a node that could take its next worker."""


class PromiseCheck:
    def __init__(self, model: AuditModel) -> None:
        self._model = model
        self._waits: dict[str, tuple[_Place, float, float]] = {}
        """By level: the place that it is owed, since when, and the longest grace of any claimant since."""
        self._pods: dict[str, AuditedPod | None] = {}
        """By level, the own pod for which that place is. The next in line may need other victims."""
        self._judged: object = None
        """The state for which `_waits` was last worked out."""

    def on_growth(self, tenant: str) -> None:
        for level in self._model.quotas.path[tenant]:
            self._waits.pop(level, None)

    def on_time(
        self, time: float, lacking: list[AuditedPool], protected: Collection[str]
    ) -> Iterator[Suspicion]:
        """Check the waits up to `time`. The `protected` claimants have met a disruption budget."""
        model = self._model
        state = model.revision, [(pool, pool.wanted, pool.next_pod) for pool in lacking]
        if state != self._judged:
            self._judged = state
            self._update(lacking)
        for level, ((pool, node), since, grace_s) in self._waits.items():
            graces = 2 if protected else 1
            starts = 1 if pool.has_run else 2
            promised_s = graces * grace_s + pool.grid.kill_after + starts * POD_START_S
            if min(time, model.quotas.until) > since + promised_s + model.patience_s(pool.tenant):
                wait = (
                    f"Pool {pool.name} has waited for the reservation of {level} since {format_time(since)}"
                )
                yield Suspicion(Rule.WAIT, f"{wait}, though only borrowers are in its way on {node}.")
        if time >= model.quotas.until:
            self._waits.clear()

    def _update(self, lacking: list[AuditedPool]) -> None:
        model = self._model
        below: defaultdict[str, list[AuditedPool]] = defaultdict(list)
        for pool in lacking:
            # A pod that is not preemptible runs only inside its own team's reservation.
            is_teams = pool.next_pod is not None and not pool.next_pod.terms.preemptible
            for level in [pool.tenant] if is_teams else model.quotas.path[pool.tenant]:
                below[level].append(pool)
        earlier, self._waits = self._waits, {}
        places = {}
        for level, pools in below.items():
            known = earlier[level][0] if level in earlier else None
            if place := self._owed_place(level, pools, known):
                places[level] = place
        # Another claimant may have been first to ask for the same node, and then its grace comes first.
        longest_s = max((model.quotas.grace_s(each.tenant, each.tenant) for each in lacking), default=0)
        for level, place in places.items():
            known, since, grace_s = earlier.get(level, (None, 0, 0))
            own_s = max(model.quotas.grace_s(each.tenant, each.tenant) for each in below[level])
            is_contested = any(worker.notice for worker in model.on_node[place[1]]) and len(lacking) > 1
            due_s = longest_s if is_contested else own_s
            is_same = known == place and self._pods.get(level) is place[0].next_pod
            self._pods[level] = place[0].next_pod
            self._waits[level] = (
                (place, since, max(grace_s, due_s)) if is_same else (place, model.time, due_s)
            )

    def _owed_place(self, level: str, pools: list[AuditedPool], known: _Place | None) -> _Place | None:
        model = self._model
        held = model.held(level, granted)
        places = {pool: place for pool in pools if (place := self._place_for(level, pool, held, known))}
        if not places or not is_unobstructed(model, pools[0]):
            return None
        # The reservation may be kept for the level's other pools, which events cannot show to have a place.
        for other in model.pools_of(*model.quotas.subtree[level]):
            if other.unseen or other.may_want_more or model.tasks.placed[other.tenant]:
                return None
            if other not in places and (missing := other.wanted - other.granted) > 0:
                held += [(size, missing) for size in model.sizes(other)]
            elif other.pods:
                # Pods that are not preemptible come first in the reservation, wherever they queue.
                first = other.next_pod
                ahead = other.pods.unpreemptible - Counter(
                    [first.requests] if first and not first.terms.preemptible else []
                )
                held += [
                    (model.quotas.size_of(other.key, CountedPod(requests, flavor)), count)
                    for requests, count in ahead.items()
                    for flavor in model.quotas.flavors[other.key]
                ]
        for pool in sorted(places, key=lambda pool: known is None or pool is not known[0]):
            if self._is_covered(level, pool, model.flavor_of_node.get(places[pool][1]), held):
                return places[pool]
        return None

    def _place_for(self, level: str, pool: AuditedPool, held: Workers, known: _Place | None) -> _Place | None:
        model = self._model
        flavors = {f for f in model.quotas.flavors[pool.key] if self._is_covered(level, pool, f, held)}
        if not flavors or pool.is_on_trial:
            return None

        def may_go(worker: AuditedWorker) -> bool:
            is_inside = level in model.quotas.path.get(worker.pool.tenant, ())
            return not is_inside or (level == pool.tenant and worker.pool is not pool)

        for node, flavor in sorted(nodes_for(model, pool), key=lambda each: (pool, each[0]) != known):
            if flavor not in flavors or (level != pool.tenant and self._is_being_cleared(node, pool)):
                continue
            if RoomSearch(model, pool, node).succeeds(may_go):
                return pool, node
        return None

    def _is_being_cleared(self, node: str, pool: AuditedPool) -> bool:
        """Whether workers leave the node for another team's own claim, which comes before a department's."""
        model = self._model
        if not any(worker.was_leaving and not worker.notice for worker in model.on_node[node]):
            return False
        flavor = model.flavor_of_node.get(node)
        return any(
            self._is_covered(other.tenant, other, flavor, model.held(other.tenant, granted))
            for other in model.pools_of(*model.quotas.neighbours[pool.tenant])
            if other is not pool and other.wanted > other.granted
            if (node, flavor) in nodes_for(model, other)
        )

    def _is_covered(self, level: str, pool: AuditedPool, flavor: str | None, held: Workers) -> bool:
        model = self._model
        size = model.size(pool, flavor)
        if may_be_borrowed(size, [*held, (size, 1)], model.covered(level)):
            return False
        if level == pool.tenant:
            return True
        reserved = model.reservations.in_force(level)
        taken = model.with_unlent(pool.tenant, granted, model.quotas.reserved, below=level)
        return not excess(taken + size, {name: amount for name, amount in reserved.items() if size[name]})
