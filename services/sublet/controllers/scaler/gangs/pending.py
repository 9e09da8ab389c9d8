"""The gangs that have no seats yet: what each needs, its backoff, and the queue in which they wait."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from sublet.api.events import Placement
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.constraints import ZONE
from sublet.controllers.framework.keys import pool_of
from sublet.controllers.framework.messages.gangs import Gang
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import (
    Booking,
    NodeInfo,
    PoolDemand,
    PoolInfo,
    PoolWorkers,
    Scope,
    TenantInfo,
    WorkerInfo,
)
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import AFTER_CLAIMS, EVER
from sublet.controllers.scaler.gangs.allocations import AllocationStore
from sublet.controllers.scaler.sizes import Size, fits, how_many, plus, times

FIRST_BACKOFF_S = 2
MAX_BACKOFF_S = 3600
FIRST_TIMEOUT_S = 600

ANY_FLAVOR, NO_FLAVOR = "*", ""

Nodes = dict[str, NodeInfo]
_by_order = attrgetter("order")


class LackOfNodes(NamedTuple):
    """The finding that too few nodes suit a gang. Searching again is costly, so it stands for a while."""

    reason: str
    versions: tuple[int, int]
    """The `FeasibilityCache.versions` at the time."""
    until: float


@dataclass(eq=False, slots=True)
class PendingGang:
    key: str
    spec: Gang
    pool: PoolInfo
    """For a Pool with several parts, the part of the flavor that the gang takes."""
    cache: Cache
    flavor: str = ANY_FLAVOR
    variants: list["PendingGang"] = field(default_factory=list)
    """If it has a choice, the same gang in each flavor, in the Pool's order. These are never in the queue."""
    parts: list["PendingGang"] = field(default_factory=list, repr=False)
    """A gang of own pods has a part for each of its pod sets. The first stands for all in the queue."""
    given_up: Counter[str] = field(default_factory=Counter)
    """By flavor, how often the gang has waited there in vain."""
    stand_in: PoolInfo = field(init=False)
    """A pool of this gang's workers alone. It owns their bookings, so the pools' scheduling code applies."""
    signature: str = field(init=False)
    """Equal for gangs that ask for the same. Once one of them cannot be placed, the others are skipped."""
    admitted: bool = False
    """An admitted gang is displaced only by a reservation, or by a gang that is ahead in the queue."""
    beyond_share: bool = False
    unschedulable: bool = False
    """Whether the last plan could book no capacity for it."""
    lack: LackOfNodes | None = None
    backoff_until: float = 0
    backoff_s: float = FIRST_BACKOFF_S
    min_backoff_until: float = 0
    """Until then the backoff stands even if its cause is gone."""
    min_backoff_s: float = FIRST_BACKOFF_S
    stuck_on: tuple[int, int] | None = None
    """If it backs off because it could book nothing, the `FeasibilityCache.versions` at the time."""
    timeout_at: float | None = None
    timeout_s: float = FIRST_TIMEOUT_S
    may_relocate_at: float = 0
    """When it may again ask workers that are within their share to move to other nodes."""
    vacated: set[tuple[str, str]] = field(default_factory=set)
    """Pairs of a pool whose workers move away for this gang, and a booked node that the pool must avoid."""

    def __post_init__(self) -> None:
        pool = self.pool
        demand, workers = PoolDemand(self.spec.cause), PoolWorkers(pool.workers.held)
        self.stand_in = PoolInfo(pool.key, pool.spec, pool.tenant, pool.size, demand, workers)
        self.stand_in.flavor = pool.flavor
        self.stand_in.for_gang = self.spec.members[0].gang if self.spec.members else None
        self.signature = repr((self.spec.pool, self.spec.token, self.spec.any_pool, self.spec.placement))
        self.parts = [self]

    def take(self, variant: "PendingGang", state: GridState) -> None:
        """Change to the variant's flavor, and release what is booked in the old one."""
        self.release_bookings(state)
        self.pool = variant.pool
        self.flavor = variant.flavor
        self.stand_in = variant.stand_in
        self.unschedulable = False

    @property
    def shape(self) -> tuple[str, str]:
        """Equal for gangs that ask for the same in the same flavor."""
        return self.signature, self.flavor

    @property
    def order(self) -> tuple[int, float, int, str]:
        return (-self.spec.priority, self.spec.since, self.spec.number, self.key)

    @property
    def workers(self) -> int:
        return 0 if self.spec.placement.bare else self.spec.placement.count

    @property
    def workers_per_node(self) -> int:
        """How many of its workers each of its nodes must hold at least."""
        return self.workers if self.spec.placement.topology == "SingleHost" else min(1, self.workers)

    @property
    def fits_max_replicas(self) -> bool:
        limit = self.pool.spec.max_replicas
        return limit is None or sum(p.workers.replicas for p in self.pool_parts) + self.all_workers <= limit

    @property
    def pool_parts(self) -> list[PoolInfo]:
        """All that counts against the `maxReplicas` of its Pool."""
        return [pool for pool in self.pool.tenant.pools if pool_of(pool.key) == pool_of(self.pool.key)]

    @property
    def all_workers(self) -> int:
        return sum(part.workers for part in self.parts)

    @property
    def whole(self) -> Size:
        return reduce(plus, [times(part.pool.size, part.workers) for part in self.parts])

    @property
    def bookings(self) -> list[Booking]:
        return [*self.stand_in.claims, *self.stand_in.loans]

    def release_bookings(self, state: GridState) -> None:
        for booking in self.bookings:
            state.unbook(booking)

    def back_off(self, time: float, at_least_s: float = 0) -> None:
        """Back off exponentially after the gang loses its nodes, to avoid livelock."""
        self.backoff_until = time + max(at_least_s, self.next_backoff_s())
        self.min_backoff_until = time + self.min_backoff_s
        self.stuck_on = None

    def end_backoff(self) -> None:
        """End the backoff early. Each time that proves wrong, the next early end takes twice as long."""
        self.backoff_until = 0
        self.min_backoff_s *= 2

    def fits_unwanted(self, nodes: Nodes, state: GridState) -> bool:
        """Whether the gang fits in what is free, or is held only by idle workers that no task needs."""
        unneeded = {
            worker
            for pool in state.pools
            for worker in islice(pool.workers.idle.values(), _unneeded_workers(pool))
            if worker.stage.is_running
        }

        def room(scope: Scope, workers: Iterable[WorkerInfo]) -> Size:
            spare = state.spare(scope, self.pool.tenant, AFTER_CLAIMS, EVER)
            return reduce(plus, [worker.size for worker in workers if worker in unneeded], spare)

        def seats_on(node: NodeInfo) -> int:
            spare = room(node, node.workers.values())
            return fits(node.size, spare) if placement.exclusive else self.workers_in(spare)

        placement = self.spec.placement
        if not fits(self.whole, room(state.capacity, unneeded)):
            return False
        needed = placement.hosts or 1 if placement.exclusive else placement.count
        return any(sum(map(seats_on, domain.values())) >= needed for domain in self.domains(nodes))

    def next_backoff_s(self) -> float:
        current_s = self.backoff_s
        self.backoff_s = min(2 * current_s, MAX_BACKOFF_S)
        return current_s

    def check_timeout(self, time: float, versions: tuple[int, int]) -> bool:
        """Time out a gang that makes no progress, or keeps capacity empty to which other tasks are entitled.

        The gang then backs off for as long as it waited. Its next timeout is twice as long, so that one is
        eventually long enough. One that could book nothing has kept nothing empty, so its backoff does not
        grow. Return whether it has just timed out.
        """
        wanting = [pool for pool in self.pool.tenant.pools if pool.sizing.needed > pool.workers.replicas]
        blocks_reserved = any(not pool.tenant.quota.would_borrow(pool.size) for pool in wanting)
        if self.stand_in.loans and not (self.beyond_share or blocks_reserved):
            self.timeout_at = None
        elif self.timeout_at is None:
            self.timeout_at = time + self.timeout_s
        elif self.timeout_at <= time:
            self.back_off(time, self.timeout_s)
            if self.unschedulable:
                self.backoff_until = time + FIRST_TIMEOUT_S
                self.stuck_on = versions
            self.timeout_at = None
            self.timeout_s *= 2
            self.given_up[self.flavor] += 1
            return True
        return False

    def domains(self, nodes: Nodes) -> list[Nodes]:
        """Split the nodes into the gang's topology domains, and keep those that could hold it when empty."""
        if self.spec.placement.topology == "SingleHost":
            return [{name: node} for name, node in nodes.items()]
        if self.spec.placement.topology != "SameZone":
            return [nodes] if self._could_hold(nodes) else []
        zones: defaultdict[str, Nodes] = defaultdict(dict)
        for name, node in nodes.items():
            zones[self.cache.nodes[name].labels.get(ZONE, "")][name] = node
        return list(filter(self._could_hold, zones.values()))

    def workers_in(self, spare: Size) -> int:
        """How many of its workers a node with these spare resources can take."""
        workers = how_many(self.pool.size, spare)
        return min(1, workers) if self.spec.placement.topology == "DifferentHosts" else workers

    def _could_hold(self, nodes: Nodes) -> bool:
        lacking = self.spec.placement.count
        for node in nodes.values():
            lacking -= 1 if self.spec.placement.exclusive else self.workers_in(node.size)
            if lacking <= 0:
                return True
        return False


def _unneeded_workers(pool: PoolInfo) -> int:
    return max(0, pool.workers.replicas - pool.sizing.needed)


class GangQueue:
    def __init__(
        self, grid: GridCache, cache: Cache, store: AllocationStore, own: Mapping[str, Gang]
    ) -> None:
        self._grid = grid
        self._own = own
        self._cache = cache
        self._store = store
        self.pending: dict[str, PendingGang] = {}
        self._starting: dict[str, PendingGang] = {}
        """Gangs that have seats but do not run yet. One that loses its seats keeps its growing backoff."""
        self.by_tenant: dict[TenantInfo, list[PendingGang]] = {}
        """Each tenant's pending gangs, in order."""
        self.sync([*cache.gangs, *own])
        stored = {*store.by_gang, *store.claims, *store.flavors}
        self._admitted = [
            p for g in self.pending.values() if any(p.key in stored for p in g.parts) for p in g.parts
        ]
        for gang in self._admitted:
            gang.admitted = True
            for name, due in store.claims.get(gang.key, ()):
                grid.state.book(Booking(gang.stand_in, grid.nodes.node(name), due))

    def __contains__(self, gang: PendingGang) -> bool:
        return self.pending.get(gang.parts[0].key) is gang.parts[0]

    def sync(self, keys: Iterable[str]) -> None:
        """Update the gangs with these keys, after a change to them or to their allocations."""
        for key in keys:
            known = self._pop(key) or self._starting.pop(key, None)
            spec = self._cache.gangs.get(key) or self._own.get(key)
            if spec and not spec.running and (pool := self._grid.pools.get(spec.pool)):
                allocation = self._store.by_gang.get(key)
                seated = allocation is not None and allocation.seated and allocation.is_for(spec)
                is_same = known and (
                    known.spec.members == spec.members if spec.members else known.spec == spec
                )
                gang = known if known and is_same else self._new_gang(key, spec, pool)
                (self._starting if seated else self.pending)[key] = gang
                if not seated:
                    insort(self.by_tenant.setdefault(pool.tenant, []), gang, key=_by_order)

    def _new_gang(self, key: str, spec: Gang, pool: PoolInfo) -> PendingGang:
        if not spec.members:
            return self._new_part(key, spec, pool)
        parts: list[PendingGang] = []
        for pod_set, members in groupby(spec.members, attrgetter("pod_set")):
            part = replace(spec, pool=pod_set, placement=Placement(count=len(list(members))))
            parts.append(
                self._new_part(f"{key}+{pod_set}" if parts else key, part, self._grid.pools[pod_set])
            )
        signature = "".join(part.signature for part in parts)
        for index, first in enumerate(parts):
            first.parts = parts
            for each in (first, *first.variants):
                each.signature = f"{index}{signature}"
        return parts[0]

    def _new_part(self, key: str, spec: Gang, pool: PoolInfo) -> PendingGang:
        variants = [PendingGang(key, spec, p, self._cache, flavor) for p, flavor in self._flavors(spec, pool)]
        gang = next((each for each in variants if each.flavor == self._store.flavors.get(key)), variants[0])
        return gang if len(variants) == 1 else replace(gang, variants=variants, given_up=Counter())

    def _flavors(self, spec: Gang, pool: PoolInfo) -> list[tuple[PoolInfo, str]]:
        """The flavors that the gang could take, best first, each with the part of the Pool that has it."""
        placement, names = spec.placement, self._grid.flavors.names
        if pool.has_one_flavor and not placement.bare:
            return [(part, part.flavor or NO_FLAVOR) for part in pool.whole.parts]
        if not names or self._grid.elastic:
            return [(pool, ANY_FLAVOR)]
        listed = [] if spec.any_pool else [*pool.spec.flavors]
        requests = self._cache.requests_of(pool.key)
        needs_devices = not placement.bare and any("/" in name and n for name, n in requests.items())
        if needs_devices:
            return [(pool, flavor) for flavor in listed or [*names, NO_FLAVOR]]
        # Its workers are the same on any node, so it may mix flavors if no one flavor will do.
        preferred = listed or ([NO_FLAVOR, *names] if placement.exclusive else [])
        return [(pool, flavor) for flavor in [*preferred, ANY_FLAVOR]]

    def _pop(self, key: str) -> PendingGang | None:
        if (gang := self.pending.pop(key, None)) is not None:
            queue = self.by_tenant[gang.pool.tenant]
            del queue[bisect_left(queue, gang.order, key=_by_order)]
            if not queue:
                del self.by_tenant[gang.pool.tenant]
        return gang

    @property
    def admitted(self) -> list[PendingGang]:
        return [gang for gang in self._admitted if self.pending.get(gang.key) is gang]

    def set_admitted(self, gangs: Iterable[PendingGang], time: float) -> list[float]:
        """All other gangs release what they have. Return when those of them that lose nodes may retry."""
        admitted = dict.fromkeys(gangs)
        retry_at = []
        for gang in [each for each in self._admitted if each not in admitted]:
            gang.admitted = False
            self._store.flavors.pop(gang.key, None)
            gang.release_bookings(self._grid.state)
            if (allocation := self._store.by_gang.get(gang.key)) and not allocation.seated:
                self._store.drop(gang.key, time)
                gang.back_off(time)
                retry_at.append(min(gang.backoff_until, gang.min_backoff_until))
        self.save_bookings()
        self._admitted = list(admitted)
        for gang in admitted:
            gang.admitted = True
            if gang.variants and self._store.flavors.get(gang.key) != gang.flavor:
                self._store.flavors[gang.key] = gang.flavor
        return retry_at

    def save_bookings(self) -> None:
        """Store the claims, and keep the pools that have moved away off the nodes that are still booked."""
        for gang in self._admitted:
            if gang.vacated:
                booked = {booking.node.name for booking in gang.bookings}
                gang.vacated = {(pool, node) for pool, node in gang.vacated if node in booked}
            claims = [(booking.node.name, booking.due) for booking in gang.stand_in.claims]
            if not claims:
                self._store.claims.pop(gang.key, None)
            elif claims != self._store.claims.get(gang.key):
                self._store.claims[gang.key] = claims
        self._close_vacated()

    def reopen_for(self, claimants: Collection[PoolInfo]) -> bool:
        """Let these pools back onto the nodes that they left for borrowing gangs. Return whether any had.

        A tenant's own pools stay off, since its gang goes before them and would only move them again.
        """
        has_changed = False
        for gang in (each for each in self._admitted if each.vacated and not each.stand_in.claims):
            keys = {pool.key for pool in claimants if pool.tenant is not gang.pool.tenant}
            kept = {(pool, node) for pool, node in gang.vacated if pool not in keys}
            has_changed |= kept != gang.vacated
            gang.vacated = kept
        if has_changed:
            self._close_vacated()
        return has_changed

    def _close_vacated(self) -> None:
        self._grid.nodes.close({pair for gang in self._admitted for pair in gang.vacated})
