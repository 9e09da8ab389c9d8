"""Checks that each notice is justified at the departments between its victim and its claimant.

A victim must be borrowed at every level from its team up to, but not including, the ancestor that it shares
with the claimant. `cancellation.py` checks the team's own level, which is the same for every claimant.

Capacity that passes from one team of a department to another stays in that department's usage. Otherwise a
claim between two of its teams would hide what the department borrows, and outsiders would wait two graces.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce

from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.preemption.accounts import (
    claiming_pools,
    named_account,
    noticed_in_departments,
)
from sublet.controllers.scaler.preemption.inheritance import is_borrowed_to_the_last
from sublet.controllers.scaler.preemption.victim_order import in_order_of_going
from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size, at_least_zero, minus, plus, times, total


class DepartmentNotices:
    """Lasts for one plan."""

    def __init__(self, state: GridState) -> None:
        self._state = state
        self._relied_on: defaultdict[TenantQuota, set[Size]] = defaultdict(set)
        """By department, the sizes of the victims that it must borrow. Some may have been spared since."""
        self._inside_claimant: set[TenantQuota] = set()
        """The trees in which a victim's team has moved into the department that claims its capacity."""
        kinds = {(w.pool, w.size, c.pool, c.department): w for w, c in noticed_in_departments(state)}
        for worker in kinds.values():
            self.watch(worker)

    def watch(self, victim: WorkerInfo) -> None:
        """Call this for each notice that is served during the plan."""
        if (team := victim.pool.tenant.quota).parent is not None:
            levels = team.levels_against(named_account(self._state, victim.claim))
            for level in levels[1:]:
                self._relied_on[level].add(victim.size)
            if not levels:
                self._inside_claimant.add(team.path[-1])

    def first_unjustified(self, team: TenantQuota) -> WorkerInfo | None:
        """The first victim that one of this team's departments no longer borrows when its turn comes."""
        return None if self._is_plainly_justified(team) else self._play_out(team.path[-1])[1]

    def _is_plainly_justified(self, team: TenantQuota) -> bool:
        relied_on = ((level, size) for level in team.path[1:] for size in self._relied_on.get(level, ()))
        is_plain = team.parent is None or team.path[-1] not in self._inside_claimant
        return is_plain and all(is_borrowed_to_the_last(level, size) for level, size in relied_on)

    def cancel_unjustified(self, teams: Iterable[TenantQuota], time: float) -> Iterator[WorkerInfo]:
        """Cancel the notices that these teams' departments no longer justify, and yield each one's worker."""
        if not (self._relied_on or self._inside_claimant):
            return
        played: set[TenantQuota] = set()
        for team in {team.parent: team for team in teams if team.parent}.values():
            # A whole tree is played out at once, so that answers for all its other teams too.
            if (root := team.path[-1]) in played or self._is_plainly_justified(team):
                continue
            played.add(root)
            while worker := self._play_out(root)[1]:
                self._state.cancel_departure(worker, time)
                yield from worker.with_its_gang()

    def usage_after_claims(self, team: TenantQuota) -> TrialUsage:
        """The usage in the team's tree once every notice has run out and every claim has its worker."""
        usage = TrialUsage(after_notices=True)
        for pool in self._claimants(team.path[-1]):
            usage.add(pool.tenant.quota, pool.size, len(pool.claims))
        return usage

    def usage_after_notices(self, root: TenantQuota) -> TrialUsage:
        """The usage in a tree that counts against one more victim."""
        return self._play_out(root)[0]

    def _claimants(self, root: TenantQuota) -> list[PoolInfo]:
        return [pool for pool in claiming_pools(self._state) if pool.tenant.quota.path[-1] is root]

    def _play_out(self, root: TenantQuota) -> tuple[TrialUsage, WorkerInfo | None]:
        """Let a tree's victims go one by one, until one is not borrowed."""
        state, usage = self._state, TrialUsage()
        awaited = self._count_collected(root, usage)
        claims = {
            w: claim for w, claim in noticed_in_departments(state) if w.pool.tenant.quota.path[-1] is root
        }
        for group in in_order_of_going(claims):
            team, claim = group[0].pool.tenant.quota, claims[group[0]]
            account = named_account(state, claim)
            if not any(usage.can_lose(team, worker.size, account) for worker in group):
                return usage, group[0]
            for worker in group:
                usage.add(team, worker.size, -1)
            shared = next((level for level in team.path[1:] if account and level in account.path), None)
            if shared is not None and claim.pool in awaited:
                passed_on = tuple(map(min, reduce(plus, [each.size for each in group]), awaited[claim.pool]))
                awaited[claim.pool] = minus(awaited[claim.pool], passed_on)
                usage.add(shared, passed_on)
        return usage, None

    def _count_collected(self, root: TenantQuota, usage: TrialUsage) -> dict[str, Size]:
        """Count what claimants have collected in their departments. Return what each pool still awaits."""
        state, awaited = self._state, dict[str, Size]()
        noticed: defaultdict[str, list[Size]] = defaultdict(list)
        for worker in (worker for pool in state.dirty.pools for worker in pool.workers.noticed):
            noticed[worker.claim.pool if worker.claim else ""].append(worker.size)
        for pool in (*state.dirty.pools, *state.gangs):
            if not (pool.claims or (pool.key in noticed and pool.sizing.share > pool.workers.replicas)):
                continue
            if (department := pool.tenant.quota.parent) is None or department.path[-1] is not root:
                continue
            # A booking that is dropped and made again in one plan must not cost a notice its ground.
            lacking = times(pool.size, max(len(pool.claims), pool.sizing.share - pool.workers.replicas))
            if pool.claims:
                coming = total(noticed.get(pool.key, ()), len(pool.size))
                collected = at_least_zero(minus(times(pool.size, len(pool.claims)), coming))
                if any(collected):
                    usage.add(_lowest_to_count_in(pool, department), collected)
                    lacking = minus(lacking, collected)
            awaited[pool.key] = plus(awaited.get(pool.key, state.nothing), lacking)
        return awaited


def _lowest_to_count_in(claimant: PoolInfo, department: TenantQuota) -> TenantQuota:
    """A claim that a department would only borrow must not turn its reserved workers into victims."""
    team = claimant.tenant.quota
    covering = next((level for level in team.path if not level.would_borrow(claimant.size)), team)
    return department if covering is team else covering
