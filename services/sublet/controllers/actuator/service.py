"""The actuator's controller, which runs every reconciler over one cache.

It stores only which nodes it has tainted, which Deployments it has taken over, and the workers' UIDs.
Everything else that it has done can be read from the pods, or is still in the scaler's plan.
"""

from collections.abc import Callable, Sequence

from sublet.api.policy import Policy, Pool
from sublet.controllers.actuator.event_recorder import kubernetes_events
from sublet.controllers.actuator.nodes.placeholders import PlaceholderDeployments, PlaceholderEvictions
from sublet.controllers.actuator.nodes.taints import FullNodeTaints, HoldTaints
from sublet.controllers.actuator.pods.departures import DepartureReconciler
from sublet.controllers.actuator.pods.failed_pods import FailedPods
from sublet.controllers.actuator.pods.moves import MoveEvictions
from sublet.controllers.actuator.pods.node_protection import NodeProtection
from sublet.controllers.actuator.pods.wait_events import WaitEvents
from sublet.controllers.actuator.statuses import StatusWriter
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import CallResult, Deployment
from sublet.controllers.framework.controller import (
    AT_ONCE,
    STALE_AFTER_S,
    Input,
    Now,
    OperatorWarning,
    Output,
    Shard,
    earliest,
)
from sublet.controllers.framework.name_reuse import NameReuseGuard
from sublet.controllers.framework.reconciler import Reconciler
from sublet.controllers.framework.store import Store
from sublet.controllers.workloads import KINDS, kind_of
from sublet.controllers.workloads.interface import WorkloadDriver


class Actuator:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._name_reuse = NameReuseGuard(store)
        cache = self._cache = Cache()
        self._statuses = StatusWriter(cache, self._driver_of)
        self._drivers = {kind: kind.driver(cache, store, self._statuses.refresh) for kind in KINDS}
        self._reconcilers: list[Reconciler] = [
            HoldTaints(cache, store),
            FullNodeTaints(cache),
            PlaceholderEvictions(cache),
            *(each for driver in self._drivers.values() for each in driver.reconcilers),
            DepartureReconciler(cache),
            MoveEvictions(cache),
            PlaceholderDeployments(cache),
            NodeProtection(cache),
            FailedPods(cache),
            WaitEvents(cache),
            self._statuses,
        ]
        self._has_synced = False
        self._is_stale = False
        self._failing: set[str] = set()
        self.decided_at = 0.0
        """The watermark of the latest step in which the input was fresh enough to act on."""
        self.on_policy: Callable[[], None] = lambda: None
        """Called in a step that has a new policy, or that is the first to decide after a gap."""

    @property
    def policy(self) -> Policy:
        return self._cache.policy

    def unrecorded(self) -> list[tuple[Deployment, int]]:
        """Return the counts of workers that the failsafe has yet to write on Deployments."""
        return [each for driver in self._drivers.values() for each in driver.unrecorded()]

    def pools_without_webhook(self) -> int:
        return sum(self._driver_of(pool).lacks_webhook(pool.key) for pool in self._cache.policy.pools)

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        inputs = self._name_reuse.filter(inputs, now)
        changes = self._cache.read(inputs)
        if changes.policy:
            self.on_policy()
        self._cache.events_hidden = now.events_hidden
        for reconciler in self._reconcilers:
            reconciler.observe(changes, now)
        # The first step only fills the cache, so its changes have not just happened.
        outputs: list[Output] = [*kubernetes_events(changes, self._cache)] if self._has_synced else []
        self._has_synced = True
        for each in inputs:
            if isinstance(each, CallResult):
                outputs += self._route(each, now)
        self._is_stale = now.stale
        if not now.stale:
            if now.watermark - self.decided_at > STALE_AFTER_S:
                self._statuses.resume(now)
                self.on_policy()
            self.decided_at = now.watermark
            for reconciler in self._reconcilers:
                outputs += reconciler.reconcile(now)
        return outputs

    def next_deadline(self) -> float | None:
        due = earliest([self._name_reuse.next_due(), *[each.next_due() for each in self._reconcilers]])
        # What is left over waits for fresh input, which brings a step anyway.
        return None if due == AT_ONCE and self._is_stale else due

    def _driver_of(self, pool: Pool) -> WorkloadDriver:
        return self._drivers[kind_of(pool.spec)]

    def _route(self, result: CallResult, now: Now) -> list[Output]:
        """Pass a result to the reconciler that made the call, and warn of the first failure in a row."""
        outputs: list[Output] = []
        if caller := next((each for each in self._reconcilers if each.awaits(result.call)), None):
            outputs += caller.on_result(result, now) or ()
        if result.outcome != "failed" and not self._failing:
            return outputs
        what = f"{type(result.call).__name__} in {result.call.namespace or 'the cluster'}"
        if result.outcome != "failed":
            self._failing.discard(what)
        elif what not in self._failing:
            self._failing.add(what)
            message = f"{what} failed for {result.call.name}: {result.detail}"
            outputs.append(OperatorWarning("CallFailed", message))
        return outputs
