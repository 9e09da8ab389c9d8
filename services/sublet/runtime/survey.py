"""Asks the cluster what is being used, for the observer. Nothing waits for this, and nothing ends by it."""

import asyncio
from collections.abc import Callable
from itertools import islice

from sublet.api.policy.balance import Balance
from sublet.controllers.framework.cluster import Cluster, ClusterError, Usage
from sublet.controllers.observer.nodes.metrics import require_fresh_sample
from sublet.runtime.inbox import Inbox

INTERVAL_S = 30
"""While no grid has `balance`."""
SLOWER_BY = 4
"""After a failure."""
_LOOK_EVERY_S = 0.5
_NODES_AT_ONCE = 100


async def survey(
    cluster: Cluster, inbox: Inbox, balances: Callable[[], list[Balance]], clock: Callable[[], float]
) -> None:
    # By then the observer has read the policy.
    await inbox.taken()
    while True:
        began, wanted = clock(), balances()
        try:
            usage = require_fresh_sample(await cluster.usage(pods=bool(wanted)), clock())
        except ClusterError as error:
            usage = Usage(trouble=str(error))
        await _hand_in(usage, inbox)
        interval_s = min((each.interval for each in wanted), default=INTERVAL_S)
        due = began + max(interval_s, _LOOK_EVERY_S) * (SLOWER_BY if usage.trouble else 1)
        while (left_s := due - clock()) > 0:
            await asyncio.sleep(min(_LOOK_EVERY_S, left_s))
            if balances() != wanted:
                break


async def _hand_in(usage: Usage, inbox: Inbox) -> None:
    """A few nodes for each step, so that other news gets in between."""
    nodes = iter(usage.nodes.items())
    for _ in range(0, len(usage.nodes) or 1, _NODES_AT_ONCE):
        inbox.put([Usage(dict(islice(nodes, _NODES_AT_ONCE)), usage.pods, usage.trouble)])
        await inbox.taken()
