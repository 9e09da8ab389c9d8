"""Keeps the `status` of each Grid, Tenant, Pool and Headroom current, with at most one write a second."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping

from sublet.api.policy import AnyObject, Grid, Headroom, Pool, Tenant
from sublet.api.policy.departments import whole_reservations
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
from sublet.api.units import Quantities, to_datetime
from sublet.controllers.actuator.subtrees import PoolTotals, change_in_gated, totals_of, totals_of_subtrees
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Call, CallResult, WriteStatus
from sublet.controllers.framework.controller import AT_ONCE, Now
from sublet.controllers.framework.failures import quote
from sublet.controllers.framework.messages.observer import ValidationResult, object_key
from sublet.controllers.framework.reconciler import Reconciler
from sublet.controllers.framework.resources import ONE, UNLIMITED, Resources, thousandths
from sublet.controllers.framework.tenant_lags import TenantLags
from sublet.controllers.workloads.interface import ConditionState, WorkloadDriver

_AT_MOST_EVERY_S = 1
_REWRITE_AFTER_S = 15
"""After this long every failsafe has seen that an outage is over, and has stopped reporting it."""
HOT_NODES_NAMED = 10
STATUSES_PER_STEP = 200
_AVAILABLE = ConditionState("Available", True, "Deciding", "Sublet is running, and its input is current.")
_WEBHOOK_UNREACHABLE = ConditionState(
    "Available",
    False,
    "WebhookUnreachable",
    "The API server does not reach Sublet's webhook. The pool goes on with the gate in its pod template, "
    "so its lost workers would not be replaced if the rest of Sublet crashed too.",
)
_NOT_GATED = _WEBHOOK_UNREACHABLE._replace(
    message="The API server does not reach Sublet's webhook, so new pods start without waiting for room. "
    "They still count against their tenant."
)
_ON_TIME = "OnTime", "It has not waited longer than promised for reserved room."
_DEMAND_KNOWN = "Reported", "Nothing is known to be missing from what its application reports."
_EVENTS_CURRENT = "Current", "Sublet has applied the events that it has written."
_NO_FAILURE = "NoFailure", "None of its pods is refused or fails."


class StatusWriter(Reconciler):
    def __init__(self, cache: Cache, driver_of: Callable[[Pool], WorkloadDriver]) -> None:
        self._cache = cache
        self._driver_of = driver_of
        self._written: dict[str, tuple[str, WriteStatus]] = {}
        """By object, its UID and the latest write."""
        self._in_flight: set[str] = set()
        self._previous: dict[str, dict[str, Condition]] = {}
        """By object and type, the latest condition, whose `lastTransitionTime` the next one may keep."""
        self._in_force: dict[str, AnyObject] = {}
        self._reserved: dict[str, Quantities] = {}
        self._subtrees: dict[str, PoolTotals] = {}
        """The departments' totals, which are added up once in a step that needs them."""
        self._gated = Counter[str]()
        """By Pool with a selector, how many of its pods wait."""
        self._outdated: set[str] = set()
        """The objects for the next sweep, unless that is to take them all."""
        self._is_all_outdated = False
        self._sweep: deque[str] = deque()
        """The objects that are left of the current sweep."""
        self._swept_at = 0.0
        self._sweep_at: float | None = None
        self._rewrite_at: float | None = None
        self._lags = TenantLags()
        self._why_lagging: dict[str, tuple[str, str]] = {}
        """The reason and the message for each tenant that is to be told of its lag."""

    def observe(self, changes: CacheChanges, now: Now) -> None:
        self._lags.update(now)
        lags = self._lags.by_tenant.items()
        why: dict[str, tuple[str, str]] = {
            t: (lag.cause.reason, lag.message) for t, lag in lags if lag.is_notable
        }
        if why != self._why_lagging:
            self._why_lagging = why
            self.refresh()
        if changes.policy:
            self._observe_policy()
        if changes.policy or changes.reservations or changes.node_loads or changes.warmer:
            self.refresh()
        self._gated += (gated := change_in_gated(self._cache, changes))
        pools = (*gated, *changes.pool_summaries, *changes.demand, *changes.targets)
        for pool in pools if self._previous else ():
            self._refresh_pool(pool)

    def resume(self, now: Now) -> None:
        """Write every status again, since a failsafe may have reported an outage in it."""
        self._written.clear()
        self._rewrite_at = now.time + _REWRITE_AFTER_S
        self.refresh()

    def refresh(self) -> None:
        if self._cache.validations:
            self._is_all_outdated = True
            self._sweep_at = self._swept_at + _AT_MOST_EVERY_S

    def awaits(self, call: Call) -> bool:
        return isinstance(call, WriteStatus)

    def on_result(self, result: CallResult, now: Now) -> None:
        call = result.call
        assert isinstance(call, WriteStatus)
        self._in_flight.discard(key := object_key(call.kind, call.namespace, call.name))
        if result.outcome == "failed":
            self._written.pop(key, None)
            self._refresh_only(key)

    def next_due(self) -> float | None:
        return AT_ONCE if self._sweep else self._sweep_at

    def reconcile(self, now: Now) -> list[WriteStatus]:
        if self._rewrite_at is not None and self._rewrite_at <= now.watermark:
            self._rewrite_at = None
            self._written.clear()
            self.refresh()
        if not self._sweep and self._sweep_at is not None and self._sweep_at <= now.watermark:
            self._begin_sweep(now.time)
        self._subtrees = {}
        keys = [self._sweep.popleft() for _ in range(min(len(self._sweep), STATUSES_PER_STEP))]
        return [call for key in keys if (call := self._write(key))]

    def _begin_sweep(self, time: float) -> None:
        keys = [key for key in self._cache.validations if self._is_all_outdated or key in self._outdated]
        self._sweep = deque(keys)
        self._outdated, self._is_all_outdated = set(), False
        self._sweep_at = None
        self._swept_at = time

    def _write(self, key: str) -> WriteStatus | None:
        if (validation := self._cache.validations.get(key)) is None:
            return None
        kind, namespace, name = key.split("/")
        status = self._status(key, validation, self._in_force.get(key))
        call = WriteStatus(kind, namespace, name, status.model_dump_json(exclude_none=True))
        if key in self._in_flight:
            self._refresh_only(key)
        elif self._written.get(key) != (validation.uid, call):
            self._written[key] = (validation.uid, call)
            self._in_flight.add(key)
            return call
        return None

    def _observe_policy(self) -> None:
        validations, policy = self._cache.validations, self._cache.policy
        self._written = {key: each for key, each in self._written.items() if key in validations}
        self._previous = {key: self._previous.get(key, {}) for key in validations}
        objects: list[AnyObject] = [*policy.grids, *policy.tenants, *policy.pools, *policy.headrooms]
        self._in_force = {_key_of(each): each for each in objects}
        self._reserved = whole_reservations(policy)

    def _refresh_pool(self, key: str) -> None:
        """A pool's figures also show in the statuses of its tenant, its departments and its grid."""
        policy = self._cache.policy
        if pool := policy.pool_keyed.get(key):
            team = policy.tenant_named[pool.spec.tenant]
            above: list[AnyObject] = [team, *policy.ancestors_of(team.name), policy.grid_of[team.name]]
            for each in [pool, *above]:
                self._refresh_only(_key_of(each))

    def _refresh_only(self, key: str) -> None:
        self._outdated.add(key)
        self._sweep_at = self._swept_at + _AT_MOST_EVERY_S

    def _status(self, key: str, validation: ValidationResult, in_force: AnyObject | None) -> Status:
        match in_force:
            case Grid():
                return self._grid_status(key, in_force)
            case Tenant():
                return self._tenant_status(key, in_force, validation)
            case Pool():
                return self._pool_status(key, in_force)
            case Headroom():
                return self._headroom_status(key, in_force.name)
        if validation.namespaces:
            return TenantStatus(conditions=self._conditions(key), namespaces=list(validation.namespaces))
        return Status(conditions=self._conditions(key))

    def _grid_status(self, key: str, grid: Grid) -> GridStatus:
        cache = self._cache
        tenants = cache.policy.tenants_of(grid)
        pools = [pool for tenant in tenants for pool in cache.policy.pools_of[tenant.name]]
        summary = next(filter(None, (cache.pool_summaries.get(pool.key) for pool in pools)), None)
        hot = [
            HotNode(name=name, reason=load.reason, message=load.message)
            for name, load in sorted(cache.node_loads.items())
            if load.over and load.grid == grid.name
        ]
        balanced = [_balanced(hot)] if grid.spec.balance else []
        totals = totals_of(cache, pools, self._gated)
        return GridStatus(
            conditions=self._conditions(key, *balanced, _AVAILABLE),
            hotNodes=hot[:HOT_NODES_NAMED] if grid.spec.balance else None,
            capacity=_totals(summary.capacity if summary else thousandths(grid.spec.capacity)),
            reserved=_totals(
                _sum(thousandths(self._reserved[t.name]) for t in tenants if t.spec.parent is None)
            ),
            held=_totals(totals.held),
            waiting=totals.waiting,
        )

    def _headroom_status(self, key: str, name: str) -> HeadroomStatus:
        warmer = self._cache.warmer
        if warmer is None or (summary := warmer.headroom_summaries.get(name)) is None:
            return HeadroomStatus(conditions=self._conditions(key))
        states = [ConditionState(c.kind, c.holds, c.reason, c.message) for c in summary.findings]
        return HeadroomStatus(
            conditions=self._conditions(key, *states),
            wanted=summary.wanted,
            warm=summary.warm,
            booting=summary.booting,
            size=_totals(summary.size) if summary.size else None,
        )

    def _tenant_status(self, key: str, tenant: Tenant, validation: ValidationResult) -> TenantStatus:
        if tenant.name in self._cache.policy.children_of:
            self._subtrees = self._subtrees or totals_of_subtrees(self._cache, self._gated)
            totals = self._subtrees[tenant.name]
        else:
            totals = totals_of(self._cache, self._cache.policy.pools_of[tenant.name], self._gated)
        held = totals.held
        in_force = reserved = thousandths(self._reserved[tenant.name])
        states = []
        if (status := self._cache.reservations.get(tenant.name)) is not None:
            in_force = status.in_force
            why = (status.overdue.reason, status.overdue.message) if status.overdue else _ON_TIME
            covered = in_force == status.reserved
            states.append(ConditionState("ReservationCovered", covered, status.reason, status.message))
            states.append(ConditionState("PromiseKept", status.overdue is None, *why))
        lag = self._why_lagging.get(tenant.name)
        states.append(ConditionState("EventsCurrent", lag is None, *(lag or _EVENTS_CURRENT)))
        if override := validation.override:
            states.append(ConditionState("ReservedAsWritten", False, "OverriddenByCores", override))
        else:
            self._previous[key].pop("ReservedAsWritten", None)
        borrowed = {name: max(0, held.get(name, 0) - in_force.get(name, 0)) for name in ("cpu", *reserved)}
        return TenantStatus(
            namespaces=list(validation.namespaces) or None,
            conditions=self._conditions(key, *states, _AVAILABLE),
            cores=reserved.get("cpu", 0) // ONE,
            reserved=_totals(reserved),
            inForce=_totals(in_force),
            held=_totals(held),
            borrowed=_totals(borrowed),
            waiting=totals.waiting,
        )

    def _pool_status(self, key: str, pool: Pool) -> PoolStatus:
        if (summary := self._cache.pool_summaries.get(pool.key)) is None:
            return PoolStatus(conditions=self._conditions(key))
        driver = self._driver_of(pool)
        failure = summary.failure
        doubt = demand.uncertainty if (demand := self._cache.demand.get(pool.key)) else None
        why_healthy = (failure.reason, quote(failure)) if failure else _NO_FAILURE
        why_unknown = self._why_lagging.get(pool.spec.tenant) or (
            (doubt.reason, doubt.message) if doubt else None
        )
        without_webhook = _NOT_GATED if pool.spec.selector else _WEBHOOK_UNREACHABLE
        return PoolStatus(
            conditions=self._conditions(
                key,
                ConditionState("Satisfied", summary.satisfied, summary.reason, summary.message),
                ConditionState("PodsHealthy", failure is None, *why_healthy),
                ConditionState("DemandKnown", why_unknown is None, *(why_unknown or _DEMAND_KNOWN)),
                *driver.conditions(pool.key),
                without_webhook if driver.lacks_webhook(pool.key) else _AVAILABLE,
            ),
            workers=summary.workers,
            busy=summary.busy,
            wanted=summary.wanted,
            share=summary.share,
            noticed=summary.noticed,
            waiting=totals_of(self._cache, [pool], self._gated).waiting,
        )

    def _conditions(self, key: str, *states: ConditionState) -> list[Condition]:
        """Return `Accepted` and the given conditions, each with its transition time and generation."""
        validation, previous = self._cache.validations[key], self._previous[key]
        conditions = []
        for kind, holds, reason, message in (_accepted(validation), *states):
            changed_at = to_datetime(int(self._swept_at))
            if kind in previous and previous[kind].status == str(holds):
                changed_at = previous[kind].last_transition_time
            fields = {"type": kind, "status": str(holds), "reason": reason, "message": message}
            stamps = {"lastTransitionTime": changed_at, "observedGeneration": validation.generation}
            previous[kind] = Condition.model_validate({**fields, **stamps})
            conditions.append(previous[kind])
        return conditions


def _key_of(each: AnyObject) -> str:
    return object_key(each.kind, each.metadata.namespace, each.name)


def _accepted(validation: ValidationResult) -> ConditionState:
    if validation.fault is None:
        return ConditionState("Accepted", True, "Valid", "This version is in force.")
    effect = "Its last good version stays in force." if validation.in_force else "It is not in force."
    return ConditionState("Accepted", False, "Invalid", f"{validation.fault} {effect}")


def _balanced(hot: list[HotNode]) -> ConditionState:
    if not hot:
        return ConditionState("Balanced", True, "NoHotNode", "No node is known to be hot.")
    others = f", with {len(hot) - 1} more" if hot[1:] else ""
    message = f"Node {hot[0].name} is hot{others}. {hot[0].message}"
    return ConditionState("Balanced", False, hot[0].reason, message)


def _sum(amounts: Iterable[Resources]) -> Resources:
    total: Counter[str] = Counter()
    for each in amounts:
        total.update(each)
    return dict(total)


def _totals(amounts: Mapping[str, int]) -> Totals:
    """Cores are always there, so that the columns of `kubectl get` are never blank."""
    limited = {name: amount for name, amount in {"cpu": 0, **amounts}.items() if amount < UNLIMITED / 2}
    return {name: amount / ONE if amount % ONE else amount // ONE for name, amount in limited.items()}
