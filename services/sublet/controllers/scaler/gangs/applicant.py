"""A gang that has no seats yet."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.constraints import ZONE
from sublet.controllers.framework.messages.gangs import Gang
from sublet.controllers.scaler.cache.model import NodeInfo, PoolDemand, PoolInfo, PoolWorkers
from sublet.controllers.scaler.sizes import Size, how_many

FIRST_REST_S, LONGEST_REST_S = 2, 3600
FIRST_TURN_S = 600

Nodes = dict[str, NodeInfo]


@dataclass(eq=False, slots=True)
class Applicant:
    key: str
    gang: Gang
    host: PoolInfo
    """The pool that its workers belong to."""
    pool: PoolInfo = field(init=False)
    """Stands for those workers alone, and has their bookings."""
    line: str = field(init=False)
    """The same for gangs that ask for the same."""
    has_turn: bool = False
    """Once it has, only a reservation or a gang that goes before it can end that."""
    beyond_share: bool = False
    found_no_room: bool = False
    """In the last plan. Those behind it in its line would find none either."""
    rests_until: float = 0
    rest_s: float = FIRST_REST_S
    turn_ends: float | None = None
    turn_s: float = FIRST_TURN_S
    insists_from: float = 0
    made_way: set[tuple[str, str]] = field(default_factory=set)
    """Each pool whose workers move elsewhere for it, with each of its nodes, which that pool keeps off."""

    def __post_init__(self) -> None:
        gang, host = self.gang, self.host
        self.pool = PoolInfo(
            host.key,
            host.spec,
            host.tenant,
            host.size,
            PoolDemand(gang.cause),
            PoolWorkers(host.workers.held),
        )
        self.line = repr((gang.pool, gang.token, gang.any_pool, gang.placement))

    @property
    def order(self) -> tuple[int, float, int, str]:
        return (-self.gang.priority, self.gang.since, self.gang.number, self.key)

    @property
    def workers(self) -> int:
        return 0 if self.gang.placement.bare else self.gang.placement.count

    @property
    def per_host(self) -> int:
        """How many of its workers each of its nodes must hold."""
        return self.workers if self.gang.placement.topology == "SingleHost" else min(1, self.workers)

    @property
    def has_replicas(self) -> bool:
        """Whether its pool's maximum has room for its workers now."""
        most = self.host.spec.max_replicas
        return most is None or self.host.workers.replicas + self.workers <= most

    def rest(self, time: float, at_least_s: float = 0) -> None:
        """It has lost its nodes. What that changes could give them back at once, and so on without end."""
        self.rests_until = time + max(at_least_s, self._next_rest_s())

    def has_insisted(self, time: float) -> None:
        """Likewise, workers that have made way for it may claim that room again."""
        self.insists_from = time + self._next_rest_s()

    def _next_rest_s(self) -> float:
        rest_s, self.rest_s = self.rest_s, min(2 * self.rest_s, LONGEST_REST_S)
        return rest_s

    def overstays(self, time: float) -> bool:
        """Whether its turn has long been in vain, or has kept room empty that other tasks have a right to.

        It then rests as long, and its next turn lasts twice that, so that in the end one is long enough.
        """
        tenant = self.host.tenant
        wanting = [pool for pool in tenant.pools if pool.sizing.needed > pool.workers.replicas]
        unused = any(not tenant.quota.would_borrow(pool.size) for pool in wanting)
        if self.pool.loans and not (self.beyond_share or unused):
            self.turn_ends = None
        elif self.turn_ends is None:
            self.turn_ends = time + self.turn_s
        elif self.turn_ends <= time:
            self.rest(time, self.turn_s)
            self.turn_ends, self.turn_s = None, 2 * self.turn_s
            return True
        return False

    def domains(self, nodes: Nodes, cache: Cache) -> list[Nodes]:
        """The groups of these nodes within which it must stay, and that could hold it if they were empty."""
        topology = self.gang.placement.topology
        if topology == "SingleHost":
            return [{name: node} for name, node in nodes.items()]
        groups = [nodes]
        if topology == "SameZone":
            zones: defaultdict[str, Nodes] = defaultdict(dict)
            for name, node in nodes.items():
                zones[cache.nodes[name].labels.get(ZONE, "")][name] = node
            groups = list(zones.values())
        return [group for group in groups if self._could_hold(node.size for node in group.values())]

    def room_for(self, spare: Size) -> int:
        """How many of its workers one node can take."""
        workers = how_many(self.host.size, spare)
        return min(1, workers) if self.gang.placement.topology == "DifferentHosts" else workers

    def _could_hold(self, sizes: Iterable[Size]) -> bool:
        lacking = self.gang.placement.count
        for size in sizes:
            if (lacking := lacking - (1 if self.gang.placement.exclusive else self.room_for(size))) <= 0:
                return True
        return False
