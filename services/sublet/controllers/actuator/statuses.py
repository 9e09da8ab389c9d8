"""Keeps the `status` of each of Sublet's objects current, with at most one write a second for each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from sublet.api.policy import Grid, Pool, Tenant
from sublet.api.policy.status import (
    Condition,
    GridStatus,
    HeadroomStatus,
    HotNode,
    PoolStatus,
    Status,
    TenantStatus,
    Totals,
)
from sublet.api.units import to_datetime
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import CallResult, WriteStatus
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.failures import quote
from sublet.controllers.framework.messages.observer import ValidationResult, object_key
from sublet.controllers.framework.resources import ONE, UNLIMITED, Resources, thousandths
from sublet.controllers.workloads.deployments.ownership import Ownership

_AT_MOST_EVERY_S = 1
_REWRITE_AFTER_S = 15
"""By then every failsafe has seen that an outage is over, and writes no more about it."""
HOT_NODES_NAMED = 10
_DECIDING = "Deciding", "Sublet is running, and its input is current."
_WEBHOOK_AWAY = (
    "WebhookUnreachable",
    "The API server does not reach Sublet's webhook. The pool goes on with the gate in its pod template, "
    "so its lost workers would not be replaced if the rest of Sublet crashed too.",
)
_ON_TIME = "OnTime", "It has not waited longer than promised for reserved room."
_DEMAND_KNOWN = "Reported", "Nothing is known to be missing from what its application reports."
_NO_FAILURE = "NoFailure", "None of its pods is refused or fails."


class Statuses:
    def __init__(self, cache: Cache, ownership: Ownership) -> None:
        self._cache = cache
        self._ownership = ownership
        self.rivals: dict[str, str] = {}
        """By pool, what is known of another controller that sets its replicas."""
        self._written: dict[str, tuple[str, WriteStatus]] = {}
        self._in_flight: set[str] = set()
        self._conditions: dict[str, dict[str, Condition]] = {}
        self._swept_at = 0.0
        self._rewrite_at: float | None = None
        self.due: float | None = None

    def note(self, changes: CacheChanges) -> None:
        rows = (
            changes.pool_summaries,
            changes.reservations,
            changes.demand,
            changes.node_loads,
            changes.targets,
        )
        if changes.policy or changes.warmer or any(rows):
            self.refresh()

    def resume(self, now: Now) -> None:
        """Write every status again, since a failsafe may have written that there is an outage."""
        self._written.clear()
        self._rewrite_at = now.time + _REWRITE_AFTER_S
        self.refresh()

    def refresh(self) -> None:
        if self._cache.validations:
            self.due = self._swept_at + _AT_MOST_EVERY_S

    def answered(self, answer: CallResult) -> None:
        call = answer.call
        assert isinstance(call, WriteStatus)
        self._in_flight.discard(key := object_key(call.kind, call.namespace, call.name))
        if answer.outcome == "failed":
            self._written.pop(key, None)
            self.refresh()

    def attend(self, now: Now) -> list[WriteStatus]:
        if self._rewrite_at is not None and self._rewrite_at <= now.watermark:
            self._rewrite_at = None
            self._written.clear()
            self.refresh()
        if self.due is None or self.due > now.watermark:
            return []
        verdicts, self.due, self._swept_at = self._cache.validations, None, now.time
        self._written = {key: each for key, each in self._written.items() if key in verdicts}
        self._conditions = {key: self._conditions.get(key, {}) for key in verdicts}
        statuses, calls = dict(self._statuses(now.time)), []
        for key, verdict in verdicts.items():
            kind, namespace, name = key.split("/")
            status = statuses.get(key) or self._out_of_force(key, verdict, now.time)
            call = WriteStatus(kind, namespace, name, status.model_dump_json(exclude_none=True))
            if key in self._in_flight:
                self.refresh()
            elif self._written.get(key) != (verdict.uid, call):
                self._written[key] = (verdict.uid, call)
                self._in_flight.add(key)
                calls.append(call)
        return calls

    def _statuses(self, time: float) -> Iterator[tuple[str, Status]]:
        """Of the objects that are in force."""
        cache, policy = self._cache, self._cache.policy
        for grid in policy.grids:
            key, tenants = object_key("Grid", "", grid.name), policy.tenants_of(grid)
            pools = [pool for tenant in tenants for pool in policy.pools_of[tenant.name]]
            standing = next(
                (cache.pool_summaries[pool.key] for pool in pools if pool.key in cache.pool_summaries), None
            )
            conditions, hot = [self._accepted(key, cache.validations[key], time)], self._hot_nodes(grid)
            if grid.spec.balance:
                conditions.append(self._balanced(key, hot, time))
            conditions.append(self._available(key, time))
            status = GridStatus(
                conditions=conditions,
                hotNodes=hot[:HOT_NODES_NAMED] if grid.spec.balance else None,
                capacity=_totals(standing.capacity if standing else thousandths(grid.spec.capacity)),
                reserved=_totals(_sum(thousandths(tenant.spec.reserved) for tenant in tenants)),
                held=_totals(self._held(pools)),
                waiting=self._waiting(pools),
            )
            yield key, status
        for tenant in policy.tenants:
            yield (key := object_key("Tenant", "", tenant.name)), self._of_tenant(key, tenant, time)
        for pool in policy.pools:
            yield (
                (key := object_key("Pool", pool.metadata.namespace, pool.name)),
                self._of_pool(key, pool, time),
            )
        for headroom in policy.headrooms:
            yield (
                (key := object_key("Headroom", "", headroom.name)),
                self._of_headroom(key, headroom.name, time),
            )

    def _out_of_force(self, key: str, verdict: ValidationResult, time: float) -> Status:
        conditions = [self._accepted(key, verdict, time)]
        if verdict.namespaces:
            return TenantStatus(conditions=conditions, namespaces=list(verdict.namespaces))
        return Status(conditions=conditions)

    def _of_headroom(self, key: str, name: str, time: float) -> HeadroomStatus:
        conditions, warmer = [self._accepted(key, self._cache.validations[key], time)], self._cache.warmer
        if warmer is None or (headroom_summaries := warmer.headroom_summaries.get(name)) is None:
            return HeadroomStatus(conditions=conditions)
        conditions += [
            self._condition(key, each.kind, each.holds, each.reason, each.message, time)
            for each in headroom_summaries.findings
        ]
        return HeadroomStatus(
            conditions=conditions,
            wanted=headroom_summaries.wanted,
            warm=headroom_summaries.warm,
            booting=headroom_summaries.booting,
            size=_totals(headroom_summaries.size) if headroom_summaries.size else None,
        )

    def _hot_nodes(self, grid: Grid) -> list[HotNode]:
        return [
            HotNode(name=name, reason=heat.reason, message=heat.message)
            for name, heat in sorted(self._cache.node_loads.items())
            if heat.over and heat.grid == grid.name
        ]

    def _balanced(self, key: str, hot: list[HotNode], time: float) -> Condition:
        if not hot:
            return self._condition(key, "Balanced", True, "NoHotNode", "No node is known to be hot.", time)
        others = f", with {len(hot) - 1} more" if hot[1:] else ""
        message = f"Node {hot[0].name} is hot{others}. {hot[0].message}"
        return self._condition(key, "Balanced", False, hot[0].reason, message, time)

    def _of_tenant(self, key: str, tenant: Tenant, time: float) -> TenantStatus:
        pools = self._cache.policy.pools_of[tenant.name]
        reserved, held = thousandths(tenant.spec.reserved), self._held(pools)
        verdict = self._cache.validations[key]
        conditions, in_force = [self._accepted(key, verdict, time)], reserved
        if (status := self._cache.reservations.get(tenant.name)) is not None:
            in_force, overdue = status.in_force, status.overdue
            covered = in_force == status.reserved
            why = (overdue.reason, overdue.message) if overdue else _ON_TIME
            conditions += [
                self._condition(key, "ReservationCovered", covered, status.reason, status.message, time),
                self._condition(key, "PromiseKept", overdue is None, *why, time),
            ]
        if verdict.override:
            conditions.append(
                self._condition(key, "ReservedAsWritten", False, "OverriddenByCores", verdict.override, time)
            )
        else:
            self._conditions[key].pop("ReservedAsWritten", None)
        return TenantStatus(
            namespaces=list(verdict.namespaces) or None,
            conditions=[*conditions, self._available(key, time)],
            cores=reserved.get("cpu", 0) // ONE,
            reserved=_totals(reserved),
            inForce=_totals(in_force),
            held=_totals(held),
            borrowed=_totals(
                {name: max(0, held.get(name, 0) - in_force.get(name, 0)) for name in ("cpu", *reserved)}
            ),
            waiting=self._waiting(pools),
        )

    def _of_pool(self, key: str, pool: Pool, time: float) -> PoolStatus:
        conditions = [self._accepted(key, self._cache.validations[key], time)]
        if (standing := self._cache.pool_summaries.get(pool.key)) is None:
            return PoolStatus(conditions=conditions)
        conditions.append(
            self._condition(key, "Satisfied", standing.satisfied, standing.reason, standing.message, time)
        )
        failure = standing.failure
        why = (failure.reason, quote(failure)) if failure else _NO_FAILURE
        conditions.append(self._condition(key, "PodsHealthy", failure is None, *why, time))
        doubt = demand.uncertainty if (demand := self._cache.demand.get(pool.key)) else None
        why = (doubt.reason, doubt.message) if doubt else _DEMAND_KNOWN
        conditions.append(self._condition(key, "DemandKnown", doubt is None, *why, time))
        if pool.spec.target_ref:
            rival = self.rivals.get(pool.key)
            reason, message = (
                ("ReplicasReset", rival) if rival else ("Undisputed", "Only Sublet sets its replicas.")
            )
            conditions.append(self._condition(key, "SoleOwner", not rival, reason, message, time))
        return PoolStatus(
            conditions=[*conditions, self._available(key, time, pool)],
            workers=standing.workers,
            busy=standing.busy,
            wanted=standing.wanted,
            share=standing.share,
            noticed=standing.noticed,
            waiting=self._waiting([pool]),
        )

    def _available(self, key: str, time: float, pool: Pool | None = None) -> Condition:
        if pool and self._ownership.lacks_webhook(pool.key):
            return self._condition(key, "Available", False, *_WEBHOOK_AWAY, time)
        return self._condition(key, "Available", True, *_DECIDING, time)

    def _accepted(self, key: str, verdict: ValidationResult, time: float) -> Condition:
        if verdict.fault is None:
            return self._condition(key, "Accepted", True, "Valid", "This version is in force.", time)
        effect = "Its last good version stays in force." if verdict.in_force else "It is not in force."
        return self._condition(key, "Accepted", False, "Invalid", f"{verdict.fault} {effect}", time)

    def _condition(
        self, key: str, kind: str, holds: bool, reason: str, message: str, time: float
    ) -> Condition:
        earlier, status = self._conditions[key].get(kind), str(holds)
        condition = self._conditions[key][kind] = Condition.model_validate(
            {
                "type": kind,
                "status": status,
                "reason": reason,
                "message": message,
                "lastTransitionTime": earlier.last_transition_time
                if earlier and earlier.status == status
                else to_datetime(int(time)),
                "observedGeneration": self._cache.validations[key].generation,
            }
        )
        return condition

    def _held(self, pools: list[Pool]) -> Resources:
        return _sum(standing.held for pool in pools if (standing := self._cache.pool_summaries.get(pool.key)))

    def _waiting(self, pools: list[Pool]) -> int:
        return sum(demand.waiting for pool in pools if (demand := self._cache.demand.get(pool.key)))


def _sum(amounts: Iterable[Resources]) -> Resources:
    total: Counter[str] = Counter()
    for each in amounts:
        total.update(each)
    return dict(total)


def _totals(amounts: Mapping[str, int]) -> Totals:
    """Cores are always there, so that the columns of `kubectl get` are never blank."""
    limited = {name: amount for name, amount in {"cpu": 0, **amounts}.items() if amount < UNLIMITED / 2}
    return {name: amount / ONE if amount % ONE else amount // ONE for name, amount in limited.items()}
