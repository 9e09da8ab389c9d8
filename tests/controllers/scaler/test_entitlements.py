"""`Divider` skips and caches long stretches of the deal. It must end where one worker at a time would."""

from fractions import Fraction
from random import Random

import pytest

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.quota.demand import Quota, TenantDemand
from sublet.controllers.scaler.quota.entitlements import Divider
from sublet.controllers.scaler.quota.pool_allocator import FlavorPart, PoolRequest


class Deal:
    """The rule, with no thought for speed. Tenants and resources go by number, and a parent's is lower."""

    def __init__(self, capacity, tenants):
        self.capacity, self.axes, self.tenants = capacity, range(len(capacity)), tenants
        self.counts = [[0] * len(each.requests) for each in tenants]
        self.children = {t: [] for t in (None, *range(len(tenants)))}
        for t, each in enumerate(tenants):
            self.children[each.parent].append(t)
        self.wanted_sizes, self.since = {}, {}

    def shares(self):
        for t in reversed(range(len(self.tenants))):
            reserved = self.tenants[t].quota.reserved
            if self.children[t]:
                self.deal_among_children(t, reserved, self.limit(t))
                self.wanted_sizes[t] = [size for c in self.children[t] for size in self.wanted_sizes[c]]
                self.since[t] = min(
                    (self.since[c] for c in self.children[t] if self.wanted_sizes[c]), default=0
                )
                continue
            for wanted in ("minimum", "workers"):
                while (p := self.next_request(t, wanted, self.less(reserved, self.used(t)))) is not None:
                    self.counts[t][p] += 1
            asks = enumerate(self.tenants[t].requests)
            self.wanted_sizes[t] = [ask.size for p, ask in asks if self.wants(t, p, "workers")]
            self.since[t] = self.tenants[t].since
        self.deal_among_children(None, self.capacity, [UNLIMITED for _ in self.axes])
        return self.counts

    def deal_among_children(self, t, amount, limit):
        while found := self.next_among(
            t, self.less(amount, self.kept_below(t)), self.less(limit, self.used(t))
        ):
            self.counts[found[0]][found[1]] += 1

    def next_among(self, parent, free, allowed):
        for t in sorted(self.children[parent], key=self.turn):
            own_free = [free[r] + self.kept(t)[r] - self.kept_below(t)[r] for r in self.axes]
            own_allowed = list(map(min, allowed, self.less(self.limit(t), self.used(t))))
            if self.children[t]:
                if found := self.next_among(t, own_free, own_allowed):
                    return found
            elif (p := self.next_request(t, "workers", list(map(min, own_free, own_allowed)))) is not None:
                return t, p
        return None

    def turn(self, t):
        quota, recent = self.tenants[t].quota, Fraction(self.tenants[t].recent)
        borrowed = max(0, self.dominant(self.less(self.used(t), quota.reserved)))
        biggest = max(map(self.dominant, self.wanted_sizes[t]), default=0)
        return (borrowed + recent) / Fraction(quota.weight), -biggest, -quota.weight, self.since[t], t

    def next_request(self, t, wanted, room):
        able = []
        for p, ask in enumerate(self.tenants[t].requests):
            if self.wants(t, p, wanted) and all(
                not n or n <= most for n, most in zip(ask.size, room, strict=True)
            ):
                parts, is_new = (
                    self.parts(t, p),
                    ask.part is not None and self.counts[t][p] >= ask.part.running,
                )
                able.append(
                    (
                        -ask.priority,
                        sum(self.counts[t][q] for q in parts),
                        ask.recent * (wanted == "workers"),
                        parts[0],
                        is_new,
                        p,
                    )
                )
        return min(able)[-1] if able else None

    def wants(self, t, p, wanted):
        asks, counts, parts = self.tenants[t].requests, self.counts[t], self.parts(t, p)
        goal, part = getattr(asks[p], wanted), asks[p].part
        if part is None or counts[p] < part.running:
            return sum(counts[q] for q in parts) < goal
        return counts[p] < part.most and sum(max(counts[q], asks[q].part.running) for q in parts) < goal

    def parts(self, t, p):
        part = self.tenants[t].requests[p].part
        return range(p - part.place, p - part.place + part.parts) if part else [p]

    def used(self, t):
        if self.children[t]:
            return self.sum(map(self.used, self.children[t]))
        asks = zip(self.counts[t], self.tenants[t].requests, strict=True)
        return self.sum([count * n for n in ask.size] for count, ask in asks)

    def kept(self, t):
        quota = self.tenants[t].quota
        return list(map(max, self.kept_below(t), self.less(quota.reserved, quota.lend_limit)))

    def kept_below(self, t):
        return self.sum(map(self.kept, self.children[t])) if self.children[t] else self.used(t)

    def limit(self, t):
        return self.sum([self.tenants[t].quota.reserved, self.tenants[t].quota.borrow_limit])

    def sum(self, sizes):
        return [sum(axis) for axis in zip([0 for _ in self.axes], *sizes, strict=True)]

    def less(self, size, other):
        return [size[r] - other[r] for r in self.axes]

    def dominant(self, amounts):
        return max(map(Fraction, amounts, self.capacity))


def random_grid(random, depth):
    """Every reservation names every resource. With flavors, the last two resources are those of the first."""
    has_flavors = random.random() < 0.5
    plain = tuple(random.choice([4, 12, 30, 60, 150]) for _ in range(random.randint(1, 2)))
    capacity = (*plain, plain[0] // 4, plain[0] // 2) if has_flavors else plain
    tenants = []

    def limit():
        return tuple(
            random.randint(0, most // 2) if random.random() < 0.15 else UNLIMITED for most in capacity
        )

    def pool():
        size = tuple(random.choice([1, 1, 2, 3, 5]) for _ in plain)
        priority, minimum = random.choice([0, 0, 1]), random.choice([0, 0, 0, 3])
        ask = PoolRequest(size, priority, minimum, random.choice([0, 2, 9, 200]), random.choice([0, 0, 0.5]))
        if not has_flavors:
            return [ask]
        flavors = random.sample([(size[0], 0), (0, size[0])], 2)
        parts = [
            FlavorPart(place, 2, random.choice([0, 0, 1, 3]), random.choice([3, 99])) for place in (0, 1)
        ]
        return [ask._replace(size=size + each, part=part) for each, part in zip(flavors, parts, strict=True)]

    def add_children(parent, room, levels):
        for _ in range(random.randint(1, 3 if depth else 5)):
            reserved = tuple(random.randint(0, most // random.choice([1, 2, 8])) for most in room)
            room = [most - own for most, own in zip(room, reserved, strict=True)]
            is_department = levels and random.random() < 0.6
            asks = [] if is_department else [a for _ in range(random.choice([1, 1, 2, 3])) for a in pool()]
            quota = Quota(reserved, random.choice([1, 1, 2, 3, 0.5]), limit(), limit())
            history = random.choice([0, 0, 0.125, 0.25]), random.choice([0, 1, 2])
            tenants.append(TenantDemand(quota, tuple(asks), (0,) * len(capacity), parent, *history))
            if is_department:
                add_children(len(tenants) - 1, reserved, levels - 1)

    add_children(None, capacity, depth)
    return capacity, tenants


@pytest.mark.parametrize(("depth", "seeds"), [(0, 400), (1, 120), (3, 60)])
def test_shares_are_as_if_dealt_one_worker_at_a_time(depth, seeds):
    for seed in range(seeds):
        capacity, tenants = random_grid(Random(seed), depth)
        shares = [list(due.shares) for due in Divider().divide(capacity, tenants)]
        assert shares == Deal(capacity, tenants).shares(), f"seed {seed}"


@pytest.mark.parametrize("depth", [0, 3])
def test_a_division_does_not_depend_on_the_earlier_ones(depth):
    divider = Divider()
    for seed in range(30):
        capacity, tenants = random_grid(random := Random(seed), depth)
        for _ in range(8):
            tenant = tenants[i := random.randrange(len(tenants))]
            workers, halved = random.choice([0, 3, 200]), tuple(n // 2 for n in tenant.quota.reserved)
            tenants[i] = random.choice(
                [
                    tenant._replace(requests=tuple(r._replace(workers=workers) for r in tenant.requests)),
                    tenant._replace(recent=random.random()),
                    tenant._replace(quota=tenant.quota._replace(reserved=halved)),
                    tenant._replace(parent=None),
                ]
            )
            if random.random() < 0.2:
                capacity = tuple(n // 2 for n in capacity)
            assert divider.divide(capacity, tenants) == Divider().divide(capacity, tenants), f"seed {seed}"


def test_reservations_that_collide_in_an_unreserved_resource_get_equal_parts_of_their_own():
    def team(cores):
        quota = Quota((cores, None), 1, (UNLIMITED,) * 2, (UNLIMITED,) * 2)
        return TenantDemand(quota, (PoolRequest((1, 1), 0, 0, 100),), (0, 0))

    assert [due.shares for due in Divider().divide((30, 15), [team(10), team(20)])] == [(5,), (10,)]
    assert [due.shares for due in Divider().divide((30, 15), [team(20), team(10)])] == [(10,), (5,)]


@pytest.mark.parametrize(("since", "expected"), [((1, 2), [(10,), (5,)]), ((2, 1), [(5,), (10,)])])
def test_departments_that_collide_in_an_unreserved_resource_go_by_who_has_wanted_longest(since, expected):
    def tenant(cores, *requests, **fields):
        quota = Quota((cores, None), 1, (UNLIMITED,) * 2, (UNLIMITED,) * 2)
        return TenantDemand(quota, requests, (0, 0), **fields)

    teams = [tenant(None, PoolRequest((1, 1), 0, 0, 100), parent=n, since=since[n]) for n in (0, 1)]
    assert [
        due.shares for due in Divider().divide((20, 15), [tenant(10), tenant(10), *teams])[2:]
    ] == expected


def test_the_last_of_an_unreserved_resource_stays_with_the_team_that_holds_it():
    quota = Quota((2, None), 1, (UNLIMITED,) * 2, (UNLIMITED,) * 2)
    waiting = TenantDemand(quota, (PoolRequest((1, 1), 0, 0, 1),), (0, 0), holding=(True, False))
    holder = waiting._replace(since=100, holding=(True, True))
    assert [due.shares for due in Divider().divide((4, 1), [waiting, holder])] == [(0,), (1,)]
