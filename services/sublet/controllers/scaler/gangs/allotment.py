"""Which nodes the holds and gangs that have had their turn leave for those that follow, in one plan."""

from collections.abc import Iterable, Iterator
from functools import partial

from sublet.controllers.framework.cache import Cache
from sublet.controllers.scaler.cache.model import NodeInfo, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import FOR_CLAIMS
from sublet.controllers.scaler.gangs.applicant import Applicant, Nodes
from sublet.controllers.scaler.gangs.choice import crowded_out, smallest, soonest_free, wait_for
from sublet.controllers.scaler.gangs.muster import bookings_of


class Allotment:
    def __init__(self, state: GridState, cache: Cache, granted: Iterable[NodeInfo], time: float) -> None:
        self._state, self._cache = state, cache
        self._wait = partial(wait_for, cache=cache, time=time)
        self._held = dict.fromkeys(granted)
        self._spoken_for = {w.node for w in state.dedicated.values() if not (w.ready or w.departure)}
        """By a task that goes first, or by a gang that is starting there."""
        self.holds: dict[Applicant, list[NodeInfo]] = {}
        self.gangs: dict[Applicant, Nodes] = {}
        """Each with the candidates that no hold has."""

    def give_to_gang(self, gang: Applicant, candidates: Nodes) -> bool:
        """If holds leave it too few, no later one gets any of them."""
        seen = self._cache.nodes
        unlocked = {
            name: node
            for name, node in candidates.items()
            if not (node.held or node in self._held or (name in seen and seen[name].lock))
        }
        if not gang.domains(unlocked, self._cache):
            self.speak_for(candidates.values())
            return False
        self.speak_for(booking.node for booking in bookings_of(gang))
        self.gangs[gang], gang.pool.nodes.suitable = unlocked, candidates
        return True

    def give_to_hold(self, hold: Applicant, nodes: list[NodeInfo]) -> None:
        self.holds[hold] = nodes
        self._held.update(dict.fromkeys(nodes))

    def speak_for(self, nodes: Iterable[NodeInfo]) -> None:
        self._spoken_for.update(nodes)

    def choices(
        self, hold: Applicant, candidates: Nodes, kept: list[NodeInfo] | None, shunned: set[str]
    ) -> Iterator[list[NodeInfo]]:
        """What it has locked, unless other nodes are free by now. Then the soonest free, or the smallest.

        Each leaves out the nodes that have been added to `shunned` since the one before.
        """
        hosts, wait = hold.gang.placement.hosts or 1, self._wait

        def available() -> Nodes:
            return {
                name: n for name, n in candidates.items() if name not in shunned and self._is_available(n)
            }

        if kept and all(map(self._is_available, kept)):
            if any(any(wait(node)[1:]) for node in kept):
                free = {
                    name: node for name, node in available().items() if _is_idle(node) and not any(wait(node))
                }
                yield from filter(None, [soonest_free(hold.domains(free, self._cache), hosts, wait)])
            yield kept
        for choose in (soonest_free, soonest_free, smallest):
            yield from filter(None, [choose(hold.domains(available(), self._cache), hosts, wait)])

    def needed_by_reservations(self, holder: TenantInfo, nodes: list[NodeInfo]) -> set[str]:
        """If other tenants' reserved workers could not do without these nodes, all that they can run on."""
        return {
            name
            for pool in crowded_out(self._state, holder, nodes, self._held)
            for name in pool.nodes.suitable
        }

    def needed_by_gangs(self, nodes: list[NodeInfo]) -> set[str]:
        """Likewise for the gangs that go first."""
        lost, needed = {*nodes, *self._held}, set[str]()
        for gang, candidates in self.gangs.items():
            if not gang.domains({name: n for name, n in candidates.items() if n not in lost}, self._cache):
                needed.update(candidates)
        return needed

    def would_crowd_out(self, hold: Applicant, candidates: Nodes) -> bool:
        """Whether reservations would be in its way even if all its candidates were available."""
        domains, hosts = hold.domains(candidates, self._cache), hold.gang.placement.hosts or 1
        return bool(
            crowded_out(self._state, hold.host.tenant, smallest(domains, hosts, self._wait) or [], ())
        )

    def _is_available(self, node: NodeInfo) -> bool:
        if node in self._held or node in self._spoken_for:
            return False
        if node.bookings and any(bookings[0].due < FOR_CLAIMS for bookings in node.bookings.values()):
            return False
        return not (node.departures and any(worker.stage.is_noticed for worker in node.workers.values()))


def _is_idle(node: NodeInfo) -> bool:
    return not any(worker.busy for worker in node.workers.values())
