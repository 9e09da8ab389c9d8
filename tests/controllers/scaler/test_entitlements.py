"""`divide` skips long stretches of the deal. It must end where dealing one worker at a time would."""

from fractions import Fraction
from random import Random

import pytest

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.quota.entitlements import Quota, TenantDemand, divide
from sublet.controllers.scaler.quota.pool_allocator import PoolRequest


class Deal:
    """The rule, with no thought for speed. Tenants and resources go by number."""

    def __init__(self, capacity, tenants):
        self.capacity, self.axes = capacity, range(len(capacity))
        self.terms, self.asks = zip(*tenants, strict=True)
        self.tenants = range(len(tenants))
        self.counts = [[0] * len(asks) for asks in self.asks]
        self.reserved = [terms.reserved for terms in self.terms]

    def shares(self):
        for t in self.tenants:
            for wanted in (lambda ask: ask.minimum, lambda ask: ask.workers):
                while (p := self.next_pool(t, wanted, self.reserved[t])) is not None:
                    self.counts[t][p] += 1
        while turns := list(self.turns()):
            *_, t, p = min(turns)
            self.counts[t][p] += 1
        return self.counts

    def turns(self):
        for t, terms in enumerate(self.terms):
            bound = [min(self.reserved[t][r] + terms.borrow_limit[r], self.left_for(t, r)) for r in self.axes]
            if (p := self.next_pool(t, lambda ask: ask.workers, bound)) is not None:
                borrowed = self.dominant([max(0, self.used(t, r) - self.reserved[t][r]) for r in self.axes])
                yield borrowed / Fraction(terms.weight), -self.dominant(self.asks[t][p].size), t, p

    def next_pool(self, t, wanted, bound):
        able = [
            (-ask.priority, self.counts[t][p], p)
            for p, ask in enumerate(self.asks[t])
            if self.counts[t][p] < wanted(ask)
            and all(self.used(t, r) + ask.size[r] <= bound[r] for r in self.axes)
        ]
        return min(able)[-1] if able else None

    def left_for(self, t, r):
        others = (other for other in self.tenants if other != t)
        kept = (max(self.used(o, r), self.reserved[o][r] - self.terms[o].lend_limit[r]) for o in others)
        return self.capacity[r] - sum(kept)

    def used(self, t, r):
        return sum(count * ask.size[r] for count, ask in zip(self.counts[t], self.asks[t], strict=True))

    def dominant(self, amounts):
        return max(map(Fraction, amounts, self.capacity))


def shrunk_to(capacity, tenants):
    """A deal begins from the reservations in force."""
    booked = [sum(axis) for axis in zip(*(terms.reserved for terms, _ in tenants), strict=True)]

    def in_force(terms):
        axes = zip(terms.reserved, capacity, booked, strict=True)
        return terms._replace(reserved=tuple(own * most // max(most, total) for own, most, total in axes))

    return [(in_force(terms), asks) for terms, asks in tenants]


def random_grid(random):
    capacity = tuple(random.choice([4, 12, 30, 60, 150]) for _ in range(random.randint(1, 3)))

    def limit():
        return tuple(
            random.randint(0, most // 2) if random.random() < 0.2 else UNLIMITED for most in capacity
        )

    def ask():
        size = tuple(random.choice([1, 1, 2, 3, 5]) for _ in capacity)
        return PoolRequest(
            size, random.choice([0, 0, 1]), random.choice([0, 0, 0, 3]), random.choice([0, 2, 9, 200])
        )

    def tenant():
        reserved = tuple(random.randint(0, most // random.choice([2, 8])) for most in capacity)
        terms = Quota(reserved, random.choice([1, 1, 2, 3, 0.5]), limit(), limit())
        return terms, [ask() for _ in range(random.choice([1, 1, 2, 3]))]

    return capacity, [tenant() for _ in range(random.randint(1, 5))]


@pytest.mark.parametrize("first_seed", range(0, 1000, 200))
def test_shares_are_as_if_dealt_one_worker_at_a_time(first_seed):
    for seed in range(first_seed, first_seed + 200):
        capacity, tenants = random_grid(Random(seed))
        tenants = shrunk_to(capacity, tenants)
        parties = [TenantDemand(terms, tuple(asks), (0,) * len(capacity)) for terms, asks in tenants]
        shares = [list(due.shares) for due in divide(capacity, parties)]
        assert shares == Deal(capacity, tenants).shares(), f"seed {seed}"
