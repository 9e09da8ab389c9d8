"""Looks for proof that a waiting worker would have a place if certain borrowers were gone.

Events do not describe nodes. So a node is taken to be no larger than what its workers take at present, and
to suit only the pools that have run on it, unless the auditor was told more.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from sublet.history.audit.borrowing import is_surely_borrowed, may_be_borrowed
from sublet.history.audit.model import AuditModel, granted, present
from sublet.history.audit.objects import AuditedPool, AuditedWorker
from sublet.history.audit.quotas import CountedPod, excess


def nodes_for(model: AuditModel, pool: AuditedPool) -> Iterator[tuple[str, str | None]]:
    """The nodes on which the pool's workers are known to be able to run, each with its flavor."""
    spec = pool.spec
    selector = pool.grid.node_selector | spec.node_selector
    selected = (name for name, node in model.described.items() if selector.items() <= node.labels.items())
    for name in selected if model.described and not spec.token else sorted(pool.suitable_nodes):
        flavor = model.flavor_of_node.get(name)
        if not spec.flavors or flavor in spec.flavors:
            yield name, flavor


def is_unobstructed(model: AuditModel, pool: AuditedPool) -> bool:
    """Whether events show who has all the room in the pool's grid. Gangs and holds collect it unseen."""
    tenants = model.quotas.neighbours[pool.tenant]
    if model.holds or pool.grid.elastic or not model.is_complete:
        return False
    if any(task.worker is None for each in tenants for task in model.tasks.placed[each]):
        return False
    return all(each.is_sized for each in model.pools_of(*tenants))


def _may_go_alone(worker: AuditedWorker) -> bool:
    """An own pod that is not preemptible, or in a gang, goes only with more than its being borrowed."""
    is_tied = worker.dedicated or (worker.pod is not None and worker.pod.gang is not None)
    return worker.is_preemptible and not (worker.is_departing or is_tied)


class RoomSearch:
    """Takes borrowers away, in thought, until one more worker of the pool fits on the node."""

    def __init__(self, model: AuditModel, pool: AuditedPool, node: str) -> None:
        self._model = model
        self._pool = pool
        self._node = node
        self._size = model.size(pool, model.flavor_of_node.get(node))
        self._gone: dict[AuditedPool, Counter[CountedPod]] = {}
        self.victims: list[AuditedWorker] = []

    def succeeds(self, may_go: Callable[[AuditedWorker], bool]) -> bool:
        model = self._model
        there = model.on_node[self._node]
        free = self._size_of_node(self._node)
        free.subtract(self._load_of(self._node))
        noticed_first = sorted(there, key=lambda worker: worker.notice is None)
        candidates = (worker for worker in noticed_first if _may_go_alone(worker))
        grid_size = None
        while True:
            if all(need <= free[name] for name, need in self._size.items()):
                grid_size = grid_size or self._size_of_grid()
                if self._fits_the_grid(grid_size) and not self._passes_a_limit():
                    return True
            victim = next((each for each in candidates if may_go(each) and self._is_borrowed(each)), None)
            if victim is None:
                return False
            self.victims.append(victim)
            self._gone.setdefault(victim.pool, Counter())[victim.shape] += 1
            free.update(model.size_of(victim))

    def invites_a_claim(self) -> bool:
        """Whether the victims would leave room in a reservation, for which somebody would then be evicted."""
        model = self._model
        quotas = model.quotas
        for victim in self._gone:
            for level in quotas.path[victim.tenant]:
                held = model.held(level, self._staying)
                pools = model.pools_of(*quotas.subtree[level])
                if level in quotas.path[self._pool.tenant]:
                    held = [*held, (self._size, 1)]
                    pools = [p for p in pools if p is not self._pool] if self._has_outsiders(level) else []
                wanting = (p for p in pools if max(p.wanted, p.spec.min_replicas) > self._staying(p).total())
                sizes = (size for pool in wanting for size in model.sizes(pool))
                if not all(may_be_borrowed(size, [*held, (size, 1)], model.covered(level)) for size in sizes):
                    return True
        return False

    def _has_outsiders(self, level: str) -> bool:
        """Whether any worker is borrowed that a claim of this level could take."""
        model = self._model
        quotas = model.quotas
        return any(
            all(
                may_be_borrowed(model.size_of(worker), model.held(each, self._staying), model.covered(each))
                for each in quotas.levels_apart(pool.tenant, level)
            )
            for pool in model.pools_of(*quotas.neighbours[level])
            if level not in quotas.path[pool.tenant]
            for worker in pool.staying.values()
        )

    def _is_borrowed(self, worker: AuditedWorker) -> bool:
        model = self._model
        if worker.pool.key not in model.quotas.size or self._is_reserved_minimum(worker):
            return False
        if self._collides_in_unreserved(worker):
            return False
        return all(
            is_surely_borrowed(model.size_of(worker), model.held(level, self._staying), model.covered(level))
            for level in model.quotas.levels_apart(worker.pool.tenant, self._pool.tenant)
        )

    def _is_reserved_minimum(self, worker: AuditedWorker) -> bool:
        """The part of a pool's minimum that fits in the reservation is never given up."""
        is_minimum = self._staying(worker.pool).total() <= worker.pool.spec.min_replicas
        return is_minimum and self._fits_in_reservation_alone(worker)

    def _collides_in_unreserved(self, worker: AuditedWorker) -> bool:
        """Reservations share a resource that nobody reserves when the grid has too little for them all."""
        model = self._model
        if worker.pool.tenant == self._pool.tenant or not self._fits_in_reservation_alone(worker):
            return False
        tenants = model.quotas.neighbours[self._pool.tenant]
        lacking = model.used(tenants, present) + self._size - self._size_of_grid()
        return any(
            self._size[name]
            and model.size_of(worker)[name]
            and not any(model.quotas.reserved[each].get(name) for each in tenants)
            for name in (lacking if model.described else ())
        )

    def _fits_in_reservation_alone(self, worker: AuditedWorker) -> bool:
        """Whether the team's reservation would cover the worker's pool, but for the team's other pools."""
        size = self._model.size_of(worker)
        held = [(size, self._staying(worker.pool).total())]
        return not is_surely_borrowed(size, held, self._model.covered(worker.pool.tenant))

    def _staying(self, pool: AuditedPool) -> Counter[CountedPod]:
        """A worker under notice on another node is as good as gone, so it makes no other one borrowed."""
        noticed = (each for each in pool.staying.values() if each.notice and each.node != self._node)
        return pool.staying_shapes - Counter(each.shape for each in noticed) - self._gone.get(pool, Counter())

    def _occupying(self, pool: AuditedPool) -> Counter[CountedPod]:
        shapes = present(pool) | granted(pool)
        return shapes - self._gone[pool] if pool in self._gone else shapes

    def _fits_the_grid(self, grid_size: Counter[str]) -> bool:
        taken = self._model.with_unlent(self._pool.tenant, self._occupying, self._model.quotas.reserved)
        return all(taken[name] + need <= grid_size[name] for name, need in self._size.items() if need)

    def _passes_a_limit(self) -> bool:
        model = self._model
        for level in model.quotas.path[self._pool.tenant]:
            ceiling = model.quotas.ceiling(level, model.reservations.in_force(level))
            if ceiling and excess(self._taken_below(level) + self._size, ceiling):
                return True
        return False

    def _taken_below(self, level: str) -> Counter[str]:
        model = self._model
        return model.with_unlent(self._pool.tenant, self._occupying, model.quotas.reserved, below=level)

    def _load_of(self, node: str) -> Counter[str]:
        load: Counter[str] = Counter()
        for worker in self._model.on_node[node]:
            load.update(self._model.size_of(worker))
        return load

    def _size_of_node(self, node: str) -> Counter[str]:
        model = self._model
        if node not in model.described:
            return self._load_of(node)
        flavor = model.flavor_of_node[node]
        return model.quotas.in_flavor(self._pool.tenant, model.described[node].allocatable, flavor)

    def _size_of_grid(self) -> Counter[str]:
        model = self._model
        tenant = self._pool.tenant
        size = Counter[str]() if model.described else model.used(model.quotas.neighbours[tenant], present)
        for node in model.described:
            size.update(self._size_of_node(node))
        for name, amount in model.quotas.capacity[tenant].items():
            size[name] = min(size[name], amount)
        return size
