"""Decides which tenants lag so far that none of their workers can be taken for idle.

A busy tenant lags for a moment now and then, and that must not cost its idle workers a notice. So a tenant
counts only once it is far behind, or once the actuator has waited for it in vain. It then counts until it has
caught up, so that a worker is not chosen and kept again and again.
"""

from collections.abc import Sequence

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Input, Now
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.scaler import ActuationFailure

FAR_BEHIND_S = 5
"""Watermarks come every 2 s, so even a moment's backlog can leave a tenant that far behind."""


def tenants_behind(cache: Cache, inputs: Sequence[Input], now: Now) -> set[str]:
    """Return the new value of `cache.tenants_behind`."""
    if not now.lagging:
        return set()
    waited_for = {
        tenant_of(each.key)
        for each in inputs
        if isinstance(each, ActuationFailure) and each.why == "busy" and each.key in cache.worker_pods
        if not cache.is_busy(each.key)
    }
    known = waited_for | cache.tenants_behind
    return {
        tenant
        for tenant, watermark in now.lagging.items()
        if tenant in known or now.watermark > watermark + FAR_BEHIND_S
    }
