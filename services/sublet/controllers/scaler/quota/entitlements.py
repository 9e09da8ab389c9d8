"""Divides a grid's capacity among pools: the teams' reservations, the departments', and then fair shares.

The result depends only on quotas, demand and recent borrowing, and on the workers that run only in that they
keep their flavors and win a tie for a scarce unreserved resource.
A plan then moves workers towards it.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from operator import is_not
from typing import NamedTuple

from sublet.controllers.scaler.quota.borrowers import Borrower, TeamBorrower
from sublet.controllers.scaler.quota.demand import Entitlement, TenantDemand
from sublet.controllers.scaler.quota.fair_share import water_fill
from sublet.controllers.scaler.quota.pool_allocator import PoolRequest
from sublet.controllers.scaler.quota.reserved import Guaranteed, contender, for_department, for_team
from sublet.controllers.scaler.quota.usage import Reserved
from sublet.controllers.scaler.sizes import Size, at_least_zero, exceeds, fits, minus, plus, times, total


class GangFit(NamedTuple):
    is_fair: bool
    """Whether the gang lies inside its tenant's fair share."""
    must_wait: bool
    """Whether other tenants' gangs borrow capacity that the gang needs."""


class _Tree(NamedTuple):
    """The tenants of a grid, by their indexes."""

    teams: list[int]
    departments: dict[int, list[int]]
    """The children of each department. A department comes after those below it."""
    roots: list[int]
    root_of: list[int]
    depths: list[int]
    booked: Size
    """1 for each resource that anybody reserves."""


class Divider:
    """Divides a grid time after time, and reserves again only on the paths from new demands to the top."""

    def __init__(self) -> None:
        self._capacity: Size = ()
        self._tenants: Sequence[TenantDemand] = ()
        self._tree = _tree_of(())
        self._guaranteed: dict[int, Guaranteed] = {}
        """What each tenant would have if no resource were short."""

    def divide(self, capacity: Size, tenants: Sequence[TenantDemand]) -> list[Entitlement]:
        guaranteed, spare = self.reserve(capacity, tenants)
        roots = self._tree.roots
        borrowers = {i: borrower for i in roots if (borrower := guaranteed[i].borrower)}
        excess = total([guaranteed[i].excess for i in roots], len(capacity))
        before = [team for borrower in borrowers.values() for team in borrower.teams]
        water_fill(borrowers, at_least_zero(minus(spare, excess)))
        after = [team for borrower in borrowers.values() for team in borrower.teams]
        result = [guaranteed[i].entitlement for i in range(len(tenants))]
        for covered, dealt in zip(before, after, strict=True):
            result[dealt.tenant] = _with_shares(guaranteed[dealt.tenant], covered, dealt)
        return result

    def reserve(self, capacity: Size, tenants: Sequence[TenantDemand]) -> tuple[dict[int, Guaranteed], Size]:
        """Give each tenant what it wants of its reservation. Also return what is left to lend."""
        changed = self._take_in(capacity, tenants)
        tree, known, axes = self._tree, self._guaranteed, len(capacity)
        for i in sorted(changed, key=tree.depths.__getitem__, reverse=True):
            if i in tree.departments:
                below = tuple([known[child] for child in tree.departments[i]])
                known[i] = for_department(i, tenants[i], below, capacity, tree.booked, capacity)
            else:
                known[i] = for_team(i, tenants[i], capacity, tree.booked, capacity)
        guaranteed = known.copy()
        spare = minus(capacity, total([guaranteed[i].held_back for i in tree.roots], axes))
        if min(spare) < 0:
            _share_shortage(capacity, tenants, tree, guaranteed, at_least_zero(times(spare, -1)))
            spare = minus(capacity, total([guaranteed[i].held_back for i in tree.roots], axes))
        return guaranteed, spare

    def _take_in(self, capacity: Size, tenants: Sequence[TenantDemand]) -> Collection[int]:
        """Return the tenants that may be guaranteed something else than last time."""
        earlier, is_same_grid = (
            self._tenants,
            (capacity, len(tenants)) == (self._capacity, len(self._tenants)),
        )
        self._capacity, self._tenants = capacity, tuple(tenants)
        changed = list(compress(range(len(tenants)), map(is_not, tenants, earlier)))
        if not is_same_grid or any(_place(tenants[i]) != _place(earlier[i]) for i in changed):
            self._tree, self._guaranteed = _tree_of(tenants), {}
            return range(len(tenants))
        paths = set[int]()
        while changed:
            paths.update(changed)
            changed = [parent for i in changed if (parent := tenants[i].parent) is not None]
        return paths


@lru_cache(maxsize=8192)
def _with_shares(team: Guaranteed, covered: TeamBorrower, dealt: TeamBorrower) -> Entitlement:
    shares = tuple(dealt.allocator.counts)
    return team.entitlement._replace(shares=shares, covered=tuple(covered.allocator.counts))


def fit_gang(
    capacity: Size, tenants: Sequence[TenantDemand], index: int, size: Size, count: int
) -> GangFit | None:
    """Judge `count` more workers of team `index`. Return `None` if they need what others reserve."""
    own, tree, demands, divider = tenants[index], _tree_of(tenants), list(tenants), Divider()
    demands[index] = own._replace(requests=(), committed=plus(own.committed, times(size, count)))
    guaranteed, unreserved = divider.reserve(capacity, demands)
    must_wait = exceeds(total([guaranteed[i].excess for i in tree.roots], len(capacity)), unreserved, size)
    # What the others' gangs borrow is left out of the division: they have their turn before or after.
    for i in tree.teams:
        if i != index and any(guaranteed[tree.root_of[i]].excess):
            demands[i] = demands[i]._replace(committed=minus(demands[i].committed, guaranteed[i].excess))
    if tree.root_of[index] != index:
        guaranteed, unreserved = divider.reserve(capacity, demands)
    if not fits(guaranteed[tree.root_of[index]].excess, unreserved):
        return None
    demands[index] = own._replace(requests=(PoolRequest(size, 0, 0, count),))
    return GangFit(divider.divide(capacity, demands)[index].shares[0] == count, must_wait)


def _share_shortage(
    capacity: Size,
    tenants: Sequence[TenantDemand],
    tree: _Tree,
    guaranteed: dict[int, Guaranteed],
    short: Size,
) -> None:
    """Reserved workers also need resources that their reservations do not name, and there is too little.

    A pool goes last if it needs a short resource that only others reserve, so it cannot take that from them.
    """
    axes = len(capacity)
    named = {
        i: tuple(
            [
                n * (own is not None)
                for n, own in zip(guaranteed[i].dealt, tenants[i].quota.reserved, strict=True)
            ]
        )
        for i in tree.departments
    }
    rivals = [i for i in tree.teams if any(map(min, guaranteed[i].used, short))]
    free = minus(capacity, total([guaranteed[i].used for i in set(tree.teams).difference(rivals)], axes))
    contested = tuple(map(min, short, tree.booked))
    stages = {i: _in_two_stages(tenants[i], contested) for i in rivals}
    first = {i: demand for i, (demand, _) in stages.items() if demand}
    early = {i: for_team(i, demand, capacity, tree.booked, capacity) for i, demand in first.items()}
    free = _deal_to_teams(capacity, first, first, tree, early, free)
    set_aside = tuple(map(min, total(named.values(), axes), at_least_zero(free)))
    last = {i: demand for i, (_, demand) in stages.items() if demand}
    for i, dealt in early.items():
        if i in last:
            last[i] = last[i]._replace(committed=dealt.used)
            free = plus(free, dealt.used)
        else:
            guaranteed[i] = dealt
    _deal_to_teams(capacity, {i: tenants[i] for i in last}, last, tree, guaranteed, minus(free, set_aside))

    free = minus(capacity, total([guaranteed[i].held_back for i in tree.teams], axes))
    promised = total(named.values(), axes)
    for i in sorted(tree.departments, key=lambda i: (-tree.depths[i], guaranteed[i].tie)):
        children = tree.departments[i]
        promised = minus(promised, named[i])
        most = tuple(map(max, minus(free, promised), map(min, named[i], free)))
        below = tuple([guaranteed[child] for child in children])
        guaranteed[i] = for_department(i, tenants[i], below, capacity, tree.booked, at_least_zero(most))
        free = minus(free, minus(guaranteed[i].held_back, total([each.held_back for each in below], axes)))


def _in_two_stages(team: TenantDemand, contested: Size) -> tuple[TenantDemand | None, TenantDemand | None]:
    """The demand of the Pools whose contested resources the reservation names, and that of the others.

    A Pool that can have its named resource in an uncontested flavor goes last only in the other flavors.
    """
    unnamed = [axis for axis, own in enumerate(team.quota.reserved) if own is None and contested[axis]]
    if any(team.committed[axis] for axis in unnamed):
        return None, team
    requests = dict(enumerate(team.requests))
    pool_of = [i - each.part.place if each.part else i for i, each in requests.items()]
    wanting = {i for i, each in requests.items() if each.workers or each.minimum}
    late = {i for i in wanting if any(requests[i].size[axis] for axis in unnamed)}
    named = [axis for axis, own in enumerate(team.quota.reserved) if own and contested[axis]]
    entitled = {
        pool_of[i]
        for i in wanting - late
        if (part := requests[i].part) and part.most and any(requests[i].size[axis] for axis in named)
    }
    wholly_late = {pool_of[i] for i in late} - entitled
    late |= {i for i in wanting if pool_of[i] in wholly_late}
    if not late or late == wanting:
        return (None, team) if late else (team, None)

    def only(chosen: set[int]) -> TenantDemand:
        kept = [each if i in chosen else _wanting_none(each) for i, each in requests.items()]
        return team._replace(requests=tuple(kept))

    return only(wanting - late), only(late)


def _wanting_none(request: PoolRequest) -> PoolRequest:
    return request._replace(minimum=0, workers=0, part=request.part and request.part._replace(running=0))


def _deal_to_teams(
    capacity: Size,
    teams: Mapping[int, TenantDemand],
    competing: Mapping[int, TenantDemand],
    tree: _Tree,
    guaranteed: dict[int, Guaranteed],
    free: Size,
) -> Size:
    """Each worker goes to the team that has the least part of its reservation. Return what is left.

    A team wins capacity with its `competing` demand, and then divides that among all its pools.
    """
    wanted = total([guaranteed[i].used for i in teams], len(capacity))
    if fits(wanted, free):
        return minus(free, wanted)
    short = tuple([n > have for n, have in zip(wanted, free, strict=True)])
    rivals: dict[int, Borrower] = {i: contender(i, competing[i], short) for i in teams}
    free = water_fill(rivals, minus(free, total([each.used for each in rivals.values()], len(capacity))))
    for i in sorted(teams, key=lambda i: teams[i].since):
        most = plus(rivals[i].used, at_least_zero(free))
        if not fits(guaranteed[i].used, most):
            guaranteed[i] = for_team(i, teams[i], capacity, tree.booked, most)
        free = minus(plus(free, rivals[i].used), guaranteed[i].used)
    return free


def _place(tenant: TenantDemand) -> tuple[int | None, Reserved]:
    """All that the tree knows of a tenant."""
    return tenant.parent, tenant.quota.reserved


def _tree_of(tenants: Sequence[TenantDemand]) -> _Tree:
    return _tree(tuple([each.parent for each in tenants]), tuple([each.quota.reserved for each in tenants]))


@lru_cache(maxsize=16)
def _tree(parents: tuple[int | None, ...], reservations: tuple[Reserved, ...]) -> _Tree:
    children: dict[int, list[int]] = {}
    depths, root_of = [], []
    for i, parent in enumerate(parents):
        if parent is not None:
            children.setdefault(parent, []).append(i)
        root, depth = i, 0
        while (above := parents[root]) is not None:
            root, depth = above, depth + 1
        depths.append(depth)
        root_of.append(root)
    booked = tuple([int(any(axis)) for axis in zip(*reservations, strict=True)])
    return _Tree(
        teams=[i for i in range(len(parents)) if i not in children],
        departments={i: children[i] for i in sorted(children, key=lambda i: -depths[i])},
        roots=[i for i, parent in enumerate(parents) if parent is None],
        root_of=root_of,
        depths=depths,
        booked=booked,
    )
