"""Takes over each pool's Deployment, and hands back a Deployment whose Pool has been deleted.

Taking over means that new pods are gated and that the rollout strategy is safe. The webhook adds the gate
whenever it is reachable, because pods then start freely while Sublet is down. Otherwise the gate goes in the
pod template.
"""

from dataclasses import replace

from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Call, CallResult, Deployment, InstallGate, ReleaseDeployment
from sublet.controllers.framework.controller import Now, Output, earliest
from sublet.controllers.framework.reconciler import CallTracker, KeyedReconciler
from sublet.controllers.framework.store import Store

HAND_BACK_AFTER_S = 20
"""A Pool or Tenant that is deleted and applied again returns sooner, so its pods are left alone."""


class Ownership(KeyedReconciler):
    def __init__(self, cache: Cache, store: Store) -> None:
        super().__init__(cache)
        self._webhook = cache.webhook
        self.finished_patching: list[str] = []
        """The pools for which `is_patching` has just ended. The replica reconciler empties this list."""
        self._owned = store.table("owned", bool)
        """The Deployments that Sublet took over. They are stored, as a Pool may be deleted in an outage."""
        self._hand_back_at: dict[str, float] = {}
        self._hand_backs = CallTracker()

    def observe(self, changes: CacheChanges, now: Now) -> None:
        """A Deployment that relies on the webhook counts as gated only while the webhook is reachable."""
        targets = self._cache.targets
        if self._webhook != self._cache.webhook:
            self._webhook = self._cache.webhook
            changes.targets = targets | changes.targets
        for pool in changes.targets:
            if isinstance(target := targets.get(pool), Deployment):
                self._queue[pool] = None
                if target.gated and not target.released:
                    self._owned.setdefault(key_of(target.namespace, target.name), True)
                if target.gated_by == "webhook":
                    targets[pool] = replace(target, gated=self._webhook.state == "up")
        if changes.policy:
            named = {pool.target for pool in self._cache.policy.pools if pool.target_kind == "Deployment"}
            self._hand_back_at = {
                key: self._hand_back_at.get(key, now.time + HAND_BACK_AFTER_S)
                for key in self._owned
                if key not in named
            }

    def gate_call(self, deployment: Deployment) -> InstallGate | None:
        """Return the call that gates a Deployment, or `None` while the webhook's state is uncertain."""
        if self._webhook.state == "unsure" and deployment.gated_by == "webhook":
            return None
        self._owned.setdefault(key_of(deployment.namespace, deployment.name), True)
        return InstallGate(deployment.namespace, deployment.name, by_webhook=self._webhook.state == "up")

    def lacks_webhook(self, pool: str) -> bool:
        """Whether the webhook has gated the pool's pods, and is now unreachable."""
        target = self._cache.targets.get(pool)
        relies_on_webhook = isinstance(target, Deployment) and target.gated_by != "template"
        return relies_on_webhook and self._webhook.state == "down"

    def is_patching(self, pool: str) -> bool:
        """Whether the gate is being changed. The Deployment may then be paused, and must not be scaled."""
        return (call := self._calls.latest(pool)) is not None and self._calls.awaits(call)

    def awaits(self, call: Call) -> bool:
        return self._calls.awaits(call) or self._hand_backs.awaits(call)

    def on_result(self, result: CallResult, now: Now) -> None:
        if isinstance(result.call, InstallGate):
            super().on_result(result, now)
            return
        key = self._hand_backs.finish(result, now.time)
        self._hand_backs.forget(key)
        if key in self._hand_back_at and result.outcome == "failed":
            self._hand_back_at[key] = now.time + HAND_BACK_AFTER_S
        elif self._hand_back_at.pop(key, None) is not None:
            del self._owned[key]

    def reconcile(self, now: Now) -> list[Output]:
        calls = super().reconcile(now)
        for key, due in self._hand_back_at.items():
            if due <= now.watermark:
                calls += self._hand_backs.ensure(key, ReleaseDeployment(*key.split("/")))
        return calls

    def next_due(self) -> float | None:
        waiting = [due for key, due in self._hand_back_at.items() if not self._hand_backs.is_pending(key)]
        return earliest([self._calls.next_due(), *waiting])

    def _after_result(self, key: str, result: CallResult, now: Now) -> None:
        self.finished_patching.append(key)

    def _next_call(self, key: str, now: Now) -> InstallGate | None:
        """Correct a gated Deployment's unsafe strategy, needless template gate or leftover pause."""
        target = self._cache.targets.get(key)
        if not isinstance(target, Deployment) or not target.gated or target.released:
            return None
        by_webhook = self._webhook.state == "up"
        is_right = target.rolls_safely and by_webhook == (target.gated_by == "webhook")
        if is_right and not target.paused_for_gate:
            return None
        return InstallGate(target.namespace, target.name, by_webhook)
