"""Keeps hold of each pool's Deployment, and hands back one whose Pool is gone.

Holding it means that its new pods are gated and that its strategy is safe. The webhook gates them wherever
it can be reached, because pods then start freely while Sublet is away. Otherwise the template has the gate.
"""

from collections.abc import Sequence
from dataclasses import replace

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.call_tracker import CallTracker
from sublet.controllers.framework.cluster import Call, CallResult, Deployment, InstallGate, ReleaseDeployment
from sublet.controllers.framework.controller import Input, Now, WebhookState, earliest
from sublet.controllers.framework.store import Store

HAND_BACK_AFTER_S = 20
"""A Pool or Tenant that is deleted and applied again comes back sooner, and nothing happens to its pods."""


class Ownership:
    def __init__(self, cache: Cache, store: Store) -> None:
        self._cache = cache
        self._webhook = WebhookState("down")
        self._owned = store.table("owned", bool)
        """By `namespace/name`. It is stored, since a Pool may be deleted while Sublet is away."""
        self._hand_back_at: dict[str, float] = {}
        self._upkeep, self._hand_backs = CallTracker(), CallTracker()
        self._pools: dict[str, None] = {}

    def note(self, inputs: Sequence[Input], changes: CacheChanges, now: Now) -> None:
        """It comes first, because it corrects `gated` in the cache for the other parts."""
        targets, before = self._cache.targets, self._webhook
        self._webhook = next((each for each in reversed(inputs) if isinstance(each, WebhookState)), before)
        if self._webhook != before:
            changes.targets = targets | changes.targets
        for pool in changes.targets:
            if isinstance(target := targets.get(pool), Deployment):
                self._pools[pool] = None
                if target.gated and not target.released and (key := _key_of(target)) not in self._owned:
                    self._owned[key] = True
                if target.gated_by == "webhook":
                    targets[pool] = replace(target, gated=self._webhook.state == "up")
        if changes.policy:
            named = {pool.target for pool in self._cache.policy.pools if pool.spec.target_ref}
            self._hand_back_at = {
                key: self._hand_back_at.get(key, now.time + HAND_BACK_AFTER_S)
                for key in self._owned
                if key not in named
            }

    def gating(self, deployment: Deployment) -> InstallGate | None:
        """The call that gates a Deployment as it should be. There is none while the webhook may be back."""
        if self._webhook.state == "unsure" and deployment.gated_by == "webhook":
            return None
        if (key := _key_of(deployment)) not in self._owned:
            self._owned[key] = True
        return InstallGate(deployment.namespace, deployment.name, by_webhook=self._webhook.state == "up")

    def lacks_webhook(self, pool: str) -> bool:
        """Whether the webhook has gated the pool's pods, and is now away."""
        target = self._cache.targets.get(pool)
        return (
            self._webhook.state == "down" and isinstance(target, Deployment) and target.gated_by != "template"
        )

    def is_changing(self, pool: str) -> bool:
        """Whether its Deployment may be paused and differ from its ReplicaSet, so that it must not scale."""
        return (call := self._upkeep.latest(pool)) is not None and self._upkeep.awaits(call)

    def awaits(self, call: Call) -> bool:
        return self._upkeep.awaits(call) or self._hand_backs.awaits(call)

    def answered(self, answer: CallResult, now: Now) -> str | None:
        """Return the pool that `is_changing` no longer."""
        if isinstance(answer.call, InstallGate):
            self._pools[pool := self._upkeep.answered(answer, now.time)] = None
            return pool
        key = self._hand_backs.answered(answer, now.time)
        self._hand_backs.settle(key)
        if key in self._hand_back_at and answer.outcome == "failed":
            self._hand_back_at[key] = now.time + HAND_BACK_AFTER_S
        elif self._hand_back_at.pop(key, None) is not None:
            del self._owned[key]
        return None

    def attend(self, now: Now) -> list[Call]:
        calls: list[Call] = []
        pools, self._pools = [*self._pools, *self._upkeep.due(now.watermark)], {}
        for pool in dict.fromkeys(pools):
            calls += self._upkeep.pursue(pool, self._correction(pool))
        for key in [key for key, due in self._hand_back_at.items() if due <= now.watermark]:
            calls += self._hand_backs.pursue(key, ReleaseDeployment(*key.split("/")))
        return calls

    def next_due(self) -> float | None:
        waiting = [due for key, due in self._hand_back_at.items() if not self._hand_backs.is_pending(key)]
        return earliest([self._upkeep.next_due(), *waiting])

    def _correction(self, pool: str) -> InstallGate | None:
        """For a gated Deployment with an unsafe strategy, a needless template gate, or a leftover pause."""
        target = self._cache.targets.get(pool)
        if not isinstance(target, Deployment) or not target.gated or target.released:
            return None
        by_webhook = self._webhook.state == "up"
        if (
            target.rolls_safely
            and not target.paused_for_gate
            and by_webhook == (target.gated_by == "webhook")
        ):
            return None
        return InstallGate(target.namespace, target.name, by_webhook)


def _key_of(deployment: Deployment) -> str:
    return f"{deployment.namespace}/{deployment.name}"
