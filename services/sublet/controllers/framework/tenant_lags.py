"""Measures how far each tenant lags, and says why. Statuses, metrics and `sublet explain` read it."""

from typing import NamedTuple

from sublet.controllers.framework.controller import STALE_AFTER_S, LagCause, Now

_WAITS = "Its own deadlines wait meanwhile, and no other tenant's do."
_MESSAGES = {
    "Backlog": f"Its events come faster than Sublet applies them. {_WAITS}",
    "OpenTransaction": f"An open Kafka transaction hides the events on its topic. {_WAITS}",
    "TopicFault": "Its own topic has a fault.",
}


class TenantLag(NamedTuple):
    seconds: float
    cause: LagCause

    @property
    def is_notable(self) -> bool:
        """A short lag is ordinary, but a fault needs someone's attention even if it delays nothing."""
        return self.seconds > STALE_AFTER_S or self.cause.reason == "TopicFault"

    @property
    def message(self) -> str:
        return f"{_MESSAGES[self.cause.reason]} {self.cause.detail}".rstrip()


class TenantLags:
    def __init__(self) -> None:
        self.by_tenant: dict[str, TenantLag] = {}
        self._noticed_at: dict[str, float] = {}
        """When each lag was first seen. Just after a failover, a tenant's watermark may still be zero."""

    def update(self, now: Now) -> None:
        if not (now.lagging or now.lag_causes or self.by_tenant):
            return
        self._noticed_at = {tenant: self._noticed_at.get(tenant, now.watermark) for tenant in now.lagging}
        since = {tenant: max(time, self._noticed_at[tenant]) for tenant, time in now.lagging.items()}
        self.by_tenant = lags_in(now._replace(lagging=since))


def lags_in(now: Now) -> dict[str, TenantLag]:
    return {
        tenant: TenantLag(now.watermark - now.watermark_of(tenant), now.lag_causes.get(tenant, LagCause()))
        for tenant in (*now.lagging, *now.lag_causes)
    }
