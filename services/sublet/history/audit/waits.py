"""Nobody waits for ever. Events do not describe nodes, so a wait counts only while room is proven."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from sublet.api.events import Notice, ReplicaChange
from sublet.api.units import format_time
from sublet.history.audit.crews import Crew, Worker
from sublet.history.audit.findings import Charge, Rule
from sublet.history.audit.health import UNTRIED_AFTER_S
from sublet.history.audit.overdue import POD_START_S
from sublet.history.audit.picture import Picture, granted, present, staying
from sublet.history.audit.room import with_unlent
from sublet.history.audit.terms import excess

UNSCHEDULABLE_S = 300
"""For this long a pool avoids a node that would not take its worker."""


class Waits:
    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self._since: dict[tuple[Rule, Crew], float] = {}
        self._refused_at: dict[str, float] = {}
        """By claimant, when a disruption budget first refused during its present wait."""
        self._protected: set[str] = set()
        """The claimants whose present wait has a notice with a budget's second grace."""
        self._load: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._proven: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By node, the most that its workers have taken."""

    def weigh(self, worker: Worker, node: str, sign: int) -> None:
        """A worker has come to a node, or left it."""
        load, proven = self._load[node], self._proven[node]
        for name, need in self._picture.terms.size_of(worker.pool.key, worker.requests).items():
            load[name] += sign * need
            proven[name] = max(proven[name], load[name])

    def forget(self, node: str) -> None:
        """The node is lost, and what it has held proves no room."""
        self._proven.pop(node, None)

    def on_notice(self, worker: Worker, event: Notice) -> Iterator[Charge]:
        """A disruption budget may add one grace, and no more."""
        picture, claimant = self._picture, event.claimant or ""
        if event.protected:
            self._protected.add(claimant)
        if event.reason == "DisruptionBudget" and worker.notice and worker.notice.reason == "Reclaim":
            first_at = self._refused_at.setdefault(claimant, picture.time)
            if worker.noticed_at >= first_at + picture.leeway.skew_s + picture.leeway.outage_s:
                yield Charge(Rule.WAIT, f"Disruption budgets keep {claimant} out for a third grace.")

    def on_resize(self, crew: Crew, event: ReplicaChange) -> Iterator[Charge]:
        if event.replicas > event.previous:
            self._refused_at.pop(event.tenant, None)
            for each in self._picture.crews_of(event.tenant):
                self._since.pop((Rule.WAIT, each), None)
        elif event.replicas == 0 and event.reason == "Idle" and crew.open and not crew.by_depth:
            task = next(iter(crew.open.values()))
            if task.opened_at <= self._picture.time - self._picture.lag_s(event.tenant):
                message = (
                    f"Pool {event.pool} gives up its last worker as idle while task {task.name} is open."
                )
                yield Charge(Rule.FORGOTTEN, message, lambda: task.name not in crew.open)

    def until(self, time: float) -> Iterator[Charge]:
        """Nothing has changed between the picture's time and this."""
        picture, terms = self._picture, self._picture.terms
        lacking = [crew for pool in terms.policy.pools if self._lacks(crew := picture.crews[pool.key])]
        waits = [(Rule.WAIT, crew) for crew in lacking if self._is_kept_out(crew)]
        if len(lacking) == 1 and self._sits_beside_room(lacking[0]):
            waits.append((Rule.FORGOTTEN, lacking[0]))
        waiting = {crew.pool.spec.tenant for crew in lacking}
        self._protected &= waiting
        self._refused_at = {tenant: at for tenant, at in self._refused_at.items() if tenant in waiting}
        if picture.node_lost_at == picture.time:
            self._since.clear()
        self._since = {wait: self._since.get(wait, picture.time) for wait in waits}
        for (rule, crew), since in self._since.items():
            tenant = crew.pool.spec.tenant
            graces = 2 if tenant in self._protected else 1
            promised_s = graces * terms.grace_s(tenant, tenant) + terms.policy.grid_of[tenant].spec.kill_after
            allowed_s = promised_s if rule is Rule.WAIT else max(promised_s, UNSCHEDULABLE_S)
            if min(time, terms.until) > since + allowed_s + picture.patience_s(tenant):
                # That its own pods are the cause shows only once the tenant is overdue.
                excuse = partial(self._waits_for_its_own_pods, crew)
                yield Charge(rule, _complaint(rule, crew, since), excuse, time - picture.time + POD_START_S)
        if time >= terms.until:
            self._since.clear()

    def _lacks(self, crew: Crew) -> bool:
        spec, workers = crew.pool.spec, crew.granted
        return (
            len(crew.open) > workers * spec.worker.concurrency
            and (spec.max_replicas is None or workers < spec.max_replicas)
            and (crew.replicas is not None or self._picture.is_whole)
            and not (crew.by_depth or self._picture.terms.is_paused(crew.pool))
            and not (crew.health.has_failed_pod or self._waits_for_its_own_pods(crew))
        )

    def _waits_for_its_own_pods(self, crew: Crew) -> bool:
        """Whether its tenant is told that its pods are refused, or of a failure that events bear out."""
        picture, said = self._picture, self._picture.reservations.said.get(crew.pool.spec.tenant)
        if said is None or said.overdue_pool != crew.pool.name:
            return False
        since_s = picture.time - crew.unfit_pod_went_at
        if said.reason == "PodFailed":
            return since_s <= UNTRIED_AFTER_S or not all(each.ready for each in crew.staying.values())
        return said.reason == "PodRefused" or (said.reason == "NodeAvoided" and since_s <= UNSCHEDULABLE_S)

    def _is_plain(self, tenant: str) -> bool:
        """Whether the grid's room is dealt by sizes that are known, and by nothing else."""
        picture, terms = self._picture, self._picture.terms
        return (
            not (picture.holds or terms.policy.grid_of[tenant].spec.elastic)
            and not any(picture.tasks.placed[each] for each in terms.neighbours[tenant])
            and all(picture.crews[pool.key].is_sized for pool in terms.grid_pools(tenant))
        )

    def _is_kept_out(self, crew: Crew) -> bool:
        """Whether its reservation has room for a worker, which borrowers hold where it could run."""
        picture, terms, tenant = self._picture, self._picture.terms, crew.pool.spec.tenant
        size, reserved = picture.size(crew), picture.reservations.in_force(tenant)
        if not reserved or excess(picture.used([tenant], granted) + size, reserved):
            return False
        # Its first pod is a trial, and the others wait until that is Ready.
        if crew.granted and not crew.health.has_run:
            return False
        pools = terms.grid_pools(tenant)
        if len(terms.policy.pools_of[tenant]) > 1 or not self._is_plain(tenant):
            return False
        if any(pool.spec.node_selector or pool.spec.token for pool in pools):
            return False
        nodes = {node for pool in pools for node in picture.crews[pool.key].nodes}
        all_reserved = all(
            size.keys() - {"pods"} <= terms.reserved[each].keys() for each in terms.neighbours[tenant]
        )
        sizes = [terms.size_of(p.key, each) for p in pools for each in picture.crews[p.key].present or [()]]
        if not (all(each == size for each in sizes) or (len(nodes) == 1 and all_reserved)):
            return False
        # With less in use, the capacity might have fallen, and the reservations with it.
        used, booked = picture.used(terms.neighbours[tenant], staying), picture.reservations.booked(tenant)
        return all(used[name] >= booked[name] for name in reserved) and not any(
            _is_held_up(picture.crews[pool.key]) for pool in pools
        )

    def _sits_beside_room(self, crew: Crew) -> bool:
        picture, terms, spec = self._picture, self._picture.terms, crew.pool.spec
        if crew.granted or crew.present or not self._is_plain(spec.tenant):
            return False
        size, crews = picture.size(crew), [picture.crews[p.key] for p in terms.grid_pools(spec.tenant)]
        if any(each.unseen or each.by_depth or each.pool.spec.min_replicas > each.granted for each in crews):
            return False
        anywhere = not (spec.node_selector or any(each.pool.spec.token for each in crews))
        nodes = crew.nodes or ({node for each in crews for node in each.nodes} if anywhere else set())
        taken = with_unlent(picture, spec.tenant, present, terms.reserved.__getitem__)
        ceiling = terms.ceiling(spec.tenant, picture.reservations.in_force(spec.tenant))
        return (
            picture.is_whole
            and not excess(taken + size, terms.capacity[spec.tenant])
            and not excess(picture.used([spec.tenant], present) + size, ceiling)
            and any(self._load[node] + size <= self._proven[node] for node in nodes)
        )


def _is_held_up(crew: Crew) -> bool:
    """Whether Kubernetes may be to blame: a pod has yet to end."""
    return crew.present.total() > len(crew.staying)


def _complaint(rule: Rule, crew: Crew, since: float) -> str:
    pool, when = crew.pool.name, format_time(since)
    if rule is Rule.WAIT:
        return f"Pool {pool} has waited for its reserved room since {when}, beyond its grace and killAfter."
    return f"Task {next(iter(crew.open))} is open, and pool {pool} has had room but no worker since {when}."
